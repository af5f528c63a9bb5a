"""The server, over real connections to loopback."""

import asyncio
import http.client
import inspect
import json
import random
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import MagicMock

import httpx
import msgspec
import pytest
from conftest import FIXTURES, colour_texts, prose, records_for

import foretell
from foretell.api.serving import listening, serve
from foretell.options import Reading
from foretell.server import batching, connections, requests
from foretell.server.connections import Server, local_only
from foretell.server.routes import application
from foretell.tasks.spec import restored

MARKUP = "</script><img src=x onerror=window.ran=1>"
TEXTS = [
    "the red cat",
    "",
    "é 😀 <|endoftext|>\0",
    prose(300),
    *(prose(9, seed) for seed in range(150)),
]
MANY_OPTIONS = {"context": prose(300), "choices": [prose(2, seed) for seed in range(90)]}
SHORT = {
    "pairs": {"text": "a", "text_pair": "a"},
    "choose": {"context": "a", "choices": ["a", "e"]},
}
ASKED = {
    "classify": TEXTS,
    "regress": TEXTS,
    "several": TEXTS,
    "pairs": [{"text": text, "text_pair": "it slept"} for text in TEXTS],
    "windows": [*TEXTS[:9], "the end"],
    "choose": [*records_for("choose", 30), MANY_OPTIONS],
    "paired options": [*records_for("choose", 3), MANY_OPTIONS],
    "tag": [*TEXTS[:9], {"tokens": ["a", "red", "cat"]}],
    "entities": [*TEXTS[:9], {"tokens": ["a", "red", "cat"]}],
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    stored = {name: f"format-1/{name}" for name in ("classify", "regress", "choose", "tag")}
    stored["pairs"] = "format-1-pretrained/pairs"
    stored["windows"] = "format-1-pretrained/windows"
    found = {name: foretell.load(FIXTURES / path) for name, path in stored.items()}
    several = [row | {"label": [row["label"], MARKUP]} for row in colour_texts(20)]
    entities = [{"tokens": ["a", "cat"], "labels": [f"B-{MARKUP}"] * 2}] * 9
    entities.append({"tokens": ["a", "dog"], "labels": ["O", f"B-{MARKUP}"]})
    trained = [("several", "classify", several), ("entities", "tag", entities)]
    for name, task, records in [*trained, ("paired options", "choose", records_for("choose", 9))]:
        options = {"base": str(FIXTURES / "random-bert"), "steps": 2, "lr": 0.05}
        found[name] = foretell.train(task, records, out=tmp_path_factory.mktemp(name), **options)
    return found


@contextmanager
def serving(task, threshold=None):
    server = Server(local_only(application(task, MARKUP, threshold), "127.0.0.1"))
    with listening("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=30) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def predictor_of(model):
    return restored(model._checkpoint).predictor()


@pytest.fixture
def task(models):
    return predictor_of(models["classify"])


def ask(client, *texts):
    return client.post("/predict", json={"texts": texts})


def assert_same(found, expected):
    """A text's neighbours in a pass change the last digits."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for each in zip(found, expected, strict=True):
            assert_same(*each)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-5)
    else:
        assert found == expected


def wait_for(client, waiting):
    deadline = time.monotonic() + 20
    while client.get("/health").json()["waiting"] != waiting:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def gated(task, fatal=None):
    """Hold the model until the gate opens, and note each pass. The `fatal` text fails."""
    run, gate, passes = task.engine._run, threading.Event(), []
    failing = fatal and task.codec.encode([(fatal,)]).packed.ids.values.tolist()

    def held(packed):
        passes.append(packed)
        assert gate.wait(20)
        if failing in [ids.tolist() for ids in packed.ids]:
            raise foretell.InputError("This text fails in the model.")
        return run(packed)

    task.engine._run = held
    return gate, passes


@pytest.mark.filterwarnings("ignore:.*(tokens|vocabulary)")
@pytest.mark.parametrize("name", ASKED)
def test_every_task_answers_as_predict_and_its_schema_say(models, name):
    task = predictor_of(models[name])
    with serving(task) as client:
        answers = ask(client, *ASKED[name]).json()
        api = client.get("/openapi.json").json()
        route = api["paths"]["/predict"]["post"]
        example = route["requestBody"]["content"]["application/json"]["example"]
        assert client.post("/predict", json=example).status_code == 200
        assert client.get("/docs").status_code == 200
    assert_same(answers, models[name].predict(ASKED[name]))
    declared = inspect.signature(models[name].predict).return_annotation
    assert msgspec.convert(answers, declared) == answers  # which drops any key that it lacks
    named = route["responses"]["200"]["content"]["application/json"]["schema"]["items"]["$ref"]
    schema = api["components"]["schemas"][named.rpartition("/")[2]]
    always = set.intersection(*map(set, answers)) - {"shortened", "unknown", "entities"}
    assert always == set(schema["required"])
    assert set().union(*answers) <= schema["properties"].keys()


@pytest.mark.filterwarnings("ignore:.*(tokens|vocabulary)")
@pytest.mark.parametrize("name", ["classify", "several"])
def test_top_k_keeps_only_the_likeliest_probabilities(models, name):
    with serving(predictor_of(models[name])) as client:
        for texts in TEXTS[:2], TEXTS:  # a short request, and a long one
            whole = ask(client, *texts).json()
            for top_k in 1, 2, 10**30:
                answers = client.post("/predict", json={"texts": texts, "top_k": top_k}).json()
                ranked = (
                    sorted(row["probabilities"].items(), key=lambda p: -p[1]) for row in whole
                )
                kept = [{"probabilities": dict(pairs[:top_k])} for pairs in ranked]
                assert_same(answers, list(map(dict.__or__, whole, kept)))
        for wrong in 0, -1, 1.5, "2", True:
            reply = client.post("/predict", json={"texts": ["a"], "top_k": wrong})
            assert reply.status_code == 422 and "'top_k'" in reply.text


def test_top_k_is_refused_where_there_are_no_classes(models):
    with serving(predictor_of(models["regress"])) as client:
        reply = client.post("/predict", json={"texts": ["a"], "top_k": 1})
    assert reply.status_code == 422 and "only for a classifier" in reply.text


@pytest.mark.filterwarnings("ignore:.*(tokens|vocabulary)")
def test_an_export_is_served_with_its_runs_answers_and_without_pytorch(models, tmp_path):
    models["entities"].export(tmp_path, format="onnx")
    script = "import sys; sys.modules['torch'] = None; from foretell.cli import main; main()"
    command = [sys.executable, "-c", script, "serve", tmp_path, "--port", "0", "--threads", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127.0.0.1:\d+", process.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, verify=False) as client:
                answers = ask(client, *ASKED["entities"]).json()
                assert [client.get(page).status_code for page in ("/", "/docs")] == [200, 200]
        finally:
            process.kill()
    assert_same(answers, models["entities"].predict(ASKED["entities"]))


def test_waiting_requests_share_a_pass_and_bad_ones_fail_alone(models, task):
    gate, passes = gated(task, "fatal")
    texts = [prose(4, seed) for seed in range(8)]
    with serving(task) as client, ThreadPoolExecutor(9) as pool:
        replies = [pool.submit(ask, client, text) for text in texts]
        wait_for(client, 8)
        fatal = pool.submit(ask, client, "fatal")
        wait_for(client, 9)
        for _ in range(2):  # by when it has been read and encoded
            ask(client, {})
        assert ask(client, "fine", {"name": "x"}).status_code == 422  # while the model is held
        gate.set()
        assert "fails in the model" in fatal.result().json()["detail"]
        assert_same(
            [reply.result().json()[0] for reply in replies], models["classify"].predict(texts)
        )
    assert len(passes[0]) + len(passes[1]) == 9


@pytest.mark.parametrize(
    ("name", "large"),
    [
        ("classify", [prose(9)] * 60),
        ("pairs", [{"text": prose(500), "text_pair": prose(500)}] * 9),
        ("windows", [prose(200)]),
        ("tag", [prose(900)]),
        ("entities", [prose(900)]),
        ("choose", [MANY_OPTIONS] * 2),
    ],
)
def test_a_short_text_waits_for_one_window_of_a_large_request(models, name, large):
    task = predictor_of(models[name])
    (gate, passes), short = gated(task), SHORT.get(name, "red")
    (chunk,) = task.codec.chunks([short], Reading(), 1)
    own = task.codec.encode(chunk.inputs).packed.tokens
    with serving(task) as client, ThreadPoolExecutor(2) as pool:
        first = pool.submit(ask, client, *large)
        while not passes:
            time.sleep(0.01)
        second = pool.submit(ask, client, short)
        wait_for(client, 2)
        for _ in range(3):  # each is read on the same thread, after a step of the short one
            ask(client, {})
        gate.set()
        assert [len(reply.result().json()) for reply in (first, second)] == [len(large), 1]
    assert passes[1].tokens == own and len(passes) > 4
    assert max(packed.tokens for packed in passes) <= task.codec.window * (
        1.5 if name == "choose" else 1
    )


def test_reading_a_long_text_holds_up_no_short_one(task):
    encode, begun, gate = task.codec.encode, threading.Event(), threading.Event()

    def held(inputs):
        if len(inputs[0][0]) > 99:
            begun.set()
            assert gate.wait(20)
        return encode(inputs)

    task.codec.encode = held
    with serving(task) as client, ThreadPoolExecutor(1) as pool:
        long = pool.submit(ask, client, prose(900))
        assert begun.wait(20)
        assert ask(client, "red").status_code == 200
        assert ask(client, prose(900) * 200).status_code == 413
        gate.set()
        assert long.result().status_code == 200


def test_a_large_request_is_encoded_a_few_records_at_a_time(models, task, monkeypatch):
    monkeypatch.setattr(batching, "_CHARACTERS_AT_ONCE", 50)
    encode, encoded = task.codec.encode, []
    task.codec.encode = lambda inputs: encoded.extend(inputs) or encode(inputs)
    gate, passes = gated(task)
    with serving(task) as client, ThreadPoolExecutor(1) as pool:
        reply = pool.submit(ask, client, *TEXTS)
        while not passes:
            time.sleep(0.01)
        before = len(encoded)
        gate.set()
        assert_same(reply.result().json(), models["classify"].predict(TEXTS))
    assert before < 9


def test_an_answer_says_what_the_model_did_not_read(task):
    with serving(task) as client:
        answers = ask(client, "red", prose(300), "ሰላም").json()
        schema = client.get("/openapi.json").json()["components"]["schemas"]["LabelResult"]
    marks = [answer.keys() - {"label", "probabilities"} for answer in answers]
    assert marks == [set(), {"shortened"}, {"unknown"}]
    optional = schema["properties"].keys() - schema["required"]
    assert optional == {"score", "shortened", "unknown", "passed_on"}


def test_only_this_machine_and_its_own_pages_are_answered(task):
    site, proxied = "https://site.example", {"Host": "localhost", "Origin": "https://our.example"}
    hosts = "localhost:9", "LOCALHOST", "[::1]:9", "127.0.0.2", "0.0.0.0:9", "app.localhost:9"
    foreign = "site.example", "localhost.site.example", "127.0.0.1.site.example:9", "192.0.2.1"
    with serving(task) as client:
        answered = [
            {"Content-Type": "application/x-www-form-urlencoded"},  # curl -d
            {"Content-Type": "text/plain"},
            {"Origin": str(client.base_url)},
            *({"Host": host} for host in hosts),
            proxied | {"X-Requested-With": "fetch"},
            proxied | {"Sec-Fetch-Site": "same-origin"},
        ]
        refused = [
            {"Origin": site, "Content-Type": "text/plain", "Sec-Fetch-Site": "cross-site"},
            {"Origin": site, "Content-Type": "application/json"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:9", "Sec-Fetch-Site": "same-site"},
            *(
                {"Host": host, "Origin": f"http://{host}", "X-Requested-With": "a"}
                for host in foreign
            ),
        ]
        for status, cases in (200, answered), (403, refused):
            for headers in cases:
                reply = client.post("/predict", content='{"texts": ["a"]}', headers=headers)
                assert reply.status_code == status, headers
        for path in "/", "/docs", "/openapi.json", "/health":
            assert "Host: localhost" in client.get(path, headers={"Host": foreign[0]}).text
        asking = {"Origin": site, "Access-Control-Request-Headers": "x-requested-with"}
        assert client.options("/predict", headers=asking).status_code == 403
        assert client.head("/health").status_code == 200


@pytest.mark.parametrize(("address", "status"), [("127.0.0.1", 403), ("0.0.0.0", 200)])
def test_any_host_is_answered_beyond_loopback(models, monkeypatch, address, status):
    listener, found = MagicMock(), []
    listener.__enter__().getsockname.return_value = address, 8000

    async def run(app):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            found.append((await client.get("http://models.example/health")).status_code)

    monkeypatch.setattr("foretell.api.serving.listening", lambda host, port: listener)
    monkeypatch.setattr(
        connections.Server, "run", lambda self, _: asyncio.run(run(self.config.app))
    )
    serve(models["classify"], host=address)
    assert found == [status]


def test_headers_that_never_end_are_cut_off_and_slow_answers_are_not(task, monkeypatch):
    monkeypatch.setattr(requests, "MAX_SECONDS", 0.2)
    gate, _ = gated(task)
    half = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
    with serving(task) as client, ThreadPoolExecutor(1) as pool:
        slow = pool.submit(ask, client, "red")
        wait_for(client, 1)
        for before, sent in (False, b""), (False, half), (True, half):
            connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=4)
            connection.connect()
            if before:
                connection.request("GET", "/health")
                connection.getresponse().read()
            connection.send(sent)
            assert connection.sock.recv(1) == b""
            connection.close()
        gate.set()
        assert slow.result().status_code == 200


@pytest.mark.parametrize(("limit", "most"), [("MAX_REQUESTS", 2), ("MAX_WAITING_BYTES", 40)])
def test_a_full_queue_gets_503_and_recovers(task, monkeypatch, limit, most):
    monkeypatch.setattr(requests, limit, most)
    gate, _ = gated(task)
    with serving(task) as client, ThreadPoolExecutor(2) as pool:
        accepted = [pool.submit(ask, client, "red") for _ in range(2)]
        wait_for(client, 2)
        ask(client, {})  # by when both bodies have arrived
        refused = ask(client, "red")
        gate.set()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert [reply.result().status_code for reply in accepted] == [200, 200]
        assert ask(client, "red").status_code == 200


def test_a_bad_body_is_refused_with_its_cause(task):
    bodies = [
        (b"", 400, "Invalid JSON"),
        (b'{"texts": ["a"', 400, "line 1 column"),
        (b'{"texts": ["\xe9t\xe9"]}', 400, "UTF-8"),
        (rb'{"texts": ["\ud83d"]}', 400, "surrogate"),
        (rb'{"texts": [{"\udc00 ": "a"}]}', 400, "surrogate"),
        (b'{"texts": [{"text": ' + b"[" * 100_000, 400, "nested"),
        (b'["a"]', 422, "should be an object"),
        (b'{"text": "a"}', 422, "'texts?'"),
        (b'{"texts": "a"}', 422, "'texts'.*array"),
        (b'{"texts": []}', 422, "at least 1"),
        (b'{"texts": ["a"], "top": 3}', 422, "'top'"),
        (b'{"texts": ["a", null]}', 422, "Record 2 is neither"),
        (b'{"texts": ["a", {"b": 1}]}', 422, r"Record 2 has no text column[^-]*Some text"),
        (b'{"texts": [{"text": {"b": 1}}]}', 422, "holds an object or a list, not text. This"),
        (json.dumps({"texts": [{"text": "a", "b" * 999: 1}]}), 422, "Record 1 has a name"),
        (json.dumps({"texts": ["a"] * 1001}), 413, "1,000 texts"),
        (json.dumps({"texts": ["a", "b" * 400_001]}), 413, "Record 2 .* 400,000 characters"),
        (json.dumps({"texts": [{"text": ["a" * 200_001] * 2}]}), 413, "400,000 characters"),
        (b" " * 2_000_001, 413, "2,000,000 bytes"),
        (iter([b" " * 100_000] * 50), 413, "2,000,000 bytes"),  # sent in chunks
    ]
    with serving(task) as client:
        for body, status, cause in bodies:
            reply = client.post("/predict", content=body)
            assert (reply.status_code, bool(re.search(cause, reply.text))) == (status, True), cause
        with_mark = iter([b'\xef\xbb\xbf{"texts"', b': ["a"]}'])
        assert client.post("/predict", content=with_mark).json() == ask(client, "a").json()
        assert client.get("/health").json() == {"status": "ok", "task": "classify", "waiting": 0}


@pytest.mark.parametrize("name", ["pairs", "choose", "entities"])
def test_any_json_gets_an_answer_or_a_refusal(models, name):
    draw = random.Random(0)
    names = "text text_pair tokens context choices question data entities 1".split()

    def value(depth):
        plain = [None, True, -1, 1e300, 10**30, "", " ", "a cat", "[1, 2", "['a', '\\ud800']"]
        if not depth or draw.random() < 0.5:
            return draw.choice(plain)
        items = [value(depth - 1) for _ in range(draw.randrange(4))]
        return items if draw.random() < 0.6 else dict(zip(draw.sample(names, 3), items))  # noqa: B905

    with serving(predictor_of(models[name])) as client:
        records = ({name: value(2) for name in draw.sample(names, 5)} for _ in range(150))
        assert {ask(client, record).status_code for record in records} == {200, 422}


def begun(port, length):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    connection.request("POST", "/predict", b"{", {"Content-Length": length})
    return connection


def test_a_body_that_never_comes_frees_its_place(task, monkeypatch):
    monkeypatch.setattr(requests, "MAX_SECONDS", 0.1)
    with serving(task) as client:
        begun(client.base_url.port, 99).close()
        assert begun(client.base_url.port, 10**9).getresponse().status == 413
        assert begun(client.base_url.port, 99).getresponse().status == 408
        wait_for(client, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_the_command_listens_on_loopback_and_sigterm_finishes_what_it_accepted(models):
    flags = "serve", FIXTURES / "format-1/classify", "--port", "0"
    process = subprocess.Popen([sys.executable, "-m", "foretell", *flags], stderr=subprocess.PIPE)
    try:
        url, port = re.search(r"http://127.0.0.1:(\d+)", process.stderr.readline().decode()).group(
            0, 1
        )
        rest = json.dumps({"texts": TEXTS}).encode()[1:]
        connection = begun(int(port), 1 + len(rest))
        with httpx.Client(base_url=url, trust_env=False, verify=False) as client:
            assert client.get("/", headers={"Host": "site.example"}).status_code == 403
            for path in "/", "/docs", "/openapi.json":
                page = client.get(path).text
                assert "classify: " in page and "format-1" not in page
            wait_for(client, 1)
            process.send_signal(signal.SIGTERM)
            with pytest.raises(httpx.TransportError):  # it takes no more
                wait_for(client, 0)
        connection.send(rest)
        assert_same(json.load(connection.getresponse()), models["classify"].predict(TEXTS))
        assert (process.wait(20), process.stderr.read()) == (0, b"")
    finally:
        process.kill()


def test_what_prevents_serving_is_named(command, models, monkeypatch):
    run = FIXTURES / "format-1/classify"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in command("serve", run, "--port", port).err
    assert "--port must be" in command("serve", run, "--port", 70_000).err
    assert "--host is empty" in command("serve", run, "--host", "").err
    assert "predicts no labels" in command("serve", FIXTURES / "format-1/lm", "--port", 0).err
    with pytest.raises(foretell.InputError, match="loaded already"):
        serve(models["classify"], device="cpu")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert '".[serve]"' in command("serve", run).err


def test_the_pages_work_offline_and_text_stays_text(models, browser):
    from playwright.sync_api import expect

    text = f"😀 a {MARKUP} cat"
    forms = {
        "several": ({"text": text}, MARKUP),
        "entities": ({"text": text}, f"cat{MARKUP}"),
        "tag": ({"text": text}, "onerror"),
        "choose": ({"context": text, "choices": "<img src=x>\n\nred\n"}, "<img src=x>"),
        "regress": ({"text": text}, f"{models['regress'].predict([text])[0]['value']:.6g}"),
    }
    page, asked, errors = browser.new_page(), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    for name, (fields, expected) in forms.items():
        with serving(predictor_of(models[name])) as client:
            page.goto(str(client.base_url))
            page.get_by_role("link", name="docs").click()
            expect(page.get_by_role("heading", name="POST /predict")).to_be_visible()
            expect(page.locator("h1")).to_contain_text(MARKUP)
            assert not page.evaluate("window.ran || document.images.length")
            page.get_by_role("link", name="try a text").click()
            for field, value in fields.items():
                page.fill(f"#{field}", value)
            page.get_by_role("button", name="Predict").click()
            expect(page.locator("#answer")).to_contain_text(expected)
            assert not page.evaluate("window.ran || document.images.length")
    page.press("#text", "Control+Enter")
    expect(page.locator("#answer")).to_contain_text("did not answer")
    assert not errors and all(url.startswith("http://127.0.0.1:") for url in asked)


def test_the_pages_say_what_is_happening_and_give_a_command_that_works(models, task, browser):
    from playwright.sync_api import expect

    gate, _ = gated(task)
    gate.set()
    tagger = predictor_of(models["entities"])
    with serving(task) as client, serving(tagger, threshold=2) as tagging:
        page = browser.new_page(permissions=["clipboard-read"])
        answer = page.locator("#answer")

        def submit(text):
            page.fill("#text", text)
            page.press("#text", "Control+Enter")

        page.goto(str(client.base_url))
        submit(prose(300))
        expect(answer).to_contain_text("read only part")
        page.fill("#text", "another")
        expect(answer).to_have_css("opacity", "0.35")
        gate.clear()
        submit("ሰላም")
        expect(answer).to_have_text("Working…")
        gate.set()
        expect(answer).to_contain_text("knows none")
        expect(answer).to_have_css("opacity", "1")

        page.goto(str(client.base_url.join("docs")))
        assert page.locator("#labels li").all_inner_texts() == task.codec.stored()["labels"]
        page.click("#copy")
        copied = page.evaluate("navigator.clipboard.readText()")
        curl, url, *_, body = shlex.split(copied.replace("\\\n", ""))
        assert curl == "curl"
        assert_same(client.post(url, content=body).json(), json.loads(page.inner_text("#reply")))

        page.goto(str(tagging.base_url))
        with page.expect_request("**/predict") as sent:
            submit("a cat")
        assert "x-requested-with" in sent.value.headers  # which lets it pass behind a proxy
        expect(answer).to_contain_text("No entities found")
