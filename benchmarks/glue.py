"""Four GLUE tasks, with default settings. Unknown flags, such as --time, go to `foretell train`."""

import tempfile

import harness

TASKS = {  # the task, its two files, and how to read them
    "sst2": ("classify", "sst2-train.tsv.gz", "sst2-dev.tsv", ()),
    "rte": ("classify", "rte-train.tsv", "rte-dev.tsv", ()),
    "mrpc": ("classify", "mrpc-train.txt", "mrpc-test.txt", ()),
    "stsb": (
        "regress",
        "stsb-train.csv",
        "stsb-dev.csv",
        ("--no-header", "--text-column", 1, "--pair-column", 2, "--label-column", 3),
    ),
}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    arguments, flags = parser.parse_known_args()
    for name in arguments.tasks:
        task, *files, reading = TASKS[name]
        train, test = (arguments.data / "glue" / file for file in files)
        with tempfile.TemporaryDirectory() as out:
            given = "--out", out, *reading, *flags
            run = harness.foretell("train", task, train, *given)
            result = harness.foretell("eval", out, test, *reading)
        result |= {"seconds": run["seconds"], "epochs": run["epochs"]}
        result["reported"] = harness.reported(run, "accuracy" if task == "classify" else "pearson")
        if name == "mrpc":
            result["f1"] = result["classes"]["1"]["f1"]
        shown = "examples", "accuracy", "accuracy_interval", "f1", "pearson", "seconds", "epochs"
        harness.show(name, result, *shown, "reported")


if __name__ == "__main__":
    main()
