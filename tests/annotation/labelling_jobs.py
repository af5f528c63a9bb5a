"""A job of labelling on a real server, as the page drives it."""

import csv
import shlex
import threading
from contextlib import contextmanager

import httpx
from conftest import COLOURS, WORDS

from foretell.annotation.routes import application
from foretell.api.annotating import opened_store, started
from foretell.api.serving import listening
from foretell.options.calls import Label
from foretell.server.connections import Server, local_only


def coloured(count):
    """Each text is mostly its colour, which even a random encoder sees."""
    return [
        {"id": at, "text": f"{(COLOURS[at % 3] + ' ') * 6}{WORDS[at % 17]} {WORDS[at // 17]}"}
        for at in range(count)
    ]


def write_csv(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class Job:
    def __init__(self, client, session):
        self.client, self.session, self.url = client, session, str(client.base_url)
        self.state = self.get("state")

    def get(self, path):
        return self.client.get(path).raise_for_status().json()

    def send(self, action, **fields):
        body = {"action": action, "version": self.state["version"], **fields}
        answer = self.client.post("action", json=body)
        self.state = answer.json() if answer.is_success else self.get("state")
        return answer

    def act(self, action, **fields):
        assert (answer := self.send(action, **fields)).is_success, answer.text

    def label(self, count, answer=lambda text: {"labels": text.split()[:1]}):
        """Return the texts that were shown."""
        shown = []
        while len(shown) < count and self.state["current"]:
            shown.append(self.state["current"])
            self.act("label", **answer(shown[-1]["text"]))
        return shown

    def commands(self):
        return [shlex.split(line)[1:] for line in self.get("progress")["commands"]]


@contextmanager
def job_on(inbox, out, base, **keywords):
    options = Label(out=out, base=base, **keywords)
    with (
        opened_store(inbox, options) as store,
        started(inbox, store, options) as session,
        listening("127.0.0.1", 0) as listener,
    ):
        server = Server(local_only(application(session, str(base)), "127.0.0.1"))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=30) as client:
                yield Job(client, session)
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
