"""A model behind HTTP. `batching.py` runs it, and `requests.py` says what a request may be."""

import errno
import gc
import os
import socket
from importlib.util import find_spec
from ipaddress import ip_address

from foretell.api import Model, load
from foretell.api.keywords import in_python
from foretell.api.loaded import PathName
from foretell.checkpoints.loading import StoredModel
from foretell.checks import check_number
from foretell.errors import InputError
from foretell.options import Device, Precision
from foretell.options.tasks import PREDICT, Unsure, require_honoured
from foretell.progress import notify, shown
from foretell.tasks.spec import restored


@in_python()
def serve(
    model: Model | PathName,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    threshold: float | None = None,
    device: Device = "auto",
    precision: Precision = "fp32",
    progress: bool = False,
) -> None:
    """Answer `POST /predict` until Ctrl-C or SIGTERM, finish what was accepted, and return.

    `model` is a loaded `Model`, or anything that `load` takes. Port 0 picks a free one.
    `threshold` is as in `predict`. With `progress`, the address goes to stderr.
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError('serve needs the serve extra: pip install ".[serve]"')
    from foretell.server.connections import Server, local_only
    from foretell.server.routes import application

    check_number("port", port, least=0, most=65_535, whole=True)
    if isinstance(model, Model) and (device, precision) != ("auto", "fp32"):
        raise InputError("This model is loaded already. Give `device` and `precision` to `load`.")
    with shown(progress), _listening(host, port) as listener:  # before the slow loading
        if (kind := _task_of(model)) == "lm":
            raise InputError(
                "A language model predicts no labels. Serve a run that was trained for classify, "
                "regress, choose or tag."
            )
        require_honoured(Unsure(threshold=threshold), kind, PREDICT)
        loaded = (
            model if isinstance(model, Model) else load(model, device=device, precision=precision)
        )
        source = model._name if isinstance(model, Model) else model
        name = source and os.path.basename(os.path.abspath(source))  # the path would say too much
        task = restored(loaded._checkpoint)
        task.threshold = threshold
        app = application(task, str(name))
        address, port = listener.getsockname()[:2]
        server = Server(local_only(app, host) if ip_address(address).is_loopback else app)
        address = f"[{address}]" if ":" in address else address
        notify(f"Serving at http://{address}:{port}, with docs at /docs. Ctrl-C stops it.")
        gc.freeze()  # or a long text sets off collections that go through all of PyTorch's objects
        try:
            server.run([listener])
        finally:
            gc.unfreeze()


def _task_of(model: Model | PathName) -> str:
    if isinstance(model, Model):
        return model.task
    description = StoredModel(model).description  # which downloads no weights
    return description["task"] if description else "lm"


def _listening(host: str, port: int) -> socket.socket:
    if not host:  # to a socket, that would mean every interface
        raise InputError("--host is empty. Give an address, such as 127.0.0.1.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:  # the second is for a name that cannot be encoded
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Choose another with --port.") from None
        raise InputError(
            f"Cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}. "
            "Check --host and --port."
        ) from None
    # asyncio does this only for sockets of its own making. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
