"""Labelling texts in a page."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from foretell.annotation.commands import next_steps
from foretell.annotation.encoder import Encoder
from foretell.annotation.inbox import read_inbox
from foretell.annotation.learner import Learner
from foretell.annotation.session import Session, with_classes
from foretell.annotation.store import Store
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.model import Model
from foretell.api.serving import interpreter_tuned, listening
from foretell.data.text.class_list import read_classes
from foretell.errors import InputError
from foretell.files.several import as_files
from foretell.files.tables import Source, expanded, paths_of, rereadable
from foretell.installs import needs_extra
from foretell.limits import memory_remedy
from foretell.options import Precision, Reading, Training
from foretell.options.calls import Label
from foretell.progress import notify, shown
from foretell.tasks import bases

_HOST = "127.0.0.1"  # the page has no accounts, so no other machine may reach it


@takes(Label)
def label(unlabelled: Source, options: Label) -> None:
    """Serve a page on which to label texts, until Ctrl-C or SIGTERM.

    `unlabelled` is as `data` in `predict`. Each label is saved at once, in `out` or in the file of
    random rows beside it. A later call goes on from those. With `progress`, the address is shown.
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError(needs_extra("label", "serve"))
    from foretell.annotation.routes import application
    from foretell.server.connections import Server, local_only

    base = os.fspath(options.base) if options.base else None
    with (
        shown(options.progress),
        opened_store(unlabelled, options) as store,
        listening(_HOST, options.port) as listener,  # before the slow loading
        started(unlabelled, store, options) as session,
    ):
        server = Server(local_only(application(session, base), _HOST))
        notify(f"Label at http://{_HOST}:{listener.getsockname()[1]}. Ctrl-C stops it.")
        with interpreter_tuned():
            server.run([listener])
        for path, rows in zip(store.paths, (store.labels.train, store.labels.test), strict=True):
            if rows:
                notify(f"{path} has {len(rows):,} rows.")
        commands, notes = next_steps(store, base)
        notify("\n".join([*notes, "Next:", *commands] if commands else notes))


@contextmanager
def opened_store(unlabelled: Source, options: Label) -> Iterator[Store]:
    check_data(options, unlabelled)
    if options.base == "scratch":
        raise InputError("label needs a trained model. Give one as --base, or leave it out.")
    with Store.opened(expanded(options.out), options.task, options.encoding) as store:
        own = {path.resolve() for path in store.paths}
        if own.intersection(map(Path.resolve, paths_of(as_files(unlabelled)))):
            raise InputError("The labels cannot go into the file that is read. Change --out.")
        yield store


@contextmanager
def started(unlabelled: Source, store: Store, options: Label) -> Iterator[Session]:
    classes = [] if options.classes is None else read_classes(options.classes, options.encoding)
    labels = with_classes(store.labels, [given.label for given in classes])
    source, task = rereadable(as_files(unlabelled)), options.task
    inbox = read_inbox(source, options.part(Reading), task, seed=options.seed)
    texts, training = [row.text for row in inbox.texts], options.part(Training)
    if task == "tag":
        base = bases.for_words(texts, training).base
    else:
        base = bases.for_texts(texts, training, paired=False).base
    descriptions = {given.label: ": ".join(filter(None, given.parts)) for given in classes}
    with memory_remedy("Give a smaller --base"):
        # bf16 reads sooner but takes more memory, of which a tagger's base leaves none to spare.
        precision: Precision = "fp32" if task == "tag" else "auto"
        model = Model(str(base), device=options.device, precision=precision)
        encoder = Encoder(model._checkpoint.backbone, task)
        encoder.shrink()
        learner = Learner(inbox, encoder, task, descriptions)
        store.save(labels)
        with learner.running(labels):
            yield Session(store, learner)
