"""Opening any model that a user may name: a run folder, a published folder or a hub name."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from foretell.checkpoints import exported
from foretell.checkpoints import folder as runs
from foretell.checks import check_choice
from foretell.errors import InputError
from foretell.files import run_files
from foretell.limits import memory_remedy
from foretell.models.backbone import Backbone
from foretell.models.hub import ModelFiles, ModelName
from foretell.models.pretrained import Published
from foretell.models.sentences import SentenceSettings
from foretell.nn.kernels import store_by_columns
from foretell.nn.memory import require_memory
from foretell.nn.precision import is_quick_at_bf16
from foretell.nn.transformer import Transformer
from foretell.options import Precision
from foretell.progress import warn
from foretell.runs.description import is_run, load_tokenizer, read_description
from foretell.runs.learned import Learned
from foretell.tokens.tokenizer import Tokenizer

_BYTES_IN_TRAINING = 16  # a weight in fp32, its gradient, and two moments


class StoredModel:
    """A model of which only the settings have been read, or downloaded."""

    def __init__(self, model: ModelName) -> None:
        self._files = files = ModelFiles(model)
        on_hub = not (files.folder or files.find("config.json")) and files.find(
            run_files.DESCRIPTION
        )
        folder = on_hub.parent if on_hub else files.folder
        self._run = folder if folder and is_run(folder) else None
        self.description = self._run and read_description(self._run)
        if self._run and self.description:
            self.config = runs.read_config(self._run)
            self.is_encoder = self.description["template"] is not None
        else:
            with self._named():
                self._published = Published(files)
                self.description = exported.description(self._published)
            self.config = self._published.config
            self.is_encoder = self._published.family.classifier is not None

    def refuse_foreign_head(self) -> None:
        """Another library's classifier has no task here, and is no language model either."""
        if not self.description:
            with self._named():
                self._published.refuse_decoder_with_head()

    def checkpoint(self) -> runs.Checkpoint:
        """Its weights are as they are stored."""
        if self._run is None:
            with self._named():
                if self.description:
                    return exported.load(self._published)
                return runs.Checkpoint(self._published.load(), learned=Learned.unknown("lm"))
        for name in run_files.TOKENIZER, run_files.WEIGHTS, run_files.TRAINED, run_files.LEARNED:
            self._files.find(name)
        if self.description and "cascade" in self.description["task_settings"]:
            for name in run_files.OF_STUDENTS:
                self._files.find(name)
        checkpoint = runs.load(self._run)
        checkpoint.backbone.transformer.merge_adapters()
        if checkpoint.summary is None:
            name = self._files.name
            warn(f"The training of {name} has not finished. This is its last checkpoint.")
        return checkpoint

    def backbone(self, trained_fraction: float = 0.0) -> Backbone:
        """Return the backbone with all layers, if there is memory to train that fraction."""
        stored_bytes = 4 if self._run else self._published.weight_bytes
        bytes_per_weight = stored_bytes + trained_fraction * (_BYTES_IN_TRAINING - stored_bytes)
        remedy = "Give --lora 16, or" if trained_fraction else "Free some, or"
        what = f"Training {self._files.name}, of {self.config.weights:,} weights,"
        if not torch.cuda.is_available():  # a GPU's memory is checked when the model gets there
            require_memory(
                round(bytes_per_weight * self.config.weights),
                what,
                f"{remedy} choose a smaller model",
            )
        if self._run:
            backbone = with_all_layers(self.checkpoint()).backbone
        else:
            with self._named():
                backbone = self._published.load()
        backbone.transformer.own_weights()
        backbone.transformer.counts = None  # they are of the base's own text and task
        plain = SentenceSettings()  # as its run will load
        return replace(backbone, depth=0, sentences=plain, revision=self._files.revision)

    def learned(self) -> Learned:
        """Return what a run that starts from it inherits. Pretraining is no part of that."""
        if not self._run:
            if self.description:
                return Learned.unknown(self.description["task"])
            is_export = self._files.folder and exported.has_our_card(self._files.folder)
            return Learned.unknown("lm") if is_export else Learned()
        self._files.find(run_files.LEARNED)
        return runs.load_learned(self._run)

    def sentences(self) -> SentenceSettings:
        with self._named():
            return SentenceSettings() if self._run else self._published.sentences()

    def tokenizer(self) -> Tokenizer:
        if self._run:
            self._files.find(run_files.TOKENIZER)
            return load_tokenizer(self._run)
        with self._named():
            return self._published.tokenizer()

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"Cannot use the model {self._files.name}. {error}") from None


