"""Entities that nest, cross, or have one extent and two types."""

import json
import math
import random
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch
from conftest import COLOURS, stopped_at, tiny, write_jsonl
from safetensors.torch import load_file
from scipy.special import expit
from starlette.testclient import TestClient

import foretell
from foretell.annotation.inbox import read_inbox
from foretell.annotation.store import Labels, Store
from foretell.data.tag.levels import by_level, inner
from foretell.data.tag.records import read_sequences
from foretell.data.tag.words import Span
from foretell.files.columns import SUGGESTED_LABEL
from foretell.models.backbone import Backbone
from foretell.options import Framing, Reading
from foretell.predict.cascade import margins
from foretell.predict.tag_mistakes import pieces
from foretell.predict.tag_spans import SpanScorer
from foretell.server.routes import application
from foretell.tasks.distill import students
from foretell.tasks.tag.model import Tagging

FILLERS = "the a sat ran flew on under quickly and then it slept".split()
PHRASES = {  # each entity's first word, the word after its last, and its type
    "{} bird": [(0, 2, "pet"), (0, 1, "colour")],
    "cat": [(0, 1, "pet"), (0, 1, "hunter")],
    "dog mat tree": [(0, 2, "bed"), (1, 3, "plant"), (2, 3, "plant")],
}


def record(words, entities):
    starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
    spans = [[starts[first], starts[stop] - 1, kind] for first, stop, kind in entities]
    return {"text": " ".join(words), "spans": spans}


def records(count, seed=0, phrases=1):
    draw, found = random.Random(seed), []
    for _ in range(count):
        words, entities = draw.choices(FILLERS, k=draw.randint(1, 4)), []
        for phrase in draw.choices(list(PHRASES), k=phrases):
            entities += [(len(words) + a, len(words) + b, kind) for a, b, kind in PHRASES[phrase]]
            words += phrase.format(draw.choice(COLOURS)).split()
            words += draw.choices(FILLERS, k=draw.randint(1, 4))
        found.append(record(words, entities))
    return found


def random_entities(draw, words):
    extents = (sorted(draw.sample(range(words + 1), 2)) for _ in range(draw.randrange(7)))
    return {(*extent, draw.choice("xy")) for extent in extents}


def found(prediction):
    return {(each["start"], each["end"], each["label"]) for each in prediction["entities"]}


def marked(row):
    return set(map(tuple, row["spans"]))


def is_inner(entity, others):
    start, end, _ = entity
    return any(a <= start and end <= b and b - a > end - start for a, b, _ in others)


@pytest.fixture(scope="module")
def run(encoders, tmp_path_factory):
    options = {"base": encoders["roberta"].folder, "steps": 120, "lr": 5e-3, "context": 24}
    out = tmp_path_factory.mktemp("run")
    foretell.train("tag", records(150, phrases=6), out=out, **options)
    return out


def test_levels_hold_every_entity_once_and_are_as_few_as_can_be():
    draw = random.Random(0)
    for _ in range(300):
        entities = random_entities(draw, 8)
        levels = by_level(entities)
        assert sorted(entity for level in levels for entity in level) == sorted(entities)
        assert all(a[1] <= b[0] for level in levels for a, b in combinations(level, 2))
        assert len(levels) == max(1, *(sum(a <= at < b for a, b, _ in entities) for at in range(8)))
        assert set(inner(entities)) == {each for each in entities if is_inner(each, entities)}


def span_tagger(bpe, max_span=4):
    backbone, labels = Backbone(tiny(vocab_size=len(bpe)), bpe), ["B-x", "B-y", "I-x", "I-y", "O"]
    return Tagging(backbone, labels=labels, per="word", from_spans=True, max_span=max_span)


def every_span(outputs, max_span):
    """Yield each span of each type with its probability, by the rule in an export's card."""
    for first, length, kind in product(range(len(outputs)), range(1, max_span + 1), (0, 1)):
        if (stop := first + length) <= len(outputs):
            held = np.log(expit(outputs[first:stop, 4 + kind])).sum()
            logit = outputs[first, kind] + outputs[stop - 1, 2 + kind] + held
            yield (first, stop, "xy"[kind]), expit(logit)


