"""A language model as a GGUF file, for llama.cpp and Ollama."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from foretell.checkpoints.folder import Checkpoint
from foretell.errors import InputError
from foretell.models.families import families
from foretell.models.family import Family
from foretell.models.files import Weights
from foretell.nn.config import Config
from foretell.nn.positions import rope_table
from foretell.nn.transformer import Transformer
from foretell.options import ExportPrecision
from foretell.progress import notify
from foretell.runs import atomic

try:
    import gguf
except ImportError:
    raise InputError('--format gguf needs the gguf extra: pip install ".[gguf]"') from None

from foretell.export.gguf_notes import FILE, adds_start, card, modelfile
from foretell.export.gguf_vocabulary import add_vocabulary

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
_FILE_TYPES = {"fp32": gguf.LlamaFileType.ALL_F32, "int8": gguf.LlamaFileType.MOSTLY_Q8_0}
_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_Q8_0_BLOCK = gguf.GGML_QUANT_SIZES[_Q8_0][0]  # weights of a row that share one scale


def export(checkpoint: Checkpoint, folder: Path, precision: ExportPrecision = "fp32") -> None:
    transformer, tokenizer = checkpoint.backbone.transformer, checkpoint.backbone.tokenizer
    if checkpoint.task != "lm":
        raise InputError(
            f"--format gguf is for language models, and this one was trained to {checkpoint.task}. "
            "Choose another format."
        )
    family = _family_of(transformer.config)

    writer = gguf.GGUFWriter(None, family.kind)
    writer.add_file_type(_FILE_TYPES[precision])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_settings(writer, transformer.config)
    add_vocabulary(writer, tokenizer, transformer.config.vocab_size)
    writer.add_add_bos_token(adds_start(tokenizer))
    if tokenizer.chat:
        writer.add_chat_template(tokenizer.chat["template"])
    texts = {
        "Modelfile": modelfile(tokenizer),
        "README.md": card(tokenizer, family.kind, precision),
    }
    with atomic.filling(folder) as aside, closing(writer):
        _add_weights(writer, _weights(transformer, family), precision)
        writer.write_header_to_file(aside / FILE)
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        for name, text in texts.items():
            (aside / name).write_text(text, encoding="utf-8", newline="\n")


def _family_of(config: Config) -> Family:
    family = families()["qwen3" if config.qk_norm else "qwen2" if config.qkv_bias else "llama"]
    if family.config(family.settings(config)) != config:
        raise InputError(
            "--format gguf is for Llama, Qwen2 and Qwen3 models, and this one has other blocks. "
            "Train from such a --base, or from scratch with --preset llama."
        )
    scaled, own_heads = config.rope_factor != 1, config.head_dim * config.heads != config.width
    if (scaled and family.kind != "llama") or (own_heads and family.kind == "qwen2"):
        lacking = "scaled rotary positions" if scaled else "a head_dim of its own"
        raise InputError(f"llama.cpp's {family.kind} cannot have {lacking}. Choose another format.")
    return family


def _add_settings(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.context)
    writer.add_block_count(config.layers)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_base)
    writer.add_layer_norm_rms_eps(config.norm_epsilon)


def _weights(transformer: Transformer, family: Family) -> Weights:
    """Return the weights by llama.cpp's names, which the gguf package finds from transformers'."""
    config = transformer.config
    # Its Qwen rotates channel i with i + D / 2, as transformers does. Its Llama rotates neighbours,
    # as we do, so there the rows must not be reordered.
    layout = replace(config, positions="learned") if family.kind == "llama" else config
    names = gguf.get_tensor_name_map(_ARCHITECTURES[family.kind], config.layers)
    weights = {
        str(names.get_name(name, try_suffixes=(".weight", ".bias"))): tensor
        for name, tensor in family.weights_for(transformer.state_dict(), layout).items()
    }
    if config.rope_factor != 1:  # what each frequency is divided by: its angle at position 1
        plain = rope_table(torch.ones(1), replace(config, rope_factor=1)).angle()
        scaled = rope_table(torch.ones(1), config).angle()
        weights["rope_freqs.weight"] = (plain / scaled).flatten()
    return weights


def _add_weights(writer: gguf.GGUFWriter, weights: Weights, precision: ExportPrecision) -> None:
    uneven = 0
    for name in list(weights):
        array = weights.pop(name).cpu().float().numpy()
        quantise = precision == "int8" and array.ndim == 2
        if quantise and array.shape[1] % _Q8_0_BLOCK == 0:
            writer.add_tensor(name, gguf.quantize(array, _Q8_0), raw_dtype=_Q8_0)
        else:
            writer.add_tensor(name, array)
            uneven += quantise
    if uneven:
        notify(f"{uneven} matrices stay in fp32: Q8_0 needs rows of a multiple of {_Q8_0_BLOCK}.")
