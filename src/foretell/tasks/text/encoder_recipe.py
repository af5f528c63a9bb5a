"""An encoder's recipe: run it once, fit a linear probe, and fine-tune its upper layers from there.

A head that starts from a probe is already about right, so fine-tuning refines what the encoder
knows instead of overwriting it (Kumar et al., 2022). The numbers were chosen on the validation
files of the few-labels benchmark.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from foretell.data.splits import Split, checksum, sample_of
from foretell.options import Training
from foretell.progress import notify
from foretell.runs.learned import PSEUDO_LABELLED, fingerprint
from foretell.runs.schema import Decisions, Probed
from foretell.tasks import bases, fine_tuning
from foretell.tasks.spec import Start
from foretell.tasks.text.data import Encoded, Texts
from foretell.tasks.text.hold_out_estimate import hold_out_estimate
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tasks.text.named_classes import leans_on_names, require_sentence_vectors
from foretell.tasks.text.probing import SAMPLE_TOKENS, probe_encoder
from foretell.tasks.text.targets import OneClass, SeveralLabels
from foretell.training import ranks
from foretell.training.devices import fitted_to, pick_device
from foretell.training.history import History
from foretell.training.job import Job
from foretell.training.loop import Stage, Swap
from foretell.training.plan import Budget, Plan

LEARNING_RATE = 5e-5  # for up to four classes, at width 768
_VERY_FEW = 400  # rows; with fewer, two epochs are too few steps
_FEW = 2000  # rows; with fewer, none can be spared to validate the fine-tuning itself
_ENOUGH_TOKENS = 400_000  # past this many, no epoch is added
_MAX_PSEUDO_LABELS = 4000  # that fine-tuning reads, which bounds its time; the probe has seen all
_GROWTH_CARRIED_OVER = 0.75  # logits grow a little more on the training rows than on new ones


def plan_for(task: TextModel, encoded: Encoded, probe: Probed, options: Training) -> Plan:
    """Return the whole plan for fine-tuning from the probe."""
    target, rows = task.target, len(encoded.train)
    batch_size = options.batch_size or (32 if probe.guesses else 16)
    several = isinstance(target, SeveralLabels)

    # 1. The budget. Time that the probe took is gone, and an epoch takes about as long again.
    # Less than half an epoch adds only noise.
    # With pseudo-labels, one epoch reads each of those once and the given ones as often as usual.
    default = 1 if probe.guesses else _default_epochs(task, encoded)
    has_rows = rows or probe.guesses  # class names alone are nothing to fine-tune on
    budget = Budget.asked(options) or (Budget(epochs=default) if has_rows else Budget(steps=0))
    left = options.seconds and max(options.seconds - probe.seconds, 1e-3)
    # With no step to take, the time that is left still bounds the validation.
    no_steps = Budget(seconds=left if encoded.valid else None, steps=0)
    if left:
        is_worthwhile = left > max(1e-3, probe.seconds / 2 if probe.rows is None else 0)
        budget = Budget(seconds=left, epochs=2 * default) if is_worthwhile else no_steps
    texts = [example.item for example in encoded.train]
    if options.classes is not None and leans_on_names(texts, encoded.names, target):
        notify(
            "Fine-tuning is skipped, since it would lose the classes that have little but a name. "
            "Label a few rows of each."
        )
        budget = no_steps
    is_text_useless = probe.contributions and not probe.contributions[0]["used"]
    if is_text_useless and not encoded.valid and not Budget.asked(options):
        notify("Fine-tuning is skipped, since the text adds nothing to the feature columns.")
        budget = no_steps

    # 2. The rate. More classes, several labels and narrower models each take larger steps.
    for_classes = float(np.clip(len(target.labels) / 4, 1, 25)) ** 0.3
    for_width = 768 / max(384, task.transformer.config.width)
    lr = LEARNING_RATE * for_classes * (2 if several else 1) * for_width

    # 3. Two epochs on few rows are few steps, so those are larger, unless they are large already.
    if isinstance(target, OneClass) and _VERY_FEW <= rows < _FEW and budget == Budget(epochs=2):
        lr *= max(1, 1.4 * for_classes**0.5 / max(1, for_width))

    return Plan(
        budget=budget,
        batch_size=batch_size,
        lr=lr,
        head_lr_multiple=10 if several else 1,  # each label's own row sees few positive examples
        freeze=_frozen_layers(task.backbone.depth, task, rows, options),
        group_by_length=True,
    )


def build(choice: bases.Choice, data: Texts, options: Training) -> Start[TextModel]:
    """Choose the depth, set the head to the probe, and plan the fine-tuning."""
    by_folds = data.valid is None and len(data.train) < _FEW and not data.paired
    labelled = data.train if by_folds else data.split.train
    texts = [row.text for row in labelled + data.unlabelled_texts if row.text]
    stored = bases.opened(str(choice.base), options)
    has_bare_name = len(data.classes) > len({text.target for text in data.train})
    if has_bare_name and stored.sentences().modules:  # other folders do not say what they are for
        require_sentence_vectors(stored.sentences())
    backbone = bases.loaded(stored, texts, options, fraction=1 / 3)
    task, began = data.new_model(backbone, options), time.perf_counter()
    encoded = _encoded(task.to(pick_device(options.device)), data, hold_out=not by_folds)

    def frozen(depth: int) -> int:
        return _frozen_layers(depth, task, len(encoded.train), options)

    found = ranks.on_leader(lambda: probe_encoder(task, data, encoded, frozen, options))
    seconds = ranks.on_leader(lambda: time.perf_counter() - began)
    probe = replace(found.record, by_folds=by_folds, seconds=seconds)
    backbone.depth = found.depth
    task.head.load_state_dict(found.head)

    plan = plan_for(task, encoded, probe, options).adjusted(options)
    rows = len(_examples(task, data, encoded, probe)) if probe.guesses else len(encoded.train) or 1
    epochs = _epochs(plan, rows, probe)
    plan = replace(plan, checks=int(np.clip(round(epochs), 1, 10)))
    # A more regularised probe leaves more to learn, but a short budget would not make up for it.
    enough_epochs = 1 if probe.guesses else max(_default_epochs(task, encoded), 2)
    is_long = probe.rows is None and epochs >= enough_epochs
    data.starting_head = found.looser_head if is_long else found.head
    # A hold-out estimate adds a third to the time, for which a limit on time or steps has no room.
    if by_folds and plan.budget.epochs and not (plan.budget.seconds or probe.guesses):
        fitted = fitted_to(task.transformer, plan, options)
        estimate = hold_out_estimate(task, data, encoded, fitted, found)
        seconds = ranks.on_leader(lambda: time.perf_counter() - began)
        probe = replace(probe, rehearsed=estimate, seconds=seconds)
    plans = [plan] if by_folds else fine_tuning.with_all_rows(plan, data)
    return Start(task, plans, choice.base, Decisions(base_reason=choice.reason, probe=probe))


def schedule(start: Start[TextModel], data: Texts) -> Job:
    task, probe = start.task, start.decisions.probe
    assert probe is not None
    if probe.guesses and max(probe.guesses) >= len(data.unlabelled_texts):
        probe = replace(probe, guesses={})  # the texts have changed, which the checksum will refuse
    encoded = _encoded(task, data, hold_out=not probe.by_folds)
    examples = _examples(task, data, encoded, probe)
    main = Stage(
        task,
        lambda _: examples,
        encoded.valid,
        start.plans[0],
        repeated=encoded.all if probe.rows is None and not probe.guesses else [],
        begin=lambda: task.head.load_state_dict(data.starting_head),
        has_harmed=None
        if encoded.valid
        else partial(_has_harmed, task, encoded.train or examples, probe),
    )
    job = fine_tuning.job_for(
        main, start, data, Split(data.train, []) if probe.by_folds else data.split
    )
    if probe.contributions:
        job = replace(job, facts=job.facts | {"contributions": probe.contributions})
    if probe.unlabelled:
        pseudo_labelled = (
            fingerprint(data.unlabelled_texts[index].text, PSEUDO_LABELLED)
            for index in probe.guesses
        )
        task.learned = task.learned.with_own([*task.learned.own.tolist(), *pseudo_labelled])
        checksums = job.checksums | {"unlabelled text": checksum(data.unlabelled_texts)}
        job = replace(job, checksums=checksums, facts=job.facts | {"unlabelled": probe.unlabelled})

    def finish(history: History) -> None:
        """The temperature came from held-out folds. It follows the growth of the logits since."""
        if probe.sharpness and history.position.steps and not history.undone:
            outputs = torch.stack(task.infer(sample_of(encoded.train, SAMPLE_TOKENS)))
            growth = task.target.sharpness(outputs) / probe.sharpness
            temperature = probe.figures.get("temperature", float(task.target.temperature))
            task.target.temperature.fill_(temperature * growth**_GROWTH_CARRIED_OVER)

    return replace(job, validated_on="folds" if probe.figures else job.validated_on, finish=finish)


def _examples(task: TextModel, data: Texts, encoded: Encoded, probe: Probed) -> list[EncodedText]:
    """Return what one epoch reads."""
    given = encoded.train + encoded.names if probe.class_names else encoded.train
    if not probe.guesses:
        return given
    unlabelled = data.encoded_unlabelled(task)
    return given * _default_epochs(task, encoded) + [
        unlabelled[index]._replace(item=replace(unlabelled[index].item, target=label))
        for index, label in sorted(probe.guesses.items())[:_MAX_PSEUDO_LABELS]  # in hash order
    ]


def _has_harmed(task: TextModel, train: Sequence[EncodedText], probe: Probed, swap: Swap) -> bool:
    """Whether the tuned model is clearly worse than the probe, where no row was held out.

    It may fit its own rows a little less tightly. It has failed if it scores nearer to what the
    probe gets on rows that it never saw than to what it gets on these.
    """
    sample, metric = sample_of(train, SAMPLE_TOKENS // 2), str(task.metric)
    tuned, untuned = (
        metrics[metric] or 0 for metrics in fine_tuning.after_and_before(task, sample, swap)
    )
    return not tuned >= min(untuned, (untuned + (probe.figures.get(metric) or 0)) / 2)


def _encoded(task: TextModel, data: Texts, *, hold_out: bool) -> Encoded:
    encoded = data.encoded(task, hold_out=hold_out)
    texts = [example.item for example in encoded.train]
    if data.classes and leans_on_names(texts, encoded.names, task.target):
        texts = []  # a class with only a name is not rare, so it gets no more weight
    task.target.weigh(texts, balanced=data.balanced, given=data.class_weights)
    return encoded


def _default_epochs(task: TextModel, encoded: Encoded) -> int:
    if task.codec.settings.paired and len(encoded.train) >= _FEW:  # their base compares texts
        return 1
    two_suffice = isinstance(task.target, OneClass) and len(encoded.train) >= _VERY_FEW
    most = 5 if isinstance(task.target, SeveralLabels) else 2 if two_suffice else 3
    tokens = max(1, sum(example.size for example in encoded.train))
    return int(np.clip(round(_ENOUGH_TOKENS / tokens), 1, most))


def _epochs(plan: Plan, rows: int, probe: Probed) -> float:
    """Estimate how many the budget allows."""
    seconds, epochs, steps = plan.budget.seconds, plan.budget.epochs or 0, plan.budget.steps
    if seconds:
        return min(epochs, seconds / probe.seconds) if probe.rows is None else 1
    return epochs if steps is None else steps * plan.batch_size / rows


def _frozen_layers(depth: int, task: TextModel, rows: int, options: Training) -> int:
    """A third of the layers train on few rows; on many, half, or a quarter if they are pairs."""
    parts = 3 if rows < _FEW else 4 if task.codec.settings.paired else 2
    trained = max(2, task.transformer.config.layers // parts)
    return max(0, depth - trained) if options.freeze is None else min(options.freeze, depth)
