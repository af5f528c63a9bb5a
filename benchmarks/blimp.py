"""BLiMP's minimal pairs: our accuracy, beside a direct computation with transformers."""

import json
import sys

import harness
import torch
import transformers
from torch.nn import functional

import foretell

BATCH = 50


@torch.no_grad()
def log_probs(model: torch.nn.Module, rows: list[list[int]]) -> torch.Tensor:
    """Return the log-probability of each row's tokens after its first."""
    padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, -100)
    logits = model(padded[:, :-1].clamp(min=0)).logits  # no token sees the padding after it
    losses = functional.cross_entropy(
        logits.flatten(0, 1), padded[:, 1:].flatten(), reduction="none"
    )
    return -losses.view(len(rows), -1).sum(1)


def direct_margins(name: str, pairs: list[dict[str, str]]) -> torch.Tensor:
    """Return how much likelier each good sentence is than its bad one, in nats."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    sentences = [pair[it] for pair in pairs for it in ("sentence_good", "sentence_bad")]
    encoded = tokenizer(sentences, add_special_tokens=False).input_ids
    rows = [[tokenizer.bos_token_id, *ids] for ids in encoded]
    scores = torch.cat(
        [log_probs(model, rows[at : at + BATCH]) for at in range(0, len(rows), BATCH)]
    )
    return scores[::2] - scores[1::2]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--files", default="*.jsonl", help="a pattern within blimp/")
    given = parser.parse_args()
    model, agreed = foretell.load(given.model, device="cpu"), []
    for path in sorted((given.data / "blimp").glob(given.files)):
        pairs = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        theirs = direct_margins(given.model, pairs)
        shares = torch.tensor(
            [it["probabilities"] for it in model.predict(path, task="choose")], dtype=torch.float64
        )
        ours = shares[:, 0].log() - shares[:, 1].log()
        same = int(((ours > 0) == (theirs > 0)).sum())
        print(
            f"{path.stem}: accuracy {(ours > 0).double().mean():.3f}, and "
            f"{(theirs > 0).double().mean():.3f} with transformers; {same} of {len(pairs)} pairs "
            f"have the same answer; margins differ by at most {(ours - theirs).abs().max():.1e}",
            flush=True,
        )
        agreed.append(same == len(pairs))
    sys.exit(not agreed or not all(agreed))


if __name__ == "__main__":
    main()
