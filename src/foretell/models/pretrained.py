"""A published model's settings and weights."""

from pathlib import Path

from foretell.errors import InputError
from foretell.models.backbone import Backbone
from foretell.models.families import gpt1, recognise
from foretell.models.files import Weights, fill, intact, read_json, read_settings, read_weights
from foretell.models.hub import PICKLE_ADVICE, ModelFiles
from foretell.models.tokenizers import read_published
from foretell.nn.transformer import Transformer
from foretell.tokens.tokenizer import Tokenizer

POOLING_BLOCK = "last_layer_only_pools"  # a setting of our own exports


class Published:
    """Opening one reads its settings alone, so what cannot work is refused before any weights."""

    def __init__(self, files: ModelFiles) -> None:
        self._files = files = _transformer_module(files)
        self._release = files.folder if files.folder and files.find(gpt1.SHAPES_FILE) else None
        if self._release:
            self._settings = gpt1.release_settings(self._release)
        elif path := files.find("config.json"):
            self._settings = read_settings(path)
        else:
            raise files.lacking(
                "It holds no model: there is no foretell.json or config.json in it."
            )
        if self._settings.get(POOLING_BLOCK):
            layers = "n_layers" if "n_layers" in self._settings else "num_hidden_layers"
            self._settings[layers] -= 1
        self.family, self.config = recognise(self._settings)
        dtype = self._settings.get("dtype") or self._settings.get("torch_dtype")
        self.weight_bytes = 2 if dtype in ("bfloat16", "float16") else 4

    def tokenizer(self) -> Tokenizer:
        return read_published(self._files, self._settings, self.family)[0]

    def load(self) -> Backbone:
        transformer = Transformer(self.config, weight_bytes=self.weight_bytes)  # or refuse it
        tokenizer, template = read_published(self._files, self._settings, self.family)
        if len(tokenizer) > self.config.vocab_size:
            raise InputError("Its tokenizer has more tokens than its embedding has rows.")
        stored = gpt1.release_weights(self._release) if self._release else self._read_shards()
        if self._settings.get(POOLING_BLOCK):
            added = f"{self.family.prefix}{self.family.blocks}.{self.config.layers}."
            stored = {name: it for name, it in stored.items() if not name.startswith(added)}
        weights = self.family.weights_from(stored, self.config, transformer.state_dict())
        fill(transformer, weights, "It", share=True)
        return Backbone(transformer, tokenizer, template, self.family.kind)

    def _read_shards(self) -> Weights:
        files = self._files
        if whole := files.find("model.safetensors"):  # an index beside it is left from before
            return read_weights(whole)
        if not (index := files.find("model.safetensors.index.json")):
            raise files.lacking(f"It has no model.safetensors. {PICKLE_ADVICE}")
        with intact(index, KeyError, TypeError):
            names = {Path(name).name for name in read_json(index)["weight_map"].values()}
        weights: Weights = {}
        for name in sorted(names):
            if not (shard := files.find(name)):
                raise files.lacking(f"It lacks {name}, which its index names.")
            weights |= read_weights(shard)
        return weights


def _transformer_module(files: ModelFiles) -> ModelFiles:
    """An older sentence-transformers folder has the model one level down."""
    inner = files.folder and not files.find("config.json") and files.find("0_Transformer")
    return ModelFiles(inner) if inner else files
