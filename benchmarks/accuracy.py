"""The default model's accuracy on GLUE and on multiple choice.

Flags that this does not know, such as --time, go to `foretell train`.
"""

import tempfile

import harness

STSB_COLUMNS = "--no-header", "--text-column", 1, "--pair-column", 2, "--label-column", 3
SETS = {  # the task, and its training, validation and test files
    "rte": ("classify", "glue/rte-train.tsv", None, "glue/rte-dev.tsv"),
    "mrpc": ("classify", "glue/mrpc-train.txt", None, "glue/mrpc-test.txt"),
    "stsb": ("regress", "glue/stsb-train.csv", None, "glue/stsb-dev.csv"),
    "storycloze": ("choose", "storycloze/train.csv", "storycloze/valid.csv", "storycloze/test.csv"),
    "codah": ("choose", "codah/train.jsonl", "codah/valid.jsonl", "codah/test.jsonl"),
}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    given, flags = parser.parse_known_args()
    for name in given.sets:
        task, train, valid, test = SETS[name]
        reading = STSB_COLUMNS if name == "stsb" else ()
        validation = ("--valid", given.data / valid) if valid else ()
        with tempfile.TemporaryDirectory() as out:
            options = "--out", out, *validation, *reading, *flags
            run = harness.foretell("train", task, given.data / train, *options)
            result = harness.foretell("eval", out, given.data / test, *reading)
        if name == "mrpc":
            result["f1"] = result["classes"]["1"]["f1"]
        result |= {"seconds": run["seconds"], "peak_mb": run["peak_mb"]}
        result["reported"] = harness.reported(run, "pearson" if task == "regress" else "accuracy")
        metrics = "accuracy", "accuracy_interval", "f1", "pearson", "reported"
        harness.show(name, result, "examples", *metrics, "seconds", "peak_mb")


if __name__ == "__main__":
    main()
