"""Story Cloze test accuracy of one setting. Flags that it does not know go to `foretell train`."""

import statistics
import tempfile

import harness


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    arguments, flags = parser.parse_known_args()
    train, valid, test = (
        arguments.data / "storycloze" / f"{name}.csv" for name in ("train", "valid", "test")
    )
    accuracies = []
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as out:
            given = "--valid", valid, "--seed", seed, "--out", out, *flags
            run = harness.foretell("train", "choose", train, *given)
            result = harness.foretell("eval", out, test)
        accuracies.append(result["accuracy"])
        low, high = result["accuracy_interval"]
        print(
            f"seed {seed}: {run['seconds']:.0f} s, valid {run['valid']['accuracy']:.2%}, "
            f"test {result['accuracy']:.2%} ({low:.2%} to {high:.2%})",
            flush=True,
        )
    print(f"median {statistics.median(accuracies):.2%}, best {max(accuracies):.2%}")


if __name__ == "__main__":
    main()
