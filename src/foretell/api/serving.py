"""Serving a model over HTTP."""

import errno
import gc
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from ipaddress import ip_address

from foretell.api.keywords import in_python
from foretell.api.model import Model
from foretell.checks import check_number
from foretell.errors import InputError
from foretell.installs import needs_extra
from foretell.options import Device, Framing, Precision
from foretell.options.group import PathName
from foretell.options.tasks import PREDICT, Threshold, require_honoured
from foretell.progress import notify, shown

_SWITCH_SECONDS = 5e-5


@in_python()
def serve(
    model: Model | PathName,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    threshold: float | None = None,
    device: Device = "auto",
    precision: Precision = "fp32",
    threads: int | None = None,
    progress: bool = False,
) -> None:
    """Answer `POST /predict` until Ctrl-C or SIGTERM, finish what was accepted, and return.

    `model` is a loaded `Model`, or anything that `load` takes. Port 0 picks a free one.
    `threshold` is as in `predict`. With `progress`, the address goes to stderr.
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError(needs_extra("serve", "serve"))
    from foretell.server.connections import Server, local_only
    from foretell.server.routes import application

    check_number("port", port, least=0, most=65_535, whole=True)
    if isinstance(model, Model) and (device, precision, threads) != ("auto", "fp32", None):
        raise InputError(
            "This model is loaded already. Give `device`, `precision` and `threads` to `load`."
        )
    with shown(progress), listening(host, port) as listener:  # before the slow loading
        if not isinstance(model, Model):
            model = Model(model, device=device, precision=precision, threads=threads)
        if model.task == "lm":
            raise InputError(
                "A language model predicts no labels. Serve a run that was trained for classify, "
                "regress, choose or tag."
            )
        require_honoured(Threshold(threshold=threshold), model.task, PREDICT)
        if threshold is None:
            model._require_as_calibrated(Framing())
        # The whole path would say too much.
        name = model._name and os.path.basename(os.path.abspath(model._name))
        predictor = model._at_threshold(model._predictor(model.task, Framing()), threshold)
        app = application(predictor, name, threshold)
        address, port = listener.getsockname()[:2]
        server = Server(local_only(app, host) if ip_address(address).is_loopback else app)
        address = f"[{address}]" if ":" in address else address
        notify(f"Serving at http://{address}:{port}, with docs at /docs. Ctrl-C stops it.")
        with interpreter_tuned():
            server.run([listener])


@contextmanager
def interpreter_tuned() -> Iterator[None]:
    usual_interval = sys.getswitchinterval()
    # Beside a thread that tokenises a long text, each of the model's operations waits so long.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # or a long text sets off collections that go through all of PyTorch's objects
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual_interval)


def listening(host: str, port: int) -> socket.socket:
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
