"""Real bases, briefly trained and exported: the largest difference from transformers' logits."""

import csv
import tempfile
from pathlib import Path

import harness
import torch
import transformers
from parity import ENCODERS, MODELS

import foretell
from foretell.checkpoints.loading import StoredModel, load_backbone
from foretell.nn.batch import pack
from foretell.options import Reading
from foretell.tasks.spec import restored
from foretell.tokens.tree import Tree

TRAINING, CHECKED = 400, 100  # sentences


@torch.no_grad()
def compare_language_models(run: Path, exported: Path, text: str) -> str:
    ids = transformers.AutoTokenizer.from_pretrained(exported)(text, return_tensors="pt").input_ids
    peer = transformers.AutoModelForCausalLM.from_pretrained(exported)
    backbone = load_backbone(run)
    transformer, tokenizer = backbone.transformer.eval(), backbone.tokenizer
    tokens = torch.tensor([tokenizer.start, *tokenizer.encode(text)]).numpy()
    ours = transformer(pack([Tree(tokens)])) @ transformer.output_matrix.T
    return describe(ours, peer(ids).logits[0])


@torch.no_grad()
def compare_classifiers(run: Path, exported: Path, rows: list[dict[str, str]]) -> str:
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(exported)
    theirs = peer(
        **tokenizer([it["text"] for it in rows], padding=True, return_tensors="pt")
    ).logits
    task = restored(StoredModel(run).checkpoint())
    ours = torch.stack(task.infer(task.encode_labelled(rows, Reading()))) / task.target.temperature
    return describe(ours, theirs)


def describe(ours: torch.Tensor, theirs: torch.Tensor) -> str:
    same = int((ours.argmax(1) == theirs.argmax(1)).sum())
    return (
        f"logits up to {ours.abs().max():.1f} differ by at most {(ours - theirs).abs().max():.1e}; "
        f"{same} of {len(ours)} rows have the same best"
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--bases", nargs="+", default=[*MODELS, *ENCODERS])
    given = parser.parse_args()
    path = given.data / "glue" / "sst2-dev.tsv"
    with path.open(encoding="utf-8") as lines:
        rows = list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))
    train, checked = rows[:TRAINING], rows[-CHECKED:]
    for base in given.bases:
        for task in ["classify"] if base in ENCODERS else ["lm", "classify"]:
            with tempfile.TemporaryDirectory() as scratch:
                run, exported = Path(scratch, "run"), Path(scratch, "exported")
                options = {"base": base, "steps": 12, "batch_size": 8, "device": "cpu"}
                if task == "classify" and base in MODELS:  # or every logit would stay near zero
                    options |= {"prompt": "The review is", "label_words": "0=negative,1=positive"}
                foretell.train(task, train, out=run, **options).export(exported)
                if task == "lm":
                    text = " ".join(row["text"] for row in checked[:8])
                    print(base, task, compare_language_models(run, exported, text), flush=True)
                else:
                    print(base, task, compare_classifiers(run, exported, checked), flush=True)


if __name__ == "__main__":
    main()
