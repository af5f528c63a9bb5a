"""Story Cloze or CODAH accuracy. Flags that this does not know go to `foretell train`."""

import statistics
import tempfile

import harness

FILES = {"storycloze": "storycloze/{}.csv", "codah": "codah/{}.jsonl"}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", choices=FILES, default="storycloze")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    arguments, flags = parser.parse_known_args()
    train, valid, test = (
        arguments.data / FILES[arguments.set].format(it)
        for it in ("train", "valid", arguments.split)
    )
    accuracies = []
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as out:
            given = "--valid", valid, "--seed", seed, "--out", out, *flags
            run = harness.foretell("train", "choose", train, *given)
            result = run["valid"] if test == valid else harness.foretell("eval", out, test)
        accuracies.append(result["accuracy"])
        low, high = result["accuracy_interval"]
        print(
            f"seed {seed}: {run['seconds']:.0f} s, {run['peak_mb']:.0f} MB, "
            f"reported {run['valid']['accuracy']:.2%} {run['valid']['accuracy_interval']}, "
            f"{arguments.split} {result['accuracy']:.2%} ({low:.2%} to {high:.2%})",
            flush=True,
        )
    print(f"median {statistics.median(accuracies):.2%}, best {max(accuracies):.2%}")


if __name__ == "__main__":
    main()
