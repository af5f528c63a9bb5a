"""Whether llama.cpp gives our greedy text from an exported GGUF file, on ten prompts.

With --tiny, small random models of each architecture and each kind of tokenizer stand in for the
real one, and their tokens and logits are compared.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

import foretell
from foretell.nn.batch import pack
from foretell.tokens.tree import Tree

PROMPTS = [
    "Once upon a time",
    "The capital of France is",
    "def fibonacci(n):\n    ",
    "In 1969, 3 astronauts flew 384,400 km to",
    "Q: Why isn't the sky green?\nA:",
    "Der schöne Frühling beginnt",
    "東京は日本の",
    "  Two spaces,\ta tab and an emoji 🙂 came",
    'She said, "I\'LL BE THERE," and',
    "Ingredients:\n\n- 250g flour\n-",
]
# By default llama.cpp keeps keys and values in fp16, which can turn a near tie.
EXACT = "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"
SCALED = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0}
SCALED |= {"original_max_position_embeddings": 16, "low_freq_factor": 0.25, "high_freq_factor": 2.0}
TINY = {  # a model type, and its own settings
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "llama3": ("llama", {"rope_parameters": SCALED}),
    "sentencepiece": ("llama", {}),
}


def run(program: Path, file: Path, prompt: str, *flags: object) -> str:
    command = [program, "-m", file, "-p", prompt, "--no-escape", *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        sys.exit(done.stderr.decode(errors="replace"))
    return done.stdout.decode(errors="replace")


def compare_text(programs: Path, model: foretell.LanguageModel, file: Path, tokens: int) -> bool:
    flags = *EXACT, "-n", tokens, "-t", torch.get_num_threads(), "-c", 256, "--temp", 0
    flags += "-no-cnv", "--no-display-prompt", "--no-warmup"
    same = 0
    for prompt in PROMPTS:
        ours = "".join(model.stream(prompt, max_tokens=tokens, temperature=0))
        theirs = run(programs / "llama-completion", file, prompt, *flags)
        theirs = theirs.removesuffix("\n\n").removesuffix(" [end of text]\n")
        same += ours == theirs
        if ours != theirs:
            print(f"{prompt!r}\n  Foretell  {ours!r}\n  llama.cpp {theirs!r}")
    print(f"{same} of {len(PROMPTS)} prompts give the same {tokens} greedy tokens", flush=True)
    return same == len(PROMPTS)


def compare_logits(programs: Path, model: foretell.LanguageModel, file: Path) -> bool:
    """Compare the tokens of all prompts as one text, and the logits of the next token."""
    text = " ".join(PROMPTS)
    backbone = model._checkpoint.backbone
    transformer, tokenizer = backbone.transformer, backbone.tokenizer
    ids = [tokenizer.start, *tokenizer.encode(text).tolist()]
    same = json.loads(run(programs / "llama-tokenize", file, text, "--ids")) == ids
    saved = "--save-logits", "--logits-output-dir", file.parent
    run(programs / "llama-debug", file, text, *EXACT, "-t", 1, *saved)
    theirs = np.fromfile(file.with_name("llamacpp-model.bin"), np.float32)
    with torch.no_grad():
        hidden = transformer(pack([Tree(np.array(ids))]))
        ours = (transformer.output_matrix @ hidden[-1]).numpy()
    gap = np.abs(ours - theirs).max()
    print(
        f"{'the same' if same else 'other'} {len(ids)} tokens; "
        f"logits up to {np.abs(ours).max():.1f} differ by at most {gap:.1e}",
        flush=True,
    )
    return same and gap < 1e-3


def tiny_tokenizer(kind: str) -> tokenizers.Tokenizer:
    """Learn a vocabulary from the prompts, splitting text as this kind of model does."""
    tokenizer = tokenizers.Tokenizer(models.BPE(ignore_merges=kind == "llama3"))
    specials, alphabet = ["<s>", "</s>"], []
    if kind == "sentencepiece":
        specials += [f"<0x{byte:02X}>" for byte in range(256)]
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        regex = (
            PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
            if kind == "llama3"
            else PRETOKENIZE_REGEX
        )
        split = pre_tokenizers.Split(tokenizers.Regex(regex), "isolated")
        spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer, alphabet = (
            pre_tokenizers.Sequence([split, spell]),
            spell.alphabet(),
        )
        tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=380, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(PROMPTS[:6], trainer)
    stored = json.loads(tokenizer.to_str())
    stored["added_tokens"] = stored["added_tokens"][:2]  # bytes are ordinary tokens
    stored["model"]["byte_fallback"] = kind == "sentencepiece"
    return tokenizers.Tokenizer.from_str(json.dumps(stored))


def tiny_model(kind: str, folder: Path) -> foretell.LanguageModel:
    if kind in ("char", "bpe"):
        sizes = {"layers": 2, "width": 64, "context": 384, "steps": 10}
        texts = [" ".join(PROMPTS * 30)]
        return foretell.train(
            "lm", texts, out=folder, preset="llama", tokenizer=kind, device="cpu", **sizes
        )
    tokenizer, (model_type, own) = tiny_tokenizer(kind), TINY[kind]
    sizes = {"vocab_size": 400, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
    config = transformers.AutoConfig.for_model(
        model_type, bos_token_id=0, eos_token_id=1, **sizes, **own
    )
    torch.manual_seed(0)
    random = transformers.AutoModelForCausalLM.from_config(config)
    for weight in random.parameters():  # norms and biases too
        weight.data.add_(torch.randn_like(weight), alpha=0.15)
    random.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return foretell.LanguageModel.load(folder, device="cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--tiny", action="store_true")
    given, agreed = parser.parse_args(), []
    transformers.logging.disable_progress_bar()
    for name in [*TINY, "char", "bpe"] if given.tiny else [given.model]:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "exported", "model.gguf")
            model = (
                tiny_model(name, Path(scratch, name))
                if given.tiny
                else foretell.LanguageModel.load(name, device="cpu")
            )
            model.export(file.parent, format="gguf")
            print(name, end=": ")
            agreed.append(compare_logits(given.programs, model, file))
            if not given.tiny:
                agreed.append(compare_text(given.programs, model, file, given.tokens))
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
