"""Loading a published model from its folder."""

from collections.abc import Callable
from pathlib import Path

from tokenizers.implementations.byte_level_bpe import ByteLevelBPETokenizer

from foretell.errors import InputError
from foretell.models import conversion, families, gpt1, hub
from foretell.models.files import (
    Weights,
    fill,
    intact,
    read_json,
    read_tokenizer,
    read_weights,
)
from foretell.nn.transformer import Transformer
from foretell.tokens.tokenizer import END_OF_TEXT, Tokenizer


def load_transformer(
    folder: Path, fetch_weights: Callable[[], object], *, by_columns: bool
) -> Transformer:
    """`fetch_weights` is called once the model is known to be one that we can run."""
    if (folder / gpt1.SHAPES_FILE).exists():
        settings, weights = gpt1.read_release(folder)
        family, config = families.recognise(settings)
        transformer = Transformer(config, by_columns=by_columns)
    else:
        family, config = families.recognise(_read_settings(folder))
        transformer = Transformer(config, by_columns=by_columns)  # or refuse it as too large
        fetch_weights()
        weights = _read_shards(folder)
    fill(transformer, conversion.convert(family, config, weights), "It")
    return transformer


def load_tokenizer(folder: Path) -> Tokenizer:
    if (folder / gpt1.SHAPES_FILE).exists():
        files = folder / "encoder_bpe_40000.json", folder / "vocab_40000.bpe"
        return gpt1.make_tokenizer(gpt1.read_bpe(*files))
    settings = _read_settings(folder)
    is_gpt1 = settings.get("model_type") == "openai-gpt"
    vocabulary, merges = folder / "vocab.json", folder / "merges.txt"
    if (folder / "tokenizer.json").exists() or not vocabulary.exists():
        backend = read_tokenizer(folder / "tokenizer.json")
    elif is_gpt1:
        return gpt1.make_tokenizer(gpt1.read_bpe(vocabulary, merges))
    else:
        with intact(merges, Exception):  # the library raises nothing narrower
            backend = ByteLevelBPETokenizer(str(vocabulary), str(merges))._tokenizer
        backend.add_special_tokens([END_OF_TEXT])
    if is_gpt1 and getattr(backend.model, "end_of_word_suffix", None):
        return gpt1.make_tokenizer(backend.model)

    def named(key: str) -> int | None:
        value = settings.get(key)
        token = value[0] if isinstance(value, list) else value
        return token if token in range(backend.get_vocab_size()) else None

    end_of_text = backend.token_to_id(END_OF_TEXT)
    if end_of_text is None and (folder / "tokenizer_config.json").exists():
        end_of_text = backend.token_to_id(
            str(read_json(folder / "tokenizer_config.json").get("eos_token"))
        )
    candidates = named("bos_token_id"), named("eos_token_id"), end_of_text
    start = next((token for token in candidates if token is not None), None)
    if start is None:
        raise InputError("It has no token to start a text. Set bos_token_id in its config.json.")
    end = next(token for token in (*candidates[1:], start) if token is not None)
    return Tokenizer(backend, start=start, end=end)


def _read_settings(folder: Path) -> families.Settings:
    if not (folder / "config.json").exists():
        raise InputError("It holds no model: there is no foretell.json or config.json in it.")
    with intact(folder / "config.json", TypeError, ValueError):
        return dict(read_json(folder / "config.json"))


def _read_shards(folder: Path) -> Weights:
    index = folder / "model.safetensors.index.json"
    if index.exists():
        with intact(index, KeyError, TypeError):
            files = {Path(name).name for name in read_json(index)["weight_map"].values()}
    elif (folder / "model.safetensors").exists():
        files = {"model.safetensors"}
    else:
        raise InputError(f"It has no model.safetensors. {hub.PICKLE_ADVICE}")
    return {name: tensor for file in files for name, tensor in read_weights(folder / file).items()}
