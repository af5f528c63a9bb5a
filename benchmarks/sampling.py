"""Greedy sampling from GPT-2, against transformers' `generate`, in alternating rounds."""

import argparse
import statistics
import time

import torch
import transformers

import foretell

MODEL, PROMPT, TOKENS, ROUNDS = "openai-community/gpt2", "The history of the city begins", 128, 3


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    ours = foretell.LanguageModel.load(MODEL, device="cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    peer = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(PROMPT)]])

    def peer_text(tokens: int) -> str:
        drawn = peer.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, do_sample=False
        )[0]
        assert len(drawn) == ids.size(1) + tokens
        return tokenizer.decode(drawn[1:], clean_up_tokenization_spaces=False)

    def our_text(tokens: int) -> str:
        return ours.generate(PROMPT, max_tokens=tokens, temperature=0)

    sides = {"transformers": peer_text, "foretell": our_text}
    speeds: dict[str, list[float]] = {name: [] for name in sides}
    texts = set()
    for name, sample in [*sides.items()] * ROUNDS:
        sample(2)
        started = time.perf_counter()
        texts.add(sample(TOKENS))
        speeds[name].append(TOKENS / (time.perf_counter() - started))
    theirs, mine = map(statistics.median, speeds.values())
    print(f"transformers {theirs:.1f} tokens/s, foretell {mine:.1f}: {mine / theirs:.2f} times")
    print("The texts are", "the same." if len(texts) == 1 else "DIFFERENT.")


if __name__ == "__main__":
    main()