@pytest.mark.parametrize("units", [1, 2, 7, 2100])
def test_the_likely_spans_are_those_that_brute_force_finds(units):
    outputs = np.random.default_rng(units).normal(1, 2, size=(units, 6))
    wanted = {span: chance for span, chance in every_span(outputs, 4) if chance > 0.2}
    assert SpanScorer(["x", "y"], 4).likely(outputs) == pytest.approx(wanted)
    assert wanted or units == 1


def test_training_and_eval_have_the_loss_of_every_span(bpe):
    draw, noise, task = random.Random(0), np.random.default_rng(0), span_tagger(bpe)
    entities = [random_entities(draw, 6) for _ in range(30)]  # some are too long to be scored
    rows = [record(draw.choices(FILLERS, k=6), spans) for spans in entities]
    examples, outputs = task.encode_labelled(rows, Reading()), noise.normal(size=(30, 6, 6))
    wanted = sum(
        -np.log(chance if span in spans else 1 - chance)
        for spans, output in zip(entities, outputs, strict=True)
        for span, chance in every_span(output, 4)
    )
    outputs = list(torch.from_numpy(outputs))
    assert float(task.loss(examples, outputs)) == pytest.approx(wanted, rel=1e-5)
    assert task.metrics(examples, outputs)["loss"] == pytest.approx(wanted / (30 * 6))


def test_spans_up_to_twice_the_longest_marked_one_are_scored(encoders, tmp_path):
    rows = [*records(20), record(FILLERS, [(0, 11, "pet")])]
    foretell.train("tag", rows, base=encoders["bert"].folder, steps=1, out=tmp_path)
    assert json.loads((tmp_path / "foretell.json").read_bytes())["task_settings"]["max_span"] == 22


def test_every_layout_keeps_spans_that_overlap():
    text, spans = "New York Times", [(0, 14, "org"), (0, 8, "city"), (0, 8, "state")]
    named = [{"start": start, "end": end, "label": label} for start, end, label in spans]
    values = [{"start": start, "end": end, "labels": [label]} for start, end, label in spans]
    both = [values[0], values[1] | {"labels": ["city", "state"]}]

    def label_studio(values):
        result = [{"from_name": "ner", "type": "labels", "value": value} for value in values]
        return {"id": 1, "data": {"text": text}, "annotations": [{"result": result}]}

    layouts = [
        {"text": text, "spans": named[::-1] + named},
        {"id": 1, "text": text, "label": spans},
        {"text": text, "spans": named, "answer": "accept", "_input_hash": 1, "_task_hash": 2},
        (text, {"entities": spans}),
        label_studio(values),
        label_studio(both),
    ]
    for layout in layouts:
        (item,) = read_sequences([layout], Reading(), labels=True)
        assert (item.spans, item.labels) == (spans, ["B-org", "I-org", "I-org"])


def test_every_kind_of_overlap_is_learned_also_across_windows(run):
    rows = records(20, seed=1) + records(1, seed=2, phrases=40)
    predictions = foretell.load(run).predict([row["text"] for row in rows] + [""])
    assert list(map(found, predictions)) == [*map(marked, rows), set()]


def test_timid_spans_get_a_balance_that_is_stored(bpe):
    task = span_tagger(bpe)
    rows = [record("red bird sat".split(), [(0, 2, "x"), (0, 1, "y")])] * 30
    examples = task.encode_labelled(rows, Reading())
    logits = [[1, 1, -9, -3.6, 9, 9], [-9, -9, 1, -9, 9, -9], [-9] * 6]
    outputs = [torch.tensor(logits)] * len(rows)
    assert task.metrics(examples, outputs)["inner_recall"] == 0
    assert task.validate(examples, outputs)["entity_f1"] == 1
    assert task.balance > 0
    again = Tagging.restore(task.backbone, task.settings())
    assert again.metrics(examples, list(map(again.balanced, outputs)))["entity_f1"] == 1


