"""A published model's settings and weights."""

from pathlib import Path

from foretell.errors import InputError
from foretell.files.stored import intact, read_json, read_settings
from foretell.models.backbone import Backbone
from foretell.models.families import gpt1, recognise
from foretell.models.family import OWN_SETTINGS, Settings
from foretell.models.files import fill, read_weights
from foretell.models.hub import PICKLE_ADVICE, ModelFiles
from foretell.models.sentences import SentenceSettings, modules, read_sentence_settings
from foretell.models.tokenizers import read_published
from foretell.nn.transformer import Transformer
from foretell.tokens.tokenizer import Tokenizer

POOLING_BLOCK = "last_layer_only_pools"  # a setting of our own exports
_ADAPTER_ADVICE = (
    "It holds a peft adapter, which Foretell does not apply. With the adapter_* files in a folder "
    "apart from their base, merge the two: PeftModel.from_pretrained(AutoModelForCausalLM"
    ".from_pretrained(BASE), ADAPTER).merge_and_unload().save_pretrained(NEW); for an encoder, use "
    "AutoModel. Save the tokenizer in NEW too."
)


class Published:
    """A published model. Its settings are read first, to refuse it before any weights load."""

    def __init__(self, files: ModelFiles) -> None:
        self._root = files
        if files.folder or "model_type" not in files.settings("config.json"):
            files = files.within(modules(files).get("Transformer", ""))
        self._files = files
        self._release = files.folder if files.folder and files.find(gpt1.SHAPES_FILE) else None
        if self._release:
            self._settings = gpt1.release_settings(self._release)
        elif path := files.find("config.json"):
            self._settings = read_settings(path)
        else:
            self._refuse_adapter()
            raise files.lacking(
                "It holds no model: there is no foretell.json or config.json in it."
            )
        if self._settings.get(POOLING_BLOCK):
            layers = "n_layers" if "n_layers" in self._settings else "num_hidden_layers"
            self._settings[layers] -= 1
        if "model_type" not in self._settings and files.folder and files.find("model.onnx"):
            raise InputError("It is an export for ONNX Runtime. Give the run that it came from.")
        self.family, self.config = recognise(self._settings)
        self.own: Settings = self._settings.get(OWN_SETTINGS, {})
        dtype = self._settings.get("dtype") or self._settings.get("torch_dtype")
        self.weight_bytes = 2 if dtype in ("bfloat16", "float16") else 4

    def tokenizer(self) -> Tokenizer:
        return read_published(self._files, self._settings, self.family, SentenceSettings())[0]

    def refuse_decoder_with_head(self) -> None:
        is_classifier = "Classification" in str(self._settings.get("architectures"))
        if is_classifier and self.config.causal:
            raise InputError(
                "It is a decoder with a classifier's head, not a language model. "
                "Use it with transformers, or give the model or run that it came from."
            )

    def load(self, *, for_own_head: bool = False) -> Backbone:
        """The weights come last, so a cache that holds them holds the other files too."""
        self._refuse_adapter()
        if not for_own_head:
            self.refuse_decoder_with_head()
        transformer = Transformer(self.config, weight_bytes=self.weight_bytes)  # or refuse it
        sentences = self.sentences()
        tokenizer, template = read_published(self._files, self._settings, self.family, sentences)
        if len(tokenizer) > self.config.vocab_size:
            raise InputError("Its tokenizer has more tokens than its embedding has rows.")
        if self._release:
            stored = gpt1.release_weights(self._release)
        else:
            stored = {}
            for path in self.weight_files():
                stored |= read_weights(path)
        if for_own_head:
            stored.pop("score.weight", None)
        if self._settings.get(POOLING_BLOCK):
            added = f"{self.family.prefix}{self.family.blocks}.{self.config.layers}."
            stored = {name: tensor for name, tensor in stored.items() if not name.startswith(added)}
        weights = self.family.weights_from(stored, self.config, transformer.state_dict())
        fill(transformer, weights, "It", share=True)
        return Backbone(transformer, tokenizer, template, self.family.kind, sentences=sentences)

    def sentences(self) -> SentenceSettings:
        if self.family.classifier:  # transformers never caches this file
            self._root.require_checked("modules.json")
        return read_sentence_settings(self._root, self._files)

    def weight_files(self) -> list[Path]:
        files = self._files
        if whole := files.find("model.safetensors"):  # an index beside it is left from before
            return [whole]
        if not (index := files.find("model.safetensors.index.json")):
            raise files.lacking(f"It has no model.safetensors. {PICKLE_ADVICE}")
        with intact(index, KeyError, TypeError):
            names = {Path(name).name for name in read_json(index)["weight_map"].values()}
        shards = []
        for name in sorted(names):
            if not (shard := files.find(name)):
                raise files.lacking(f"It lacks {name}, which its index names.")
            shards.append(shard)
        return shards

    def _refuse_adapter(self) -> None:
        if self._files.find("adapter_config.json"):
            raise InputError(_ADAPTER_ADVICE)
