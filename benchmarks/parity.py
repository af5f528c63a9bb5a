"""The largest difference from transformers in any token's log-probability, on real models."""

import gzip

import harness
import torch
import transformers

import foretell
from foretell.runs.loading import load_tokenizer

MODELS = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "openai-community/openai-gpt"


@torch.no_grad()
def main() -> None:
    path = harness.parser(__doc__).parse_args().data / "wikitext-2" / "test-raw.txt.gz"
    article = gzip.decompress(path.read_bytes()).decode()
    for name in MODELS:
        is_gpt1 = name.endswith("openai-gpt")
        text, ours = article[: 1800 if is_gpt1 else 3600], load_tokenizer(name)
        # transformers splits GPT-1's words differently, so there both sides get our tokens.
        theirs = transformers.AutoTokenizer.from_pretrained(name)
        tokens = ours.encode(text) if is_gpt1 else theirs.encode(text, add_special_tokens=False)
        ids = torch.tensor([ours.start, *tokens])
        reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        expected = reference(ids[None, :-1]).logits[0].log_softmax(1).gather(1, ids[1:, None])[:, 0]
        items = foretell.load(name, device="cpu").score(text, by="token").items or []
        difference = (torch.tensor([item.log_prob for item in items]) - expected).abs().max()
        print(f"{name}: {len(items)} tokens, at most {difference:.1e} nats apart")


if __name__ == "__main__":
    main()