def test_labels_mark_the_outermost_and_a_threshold_only_removes(run):
    model, text = foretell.load(run), "the red bird sat on a dog mat tree then"
    (whole,) = model.predict([text])
    assert [each["text"] for each in whole["entities"]] == [
        *("red bird", "red"),
        *("dog mat", "mat tree", "tree"),
    ]
    assert whole["labels"] == "O B-pet I-pet O O O B-bed I-bed B-plant O".split()
    for threshold in (each["confidence"] for each in whole["entities"]):
        (some,) = model.predict([text], threshold=threshold)
        kept = [each for each in whole["entities"] if each["confidence"] >= threshold]
        assert some["entities"] == kept
        assert (some["labels"][1] is None) == (whole["entities"][0] not in kept)


@pytest.mark.parametrize(("max_span", "width"), [(0, 5), (4, 6)])
def test_scores_equal_a_brute_force_count(bpe, max_span, width):
    """An untrained head answers at random, and tags cannot find all that is marked."""
    draw, codec = random.Random(max_span), span_tagger(bpe, max_span).codec
    rows = [record(draw.choices(FILLERS, k=5), random_entities(draw, 5)) for _ in range(200)]
    rows.append(record(["a"], [(0, 1, "x")]))
    items, noise = codec.labelled(rows, Reading()), np.random.default_rng(0)
    outputs = [3 * noise.normal(size=(len(item.units), width)) for item in items]
    given = list(map(found, codec.decode(items, outputs).results()))
    true = {(at, *span) for at, row in enumerate(rows) for span in marked(row)}
    guessed = {(at, *span) for at, spans in enumerate(given) for span in spans}
    nested = {span for span in true if is_inner(span[1:], marked(rows[span[0]]))}
    metrics, right = codec.metrics(items, outputs, 10_000), true & guessed
    assert metrics["entity_precision"] == pytest.approx(len(right) / len(guessed))
    assert metrics["entity_recall"] == pytest.approx(len(right) / len(true))
    assert metrics["entity_f1"] == pytest.approx(2 * len(right) / (len(true) + len(guessed)))
    assert metrics["entity_f1"] == pytest.approx(codec.ratio(items, outputs).value)
    assert metrics["inner_recall"] == pytest.approx(len(nested & guessed) / len(nested))
    assert metrics["inner_recall"] > 0
    for kind, scores in metrics["entity_types"].items():
        support, hits = (sum(span[3] == kind for span in spans) for spans in (true, right))
        assert (scores["support"], scores["recall"]) == (support, pytest.approx(hits / support))
    assert len(metrics["mistakes"]) == len({at for at, *_ in true ^ guessed})


