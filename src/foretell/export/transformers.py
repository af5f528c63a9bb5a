"""A model as a folder that transformers loads with no custom code."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers, processors
from torch.nn import functional

from foretell.checkpoints import exported
from foretell.checkpoints.folder import Checkpoint
from foretell.data.text.records import LINE_BREAK
from foretell.errors import InputError
from foretell.export import tagger_card
from foretell.export.card import model_card
from foretell.export.encoder_heads import encoder_with_head
from foretell.models.backbone import Backbone
from foretell.models.families import families
from foretell.models.family import Family, Settings
from foretell.models.files import Weights, write_weights
from foretell.options import ExportPrecision
from foretell.runs import atomic
from foretell.tasks import spec_of
from foretell.tasks.spec import Export, restored
from foretell.tasks.tag.model import Tagging
from foretell.tokens.chat import ChatTemplate
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import Tokenizer

_PAD = "<|pad|>"
_CLASSES = {"sequence": "ForSequenceClassification", "token": "ForTokenClassification"}
_MECHANISMS = {
    "causal": "bidirectional attention",
    "mix_previous": "a learned mix of the previous token in each sublayer",
    "activation": "a {activation} MLP",
    "positions": "{positions} positions",
    "norm": "{norm} norm",
}
_NO_THRESHOLD = (
    "It was calibrated: Foretell leaves out each answer below {threshold}. The code here cannot "
    "apply that, so the promise does not hold. The ONNX export and `foretell.load` apply it."
)


def export(checkpoint: Checkpoint, folder: Path, precision: ExportPrecision = "fp32") -> None:
    if precision != "fp32":
        raise InputError(f"--precision {precision} needs --format onnx or gguf. Give one of those.")
    if checkpoint.task_settings.get("features"):
        raise InputError(
            "This model reads feature columns, which a model of transformers cannot. "
            "Use --format onnx."
        )
    task, backbone = restored(checkpoint), checkpoint.backbone
    model = spec_of(checkpoint.task).export(task)
    if checkpoint.task_settings.get("grain", "words") != "words":
        raise InputError(
            "This tagger finds entities inside words, which a pipeline of transformers does not "
            "split in the same way. Use --format onnx."
        )
    if checkpoint.task_settings.get("max_span"):
        raise InputError(
            "This tagger finds entities that overlap, and transformers gives a word only one tag. "
            "Use --format onnx."
        )
    if isinstance(task, Tagging) and (gate := task.codec.gate):
        model = replace(model, notes=[*model.notes, _NO_THRESHOLD.format(threshold=gate.threshold)])
    family = _family_of(backbone)
    backend, tokens = exported_tokenizer(backbone, model)
    weights = {
        name: tensor.cpu()
        for name, tensor in backbone.transformer.state_dict().items()
        if not name.startswith("blocks.") or int(name.split(".")[1]) < backbone.depth
    }
    if backbone.is_encoder:
        weights, settings = encoder_with_head(family, backbone, weights, model)
    else:
        own_norm = [name for name in checkpoint.head if name.startswith("norm.")]
        weights |= {f"final_{name}": checkpoint.head[name] for name in own_norm}
        weights, settings = _decoder_with_head(family, backbone, weights, model, backend)

    settings |= model.settings | {
        "model_type": family.kind,
        "architectures": [family.class_prefix + _CLASSES.get(model.head, family.language_model)],
        "dtype": "float32",
        "bos_token_id": backbone.tokenizer.start,
        "eos_token_id": backbone.tokenizer.end,
    }
    header: dict[str, str] = {}
    if model.labels:
        own, header = exported.stored(checkpoint)
        settings |= own
        settings["pad_token_id"] = backend.token_to_id(tokens["pad_token"])
        settings["id2label"] = dict(enumerate(model.labels))
        settings["label2id"] = {label: index for index, label in enumerate(model.labels)}
    elif len(ends := _ends(backbone.tokenizer)) > 1:
        settings["eos_token_id"] = ends
    texts = {
        "config.json": json.dumps(settings, indent=2) + "\n",
        "tokenizer_config.json": json.dumps(tokens, indent=2) + "\n",
        "tokenizer.json": backend.to_str(),
        "README.md": model_card(checkpoint, model),
    }
    if isinstance(task, Tagging):
        texts[tagger_card.RULES_FILE] = json.dumps(tagger_card.rules(task)) + "\n"
    with atomic.filling(folder) as aside:
        for name, text in texts.items():
            (aside / name).write_text(text, encoding="utf-8")
        write_weights(aside / "model.safetensors", weights, **header)


def _ends(tokenizer: Tokenizer) -> list[int]:
    """Return the tokens that end a text, and the one that ends a turn in the chat template."""
    if tokenizer.chat:
        with suppress(InputError):  # a template that fails here is passed on as it is
            return ChatTemplate(tokenizer).ends
    return [tokenizer.end, *tokenizer.other_ends]


def _family_of(backbone: Backbone) -> Family:
    """Return an encoder's own family, or the decoder whose settings give this configuration."""
    config = backbone.transformer.config
    if not config.layers:
        raise InputError("transformers has no model like a tiny student. Use --format onnx.")
    if backbone.is_encoder:
        return families()[str(backbone.family)]

    def differences(family: Family) -> list[str]:
        theirs = asdict(family.config(family.settings(config)))
        return [name for name, value in asdict(config).items() if theirs[name] != value]

    decoders = [family for family in families().values() if family.language_model]
    nearest = min(
        decoders, key=lambda family: (len(differences(family)), family.kind != backbone.family)
    )
    if names := differences(nearest):
        lacking = (_MECHANISMS.get(name, name).format(**asdict(config)) for name in names)
        raise InputError(
            f"This model cannot be exported: the nearest in transformers, {nearest.kind}, lacks "
            f"{' and '.join(lacking)}. From scratch, a causal model with --preset llama exports."
        )
    return nearest


