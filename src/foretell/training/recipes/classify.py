"""Classification: a head that starts from the label words, where there are any."""

import torch

from foretell.checks import refuse
from foretell.files.tables import Source
from foretell.options import Reading, Training
from foretell.progress import notify
from foretell.tasks import fine_tuning
from foretell.tasks.classes import Classes, find_classes
from foretell.tasks.classify import USUAL_PROMPT, Classification
from foretell.tasks.text import recipe as whole_text
from foretell.tasks.text.label_words import words_for
from foretell.training.job import Job, chosen_base


def prepare(train: Source, valid: Source | None, options: Training, reading: Reading) -> Job:
    base = chosen_base(options, fine_tuning.DEFAULT_BASE)
    files = whole_text.read_files(train, valid, options, reading)
    labels = find_classes(files.train, files.name, literal=reading.label_kind == "text")
    words = words_for(labels, options.label_words)
    split = files.split(Classes(labels).indices, options.seed, labels)

    begun = whole_text.start(base, split, options)
    config = begun.transformer.config
    depth = fine_tuning.reading_depth(begun, options, top=bool(words))
    if words and not (base and config.causal and depth == config.layers):
        refuse(options, ["label_words"], "needs all layers of a causal base. Give such a base")
        words = None
    settings = whole_text.task_settings(
        files, options, reading, prompt=USUAL_PROMPT, pair_order="fixed"
    )
    task = Classification(
        begun.transformer, begun.tokenizer, labels=labels, depth=depth, **settings
    )
    if words:
        notify(f"The head starts from the model's own sense of: {', '.join(words[:10])}.")
        task.start_from_words(words)
    if options.class_weights:
        counts = torch.tensor([text.target for text in split.train]).bincount()
        task.class_weights = counts.sum() / len(counts) / counts
    return whole_text.job(task, begun, files, split, options, new_head=not words)