def load_for_use(
    model: ModelName, device: torch.device, precision: Precision = "fp32"
) -> runs.Checkpoint:
    """Open a model that will not be trained."""
    check_choice("--precision", precision, Precision)
    if precision == "int8" and device.type != "cpu":
        raise InputError("--precision int8 is for a CPU. Give --device cpu, or --precision bf16.")
    if precision == "bf16" and device.type == "cpu" and not is_quick_at_bf16(device):
        warn("This processor is no quicker at bf16 than at fp32. Try --precision int8.")
    return made_ready(StoredModel(model).checkpoint(), device, precision)


def made_ready(
    checkpoint: runs.Checkpoint, device: torch.device, precision: Precision
) -> runs.Checkpoint:
    transformer = checkpoint.backbone.transformer
    for student in checkpoint.students:
        made_ready(student, device, precision)
    if precision == "auto":
        precision = "bf16" if is_quick_at_bf16(device) else "fp32"
    with memory_remedy("Use --device cpu, or a lower --precision"):
        transformer.to(device)
        if precision != "fp32" and transformer.blocks:
            transformer.compute_in(precision)
            return checkpoint
        weights = transformer.parameters()
        half = sum(weight.numel() for weight in weights if weight.dtype != torch.float32)
        require_memory(4 * half, "This model in fp32", "Give --precision int8 or bf16", device)
        if checkpoint.task == "lm":
            store_by_columns(transformer)
        transformer.float()
    return checkpoint


def with_all_layers(checkpoint: runs.Checkpoint) -> runs.Checkpoint:
    """A run leaves out the blocks that its task never runs. Fetch them, if they are unchanged."""
    if checkpoint.origin.exported:
        raise InputError("This export can only answer its own task. Give the run itself.")
    transformer, upper = checkpoint.backbone.transformer, checkpoint.origin.upper_layers
    held = len(transformer.blocks)
    if upper is None or held == transformer.config.layers:
        return checkpoint
    try:
        whole = StoredModel(upper.source).checkpoint().backbone.transformer
        if not _is_base_of(whole, checkpoint):
            raise InputError("It has changed since the run was trained.")
    except InputError as error:
        raise InputError(
            f"This needs the run's layers above its head, which are in its base {upper.source}. "
            f"{error} Restore that base; predict and eval work without it."
        ) from None
    transformer.blocks.extend(whole.blocks[held:].to(transformer.device))
    return checkpoint


def checksum_above(transformer: Transformer, depth: int) -> int:
    total = 0
    for weight in transformer.blocks[depth:].parameters():
        total = zlib.crc32(weight.detach().cpu().float().contiguous().numpy().data, total)
    return total


def _is_base_of(whole: Transformer, run: runs.Checkpoint) -> bool:
    """Without a checksum, the weights that training left alone must be the base's."""
    if (upper := run.origin.upper_layers) and upper.checksum is not None:
        return checksum_above(whole, run.backbone.depth) == upper.checksum
    frozen = range(min(plan["freeze"] for plan in run.origin.plans))
    untrained = "final_norm.", *(f"blocks.{layer}." for layer in frozen)
    if whole.config.block_weights != run.backbone.transformer.config.block_weights:
        return False
    ours, theirs = run.backbone.transformer.state_dict(), whole.state_dict()
    return all(
        name in theirs and torch.equal(weight.cpu().float(), theirs[name].float())
        for name, weight in ours.items()
        if name.startswith(untrained)
    )


def load_backbone(model: ModelName) -> Backbone:
    return StoredModel(model).backbone()