def _decoder_with_head(
    family: Family,
    backbone: Backbone,
    weights: Weights,
    model: Export,
    backend: tokenizers.Tokenizer,
) -> tuple[Weights, Settings]:
    config, head = backbone.transformer.config, {}
    if model.weight is not None:
        size = max(config.vocab_size, backend.get_vocab_size())  # with the padding token
        weights["embedding"] = functional.pad(
            weights["embedding"], (0, 0, 0, size - config.vocab_size)
        )
        weights.pop("unembedding", None)
        config = replace(config, layers=backbone.depth, vocab_size=size, tied=True)
        head = {"score.weight": model.weight.cpu()}
    return family.weights_for(weights, config) | head, family.settings(config)


def exported_tokenizer(backbone: Backbone, model: Export) -> tuple[tokenizers.Tokenizer, Settings]:
    """Return a tokenizer that prepares a text as we do, and its settings."""
    tokenizer = backbone.tokenizer
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend.to_str())  # a copy to change
    segments = ["token_type_ids"] if model.template.segmented else []
    inputs = ["input_ids", *segments, "attention_mask"]
    settings: dict[str, Any] = {
        "model_max_length": model.max_tokens,
        "eos_token": backend.id_to_token(tokenizer.end),
        "tokenizer_class": "PreTrainedTokenizerFast",
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        "model_input_names": inputs,
    }
    if backbone.is_encoder:
        pads = (token for token in ("[PAD]", "<pad>") if backend.token_to_id(token) is not None)
        settings["pad_token"] = next(pads, backend.id_to_token(1))  # RoBERTa counts positions by it
    elif model.labels:
        # transformers reads the last token that is not padding, so no text may hold it.
        backend.add_special_tokens([_PAD])
        settings["pad_token"] = _PAD
    if model.head == "lm" and tokenizer.chat:
        # transformers tokenises a template's output as one text, control tokens and all.
        settings |= {"chat_template": tokenizer.chat["template"], "split_special_tokens": False}
        for name, token in tokenizer.chat.get("tokens", {}).items():
            if backend.token_to_id(token) is not None:
                settings[name] = token
    if model.head == "sequence":
        breaks = normalizers.Replace(tokenizers.Regex(f"(?i){LINE_BREAK.pattern}"), "\n")
        own = [backend.normalizer] if backend.normalizer else []
        backend.normalizer = normalizers.Sequence([breaks, normalizers.Strip(), *own])
    if model.head == "token" and isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        settings["add_prefix_space"] = True
    if model.head == "token" and isinstance(backend.decoder, decoders.Metaspace):
        # The pipeline decodes each word apart, so it would run the words of an entity together.
        backend.decoder = decoders.Metaspace(prepend_scheme="never")
    backend.post_processor = post_processor(backend, model.template)
    return backend, settings


def post_processor(backend: tokenizers.Tokenizer, template: Template) -> processors.PostProcessor:
    pieces = {"start": template.start, "separator": template.separator, "end": template.end}
    segment = int(template.segmented)
    return processors.TemplateProcessing(
        single=["start", "$A", "end"],
        pair=["start", "$A", "separator", f"$B:{segment}", f"end:{segment}"],
        special_tokens=[
            {"id": name, "ids": list(ids), "tokens": list(map(backend.id_to_token, ids))}
            for name, ids in pieces.items()
        ],
    )
