"""Run by `test_threads.py`: print how many threads the libraries start in each of some cases.

A limit holds for a whole process, so each case has a fork of its own.
"""

import http.client
import json
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import foretell
from foretell import threads
from foretell.cli import main
from foretell.engines.onnx import OnnxEngine
from foretell.engines.torch import TorchEngine
from foretell.server.connections import Server

TEXTS = [f"the red cat {number} " * 9 for number in range(200)]
counts = []


def native_threads():
    return len(os.listdir("/proc/self/task")) - threading.active_count()


def counted(run):
    def call(engine, packed):
        logits = run(engine, packed)
        counts.append(native_threads())
        return logits

    return call


def command(*arguments):
    with redirect_stdout(sys.stderr):
        main(list(arguments))


def serve(model, limit):
    """The server's own `run` takes one request here, and then stops."""
    run = Server.run

    def ask(server, port):
        try:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
            connection.request("POST", "/predict", json.dumps({"texts": TEXTS}))
            return connection.getresponse().status
        finally:
            server.should_exit = True

    def run_once(server, listeners):
        with ThreadPoolExecutor(1) as client:
            status = client.submit(ask, server, listeners[0].getsockname()[1])
            run(server, listeners)
        assert status.result() == 200

    Server.run = run_once
    command("serve", model, "--port", "0", "--threads", limit)


def load(model, limit):
    foretell.load(model, threads=limit).predict(TEXTS)


def unpickle(path):
    pickle.loads(Path(path).read_bytes()).predict(TEXTS)


def on_one_core(model):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    load(model, None)


def with_variable(model):
    os.environ["OMP_NUM_THREADS"] = "1"
    load(model, None)


def with_quota(model, cgroup):
    threads._CGROUP = Path(cgroup)
    load(model, None)


if __name__ == "__main__":
    for module in (
        "onnxruntime",
        "foretell.server.routes",
        "foretell.tasks.spec",
        "foretell.api.tasks",
    ):
        import_module(module)  # so that no fork has to
    TorchEngine.__call__, OnnxEngine.__call__ = map(
        counted, [TorchEngine.__call__, OnnxEngine.__call__]
    )
    for name, (case, *arguments) in json.loads(sys.argv[1]).items():
        if not os.fork():
            before = native_threads()
            globals()[case](*arguments)
            print(json.dumps([name, max(counts) - before]), flush=True)
            os._exit(0)
        os.wait()
