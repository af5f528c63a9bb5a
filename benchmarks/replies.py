"""Fine-tune SmolLM2-135M on E2E: reply perplexity before and after, and the replies that are right.

A greedy reply is right if it ends by itself and holds the name that its prompt gives. The
perplexities are over all replies to the same prompts. Without --lora, every weight is trained.
"""

import re
import tempfile
from pathlib import Path

import harness

import foretell

MAX_TOKENS = 120  # the longest reply in the training file is shorter


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--time", default="10m")
    parser.add_argument("--lora", type=int)
    parser.add_argument("--prompts", type=int, default=100)
    parser.add_argument("--split", default="test", help="valid, to choose settings")
    parser.add_argument("--out", type=Path, help="keep the run here")
    given, flags = parser.parse_known_args()  # the rest go to `train`
    folder = given.data / "e2e"
    records = harness.read_rows(folder / f"{given.split}.jsonl")
    prompts = list(dict.fromkeys(record["prompt"] for record in records))[: given.prompts]
    records = [record for record in records if record["prompt"] in prompts]

    with tempfile.TemporaryDirectory() as temporary:
        run = given.out or Path(temporary, "run")
        flags += ["--valid", folder / "valid.jsonl", "--base", given.base, "--time", given.time]
        flags += ["--lora", given.lora] if given.lora else []
        summary = harness.foretell("train", "lm", folder / "train.jsonl", "--out", run, *flags)
        model = foretell.LanguageModel.load(run, device="cpu")
    summary["examples_per_second"] = summary["epochs"] * summary["examples"] / summary["seconds"]
    harness.show(
        "training", summary, "epochs", "best_step", "examples_per_second", "peak_mb", "valid"
    )
    base = foretell.LanguageModel.load(given.base, device="cpu")
    before, after = (side.evaluate(records)["perplexity"] for side in (base, model))
    print(f"Perplexity of {len(records):,} {given.split} replies: {before:.2f}, then {after:.2f}")

    ended = right = 0
    for prompt in prompts:
        chat = model.chat(temperature=0, max_tokens=MAX_TOKENS)
        reply, (name,) = chat.send(prompt), re.findall(r"name\[(.+?)\]", prompt)
        ended += chat.ended
        if chat.ended and name.casefold() in reply.casefold():
            right += 1
        else:
            print(f"Wrong: {prompt}\n    {reply!r}")
    print(f"Of {len(prompts)} replies, {ended} end by themselves, and {right} of those are right.")


if __name__ == "__main__":
    main()
