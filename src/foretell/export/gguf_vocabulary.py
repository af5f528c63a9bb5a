"""A tokenizer in the terms of llama.cpp, which has its own code for each kind and names it."""

import json
import re
from typing import Any

from gguf import GGUFWriter, TokenType
from tokenizers.pre_tokenizers import ByteLevel

from foretell.errors import InputError
from foretell.tokens.tokenizer import UNKNOWN, Tokenizer

Json = dict[str, Any]

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece writes it
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PRE_TOKENIZERS = {  # how a text is split before merging -> llama.cpp's name for that
    ("words", "bytes"): "gpt-2",
    ("digits", "words", "bytes"): "smollm",
    (_WORDS % r"\p{N}", "bytes"): "qwen2",
    (_WORDS % r"\p{N}{1,3}", "bytes"): "llama-bpe",
}
_SENTENCEPIECE = {("prefix", "spaces"): True, ("spaces",): False}  # whether it adds a first space
_NO_MERGE = "ÿ ÿ"  # llama.cpp wants at least one, and UTF-8 never has this byte


def add_vocabulary(writer: GGUFWriter, tokenizer: Tokenizer, size: int) -> None:
    """Describe the tokenizer, with as many tokens as the model has embeddings."""
    stored = json.loads(tokenizer.backend.to_str())
    model = stored["model"]
    steps = *_steps(stored["normalizer"]), *_steps(stored["pre_tokenizer"])
    tokens, types = [f"[PAD{index}]" for index in range(size)], [TokenType.UNUSED] * size
    for token, index in tokenizer.backend.get_vocab().items():
        if index < size:
            tokens[index], types[index] = token, TokenType.NORMAL
    for index, added in tokenizer.backend.get_added_tokens_decoder().items():
        if index < size:
            types[index] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED

    is_bpe = model["type"] == "BPE" and not model["end_of_word_suffix"]
    if is_bpe and steps in _PRE_TOKENIZERS:
        _add_merges(writer, _PRE_TOKENIZERS[steps], [" ".join(pair) for pair in model["merges"]])
    elif is_bpe and model["unk_token"] == UNKNOWN:  # our characters: each is merged from its bytes
        spell = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
        spelled = {token: spell(token)[0][0] for token in tokens if len(token) == 1}
        merges: set[str] = set()
        for text in spelled.values():
            merges.update(f"{text[:cut]} {text[cut]}" for cut in range(1, len(text)))
        _add_merges(writer, "gpt-2", sorted(merges))
        tokens = [spelled.get(token, token) for token in tokens]
    elif is_bpe and model["byte_fallback"] and steps in _SENTENCEPIECE:
        # llama.cpp first merges the pair whose token has the highest score.
        ranks = {"".join(pair): rank for rank, pair in reversed([*enumerate(model["merges"])])}
        writer.add_tokenizer_model("llama")
        writer.add_add_space_prefix(_SENTENCEPIECE[steps])
        last_rank = len(model["merges"])
        writer.add_token_scores([-float(ranks.get(token, last_rank)) for token in tokens])
        for index, token in enumerate(tokens):
            if re.fullmatch("<0x[0-9A-F]{2}>", token):
                types[index] = TokenType.BYTE
    else:
        raise InputError(
            "This model's tokenizer splits text in a way that Foretell cannot describe to "
            "llama.cpp. Those of SmolLM2, Llama, Qwen and GPT-2 export, as do --tokenizer char "
            "and bpe. Use --format transformers for this one."
        )
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_bos_token_id(tokenizer.start)
    writer.add_eos_token_id(tokenizer.end)
    writer.add_add_eos_token(False)
    other_ends = writer.add_eot_token_id, writer.add_eom_token_id  # it stops at any of the three
    for add, token_id in zip(other_ends, tokenizer.other_ends, strict=False):
        add(token_id)
    if tokenizer.unknown is not None:
        writer.add_unk_token_id(tokenizer.unknown)


def _add_merges(writer: GGUFWriter, pre_tokenizer: str, merges: list[str]) -> None:
    writer.add_tokenizer_model("gpt2")  # its name for any byte-level BPE
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_merges(merges or [_NO_MERGE])


def _steps(part: Json | None) -> list[str]:
    """Name what a normaliser or a pre-tokenizer does, in order."""
    match part:
        case None | {"type": "NFC"}:  # most text is composed already
            return []
        case {"normalizers": parts} | {"pretokenizers": parts}:
            return [step for child in parts for step in _steps(child)]
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": splits}:
            return ["words", "bytes"] if splits else ["bytes"]
        case {"type": "Digits", "individual_digits": True}:
            return ["digits"]
        case {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}:
            return [regex]
        case {"type": "Prepend", "prepend": mark} if mark == _SPACE:
            return ["prefix"]
        case {"type": "Replace", "pattern": {"String": " "}, "content": mark} if mark == _SPACE:
            return ["spaces"]
        case {"type": "Metaspace", "replacement": mark, "prepend_scheme": where} if mark == _SPACE:
            return ["spaces"] if where == "never" else ["prefix", "spaces"]
    return ["unknown"]
