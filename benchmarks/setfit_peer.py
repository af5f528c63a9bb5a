"""SetFit on one of the few-labels sets, for its whole schedule.

It has SetFit's defaults, with the 20 rounds of pairs that its paper uses. Run it in an environment
of its own, with `pip install setfit`.
"""

import tempfile
import time

import harness


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("name", help="a folder in few-labels/")
    parser.add_argument("base", help="the encoder that Foretell chose for that set")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    given = parser.parse_args()
    import datasets
    import setfit
    import torch

    folder = given.data / "few-labels" / given.name
    train, test = (harness.read_rows(folder / f"{split}.jsonl") for split in ("train", "test"))
    started = time.process_time()
    model = setfit.SetFitModel.from_pretrained(given.base, device="cpu")
    if given.precision == "bf16":  # SetFit's own option gives fp16, for GPUs
        model.model_body.forward = torch.autocast("cpu", torch.bfloat16)(model.model_body.forward)
    with tempfile.TemporaryDirectory() as out:
        options = setfit.TrainingArguments(
            out, num_iterations=20, save_strategy="no", report_to="none"
        )
        setfit.Trainer(model, options, train_dataset=datasets.Dataset.from_list(train)).train()
    seconds = time.process_time() - started
    labels = model.predict([row["text"] for row in test])
    correct = sum(str(label) == row["label"] for label, row in zip(labels, test, strict=True))
    harness.show(given.name, {"accuracy": correct / len(test), "cpu_seconds": seconds})


if __name__ == "__main__":
    main()