def test_a_stray_overlap_changes_no_weight_and_still_counts(encoders, tmp_path):
    flat = [row | {"spans": by_level(marked(row))[0]} for row in records(80)]
    pair = record(["the", "cat", "tree"], [(1, 3, "pet"), (2, 3, "plant")])
    options = {"base": encoders["bert"].folder, "steps": 3}
    outer = pair | {"spans": pair["spans"][:1]}
    foretell.train("tag", [*flat, outer], out=tmp_path / "flat", **options)
    with pytest.warns(match="leaves out 1 of .* 'tree'"):
        model = foretell.train("tag", [*flat, pair], out=tmp_path / "stray", **options)
    assert model.summary["data_changes"] == {"spans_left_out": 1}
    weights = (load_file(tmp_path / name / "model.safetensors") for name in ("flat", "stray"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert model.evaluate([pair])["entity_types"]["plant"]["support"] == 1
    model.export(tmp_path / "exported")


def test_files_of_tags_and_of_spans_keep_the_overlaps(tmp_path):
    (tmp_path / "a.conll").write_text("a O\nblue B-pet\nbird I-pet\n\n", encoding="utf-8")
    files = [tmp_path / "a.conll", write_jsonl(tmp_path / "b.jsonl", rows := records(5))]
    items = list(read_sequences(files, Reading(), labels=True))
    assert [set(item.spans) for item in items] == [{(2, 11, "pet")}, *map(marked, rows)]


def test_marks_hold_the_text_once_and_every_span():
    def text_of(parts, marks):
        texts = [part if isinstance(part, str) else text_of(part.pieces, marks) for part in parts]
        pairs = zip(parts, texts, strict=True)
        marks += [(part.span, text) for part, text in pairs if not isinstance(part, str)]
        return "".join(texts)

    draw, text = random.Random(0), "abcdefgh"
    for _ in range(300):
        entities, marks = random_entities(draw, len(text)), []
        spans = [{"start": start, "end": end, "label": label} for start, end, label in entities]
        assert text_of(pieces(text, spans), marks).split(" + ")[0] == text
        assert sorted(tuple(span.values()) for span, _ in marks) == sorted(entities)
        assert all(text[span["start"] : span["end"]] == covered for span, covered in marks)


def test_mistakes_show_each_entity_inside_its_own(run, command, tmp_path):
    rows = [record("a red bird on a dog mat tree sat".split(), [(1, 3, "pet"), (2, 3, "pet")])]
    data, page = write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "a.html"
    shown = command("eval", run, data, "--report", page).out
    assert "labelled   a [red [bird](pet)](pet) on a dog mat tree sat" in shown
    assert "a [[red](colour) bird](pet) on a [dog mat](bed) [tree](plant) sat + [mat tree]" in shown
    nested = '<mark>red <mark class="wrong">bird<small>pet</small></mark><small>pet</small></mark>'
    assert nested in page.read_text("utf-8")


def test_onnx_agrees_and_transformers_is_refused(run, tmp_path):
    pytest.importorskip("onnxscript")
    model, texts = foretell.load(run), [row["text"] for row in records(5, seed=3, phrases=9)]
    with pytest.raises(foretell.InputError, match='overlap.*format="onnx"'):
        model.export(tmp_path / "other")
    model.export(tmp_path / "onnx", format="onnx")
    expected = model.predict(texts)
    for entity in (entity for row in expected for entity in row["entities"]):
        entity["confidence"] = pytest.approx(entity["confidence"], abs=1e-4)
    assert foretell.load(tmp_path / "onnx").predict(texts) == expected
    names = json.loads((tmp_path / "onnx/config.json").read_bytes())["id2label"]
    assert (len(names), names["5"]) == (15, "E-bed")


def test_the_servers_page_marks_one_entity_inside_another(run, browser):
    text, page = "a red bird on a dog mat tree sat", browser.new_page()
    model = foretell.load(run)
    with TestClient(application(model._predictor("tag", Framing()), "pets", None)) as client:
        answer = client.post("/predict", json={"texts": [text]})
        assert list(map(found, answer.json())) == list(map(found, model.predict([text])))
        page.route("**/*", lambda route: route.abort())  # so that no request leaves the browser
        page.route("**/predict", lambda route: route.fulfill(json=answer.json()))
        home = client.get("/", headers={"Accept": "text/html"}).text
        page.route(
            "http://127.0.0.1/", lambda route: route.fulfill(body=home, content_type="text/html")
        )
    page.goto("http://127.0.0.1/")
    page.fill("textarea", text)
    page.press("textarea", "Control+Enter")
    page.wait_for_selector("mark mark")
    page.evaluate("document.querySelectorAll('small').forEach((type) => type.remove())")
    assert page.inner_text(".tagged") == f"{text} + mat tree"
    assert page.locator("mark").all_inner_texts() == [
        "red bird",
        "red",
        "dog mat",
        "tree",
        "mat tree",
    ]


def test_a_cascade_doubts_a_text_by_its_spans_and_not_by_its_starts_and_ends(bpe):
    codec = span_tagger(bpe).codec
    items = list(codec.read([{"text": "red"}] * 3, Reading()))
    # A start, an end and an inside for each type: a sure x, no entity, and an x at the limit.
    logits = [[9, -9, 9, -9, 9, -9], [-9] * 6, [9, -9, -9 + math.log(0.25), -9, 30, -9]]
    tokenised = codec.encode(items)
    found, nothing, doubtful = margins(codec, tokenised, codec.outputs(tokenised, np.array(logits)))
    assert min(found, nothing) > 15 and doubtful == pytest.approx(0, abs=1e-3)


def test_a_student_learns_the_overlaps(run, encoders, monkeypatch):
    monkeypatch.setattr("foretell.tasks.distill.recipe._MIN_TEXTS", 100)
    usual = students.plan_for  # its rate suits a pretrained base
    monkeypatch.setattr(students, "plan_for", lambda *given: replace(usual(*given), lr=5e-3))
    unlabelled = [row["text"] for row in records(250, seed=4, phrases=2)]
    options = {"base": encoders["roberta"].folder, "size": "small", "steps": 120}
    student = foretell.distill(run, data=records(20, seed=5), unlabelled=unlabelled, **options)
    metrics = student.evaluate(records(20, seed=6, phrases=2))
    assert metrics["entity_f1"] > 0.9 and metrics["inner_recall"] > 0.9


def test_compare_counts_as_eval_does_also_for_a_run_trained_further(run, tmp_path):
    rows = records(30, seed=7)
    further = foretell.train("tag", records(40, seed=8), base=run, steps=30, lr=5e-3, out=tmp_path)
    assert further.evaluate(rows)["inner_recall"] > 0.5
    rows = [row | {"spans": row["spans"][:2]} for row in rows]
    models = foretell.load(run), further
    compared = [model["entity_f1"] for model in foretell.compare(rows, run, tmp_path)["models"]]
    assert compared == pytest.approx([model.evaluate(rows)["entity_f1"] for model in models])
    assert compared[0] < 1


def test_review_and_suggest_write_every_span(run, encoders, tmp_path):
    rows, out = records(30, seed=9), tmp_path / "edit.csv"
    foretell.review(rows, base=encoders["bert"].folder, out=out)
    saved = {item.raw: set(item.spans) for item in read_sequences(out, Reading(), labels=True)}
    assert saved == {row["text"]: marked(row) for row in rows}
    out = tmp_path / "next.jsonl"
    foretell.suggest(run, unlabelled=[row["text"] for row in rows], count=3, out=out)
    picked = list(map(json.loads, out.read_bytes().splitlines()))
    assert [found({"entities": row[SUGGESTED_LABEL]}) for row in picked] == [
        saved[row["text"]] for row in picked
    ]
    assert len(picked) == 3


@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl"])
def test_the_labelling_pages_file_keeps_them(tmp_path, name):
    first, second = read_inbox(["a red bird", "a cat"], Reading(), "tag").texts
    both = Span(2, len(first.text), "pet"), Span(2, 3, "colour")
    for row, answer in (first, both), (second, ()):
        with Store.opened(tmp_path / name, "tag") as store:
            done = row.chosen("diversity")._replace(answer=answer)
            store.save(Labels((*store.labels.train, done)))
    saved = read_sequences(tmp_path / name, Reading(), labels=True)
    assert [item.spans for item in saved] == [list(both), []]


def test_a_run_on_parts_of_words_resumes_to_the_same_weights(encoders, tmp_path, monkeypatch):
    rows = [
        {
            "text": f"{word} {count}mg",
            "spans": [[0, len(word) + 4, "dose"], [len(word) + 1, len(word) + 2, "number"]],
        }
        for word in FILLERS
        for count in range(3)
    ]
    options = {"base": encoders["bert"].folder, "steps": 30, "lr": 5e-3}

    with stopped_at(monkeypatch, step=14):
        foretell.train("tag", rows, out=tmp_path / "parted", **options)
    model = foretell.train("tag", rows, out=tmp_path / "parted", resume=True, **options)
    foretell.train("tag", rows, out=tmp_path / "whole", **options)
    weights = (load_file(tmp_path / name / "model.safetensors") for name in ("parted", "whole"))
    torch.testing.assert_close(*weights, atol=1e-6, rtol=0)
    (prediction,) = model.predict(["the 2mg"])
    assert found(prediction) == {(0, 7, "dose"), (4, 5, "number")}
    assert prediction["labels"] == ["B-dose", "I-dose", "I-dose"]
