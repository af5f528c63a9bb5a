"""A promise or a figure is of the rows that it claims to describe, in Python and as a command."""

import hashlib
import json
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest
from conftest import FIXTURES, WORDS, colour_texts, prose, write_jsonl
from safetensors.numpy import save_file

import foretell
from foretell import InputError
from foretell.analysis.calibration import Traffic, calibrated
from foretell.runs.learned import PSEUDO_LABELLED, fingerprint
from foretell.tasks.text import probing

pytestmark = pytest.mark.filterwarnings("ignore:Every text will", "ignore:Leaving out")

TUNING = {"base": str(FIXTURES / "random-bert"), "depth": 1, "steps": 60, "lr": 5e-3}


def distinct(rows):
    return list({row["text"]: row for row in rows}.values())


def without_colour(count, seed):
    draw = random.Random(seed)
    return [{"text": " ".join(draw.choices(WORDS, k=7)), "label": "none"} for _ in range(count)]


TAUGHT = distinct(colour_texts(90) + without_colour(30, 0))
TAUGHT_TEXTS = {row["text"] for row in TAUGHT}
FRESH = [row for row in distinct(colour_texts(600, 1)) if row["text"] not in TAUGHT_TEXTS]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """It has the classes red, green, blue and none."""
    folder = tmp_path_factory.mktemp("promises")
    foretell.train("classify", TAUGHT, out=folder, **TUNING)
    return folder


@pytest.fixture(scope="module")
def answered_rightly(trained):
    answers = foretell.load(trained).predict([row["text"] for row in FRESH])
    rows = [row for row, its in zip(FRESH, answers, strict=True) if its["label"] == row["label"]]
    assert len(rows) > 400
    return rows


@pytest.fixture(autouse=True)
def without_collecting(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # which takes most of a comparison's time


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture(params=["python", "command"])
def call(request, command, tmp_path):
    """Call calibrate or eval on a run and rows. A refusal raises InputError either way."""

    def in_python(name, run, rows, **options):
        model = foretell.load(run)
        return (model.evaluate if name == "eval" else model.calibrate)(rows, **options)

    def as_command(name, run, rows, **options):
        flags = [f"--{flag.replace('_', '-')}={value}" for flag, value in options.items()]
        result = command(name, run, write_jsonl(tmp_path / "rows.jsonl", rows), *flags, "--json")
        if result.status == 2:
            raise InputError(" ".join(result.err.split()))
        return result.json

    return in_python if request.param == "python" else as_command


def mislabelled(rows):
    return [row | {"label": "blue" if row["label"] == "red" else "red"} for row in rows]


def test_a_common_mistake_counts_as_often_as_it_comes(run, call, answered_rightly):
    texts = [row["text"] for row in answered_rightly[:328]]
    confidences = [max(its["probabilities"].values()) for its in foretell.load(run).predict(texts)]
    rows = answered_rightly[:328]
    common = mislabelled([rows.pop(int(np.argmax(confidences)))])
    assert call("eval", run, rows + common * 72)["accuracy"] == pytest.approx(0.82, abs=0.001)
    with pytest.raises(InputError, match="no threshold reaches an accuracy of 0.95"):
        call("calibrate", run, rows + common * 72)
    result = call("calibrate", run, rows + common * 72, target=0.7)
    assert (result["examples"], result["different_texts"]) == (399, 328)
    assert result["accuracy_bound"] < call("eval", run, rows + common * 72)["answered_accuracy"]


def test_the_order_of_rows_does_not_matter(run, call, answered_rightly):
    rows = answered_rightly[:200] + without_colour(20, 1) + mislabelled(answered_rightly[:12]) * 2
    results = [call("calibrate", run, order, target=0.8) for order in (rows, rows[::-1])]
    assert results[0] == results[1]


def test_an_answer_of_the_class_for_no_class_is_an_abstention(run, call, answered_rightly):
    others = without_colour(300, 1)
    rows = answered_rightly[:60] + mislabelled(answered_rightly[60:100]) + others
    assert call("eval", run, rows)["accuracy"] > 0.85  # but only 60% of the routed rows are right
    with pytest.raises(InputError, match="no threshold reaches"):
        call("calibrate", run, rows, target=0.85, none_label="none")

    rows = answered_rightly[:100] + others
    result = call("calibrate", run, rows, target=0.85, none_label="none")
    given = [its["label"] for its in foretell.load(run).predict([row["text"] for row in rows])]
    assert "none" not in given and given.count(None) > 280
    answered = call("eval", run, rows, none_label="none")["answered"]
    assert answered == pytest.approx(1 - given.count(None) / 400)
    assert result["answered"] == pytest.approx(answered, abs=0.02)  # by out-of-fold scores


def test_a_promise_is_not_made_for_joined_classes(run, call, answered_rightly):
    with pytest.raises(InputError, match="joins the model's classes 'blue', 'red'"):
        call("calibrate", run, answered_rightly, rename="red=blue")
    rows = [row | {"label": row["label"].replace("red", "ruby")} for row in answered_rightly[:99]]
    for rename in "red=ruby", "ruby=red":
        assert call("calibrate", run, rows, rename=rename)["answered_accuracy"] == 1


@pytest.mark.parametrize("name", ["calibrate", "eval"])
def test_a_misspelt_name_is_refused(trained, call, name):
    for options in {"rename": "rde=blue"}, {"none_label": "nnoe"}:
        with pytest.raises(InputError, match="no label of the data or of a model"):
            call(name, trained, FRESH[:9], **options)
    with pytest.raises(InputError, match="spells that class 'none'"):
        call(name, trained, FRESH[:9], none_label="None")


def test_the_calibrated_label_for_no_class_needs_no_row(run, call, answered_rightly):
    rows = answered_rightly[:99] + [{"text": "the cat", "label": "other"}]
    call("calibrate", run, rows, target=0.9, none_label="other")
    assert call("eval", run, answered_rightly[99:120], none_label="other")["examples"] == 21


def test_a_threshold_is_not_applied_to_texts_that_are_read_otherwise(
    run, trained, call, command, answered_rightly
):
    model, rows = foretell.load(run), answered_rightly[:70]
    model.calibrate(rows)
    for options in {"max_tokens": 20}, {"long": "tail"}:
        with pytest.raises(InputError, match="promise does not hold .*threshold.0"):
            call("eval", run, rows, **options)
        with pytest.raises(InputError, match="promise does not hold"):
            model.predict(["red"], **options)
        assert call("eval", run, rows, threshold=0, **options)["answered"] == 1
    assert command("predict", run, "--max-tokens", 20, "--text", "red").status == 2
    with pytest.raises(InputError, match="promise does not hold"):
        foretell.compare(rows, trained, run, max_tokens=20, none_label="none")
    assert call("eval", run, rows, long="head-tail")["examples"] == 70


def test_calibration_rows_count_as_seen(run, trained, call, command, tmp_path, answered_rightly):
    call("calibrate", run, answered_rightly[300:370])
    call("calibrate", run, answered_rightly[:70])  # which replaces the first
    rows = answered_rightly[:100] + answered_rightly[300:310] + TAUGHT[:5]
    result, seen = call("eval", run, rows), {"trained": 5, "calibrated": 70, "complete": True}
    assert (result["learned_rows"], result["seen"], result["unseen"]["examples"]) == (75, seen, 40)
    data = write_jsonl(tmp_path / "all.jsonl", rows)
    for result in (
        foretell.compare(rows, trained, run),
        command("compare", data, trained, run, "--json").json,
    ):
        assert (result["learned_rows"], result["seen"], result["unseen_examples"]) == (75, seen, 40)
    assert "calibrated on" in command("eval", run, data).out
    assert call("calibrate", run, answered_rightly[:70])["examples"] == 70


def test_a_threshold_of_0_is_explained(run, command, tmp_path, answered_rightly):
    with pytest.warns(match="Every text will be answered, since .* `none_label`"):
        assert foretell.calibrate(run, answered_rightly[:70])["threshold"] == 0
    result = command("calibrate", run, write_jsonl(tmp_path / "a.jsonl", answered_rightly[:70]))
    assert "every text will be answered" in " ".join(result.out.split())
    assert "Below it" not in result.out


def test_a_refusal_says_how_the_standing_promise_does(run, call, answered_rightly):
    call("calibrate", run, answered_rightly[:70], target=0.9)
    for count in 20, 200:  # too few rows, and too many mistakes
        rows = answered_rightly[: count // 2] + mislabelled(answered_rightly[-count // 2 :])
        standing = (
            f"accuracy of 0.9 still applies.* gives {count} answers, of which 50.0% are right"
        )
        with pytest.raises(InputError, match=standing):
            call("calibrate", run, rows)


def test_an_export_does_not_know_its_rows(trained, call, command, tmp_path):
    foretell.load(trained).export(export := tmp_path / "export")
    result = call("eval", export, TAUGHT)
    assert result["learned_rows"] is None and "unseen" not in result
    data = write_jsonl(tmp_path / "taught.jsonl", TAUGHT + FRESH[:10])
    assert "not known whether" in " ".join(command("eval", export, data).out.split())
    result = foretell.compare(data, trained, export)
    assert result["learned_rows"] is result["unseen_examples"] is None
    assert result["seen"]["rest"] == {"examples": 10}


def test_a_run_from_an_export_does_not_know_all_of_its_rows(trained, command, tmp_path):
    foretell.load(trained).export(export := tmp_path / "export")
    data, run = write_jsonl(tmp_path / "a.jsonl", TAUGHT), tmp_path / "run"
    model = foretell.train("classify", data, base=export, steps=1)
    flags = "--base", export, "--steps", 1, "--out", run, "--json"
    for summary in model.summary, command("train", "classify", data, *flags).json:
        assert "keeps no record of its rows" in summary["validation"]
        assert "new to the base" not in summary["validation"]
    result = foretell.load(run).evaluate(TAUGHT[:5] + FRESH[:20])
    assert result["learned_rows"] is None and "unseen" not in result
    assert (result["seen"]["trained"], result["seen"]["rest"]["examples"]) == (5, 20)
    with pytest.raises(InputError, match="new_rows=True"):
        model.calibrate(FRESH)


def test_an_exported_language_model_does_not_know_its_text(published, tmp_path):
    text, export = [prose(100)], tmp_path / "export"
    model = foretell.train("lm", text, base=published["llama"].folder, steps=1)
    assert model.evaluate([prose(20, 1)])["learned_rows"] == 0
    model.export(export)
    assert foretell.load(export).evaluate(text)["learned_rows"] is None
    model = foretell.train("lm", text, base=export, steps=1)
    assert "keeps no record of its rows" in model.summary["validation"]
    assert model.evaluate([prose(20, 1)])["learned_rows"] is None


def test_a_threshold_of_format_3_has_no_record_of_its_rows():
    model = foretell.load(FIXTURES / "format-3/threshold-fitted")
    rows = [{"text": "red", "label": next(iter(model.predict(["red"])[0]["probabilities"]))}]
    assert model.evaluate(rows)["learned_rows"] is None


@pytest.mark.filterwarnings("ignore:In 3 texts")
def test_fingerprints_of_format_3_are_still_recognised(run):
    """They were hashes of the text's letters alone."""

    def as_in_format_3(letters):
        digest = hashlib.blake2b(letters.encode(), digest_size=8, person=b"classify").digest()
        return int.from_bytes(digest, signed=True)

    own = np.sort([as_in_format_3("theredcat"), as_in_format_3("15mg")])
    save_file({"own": own, "inherited": own[:0]}, run / "learned.safetensors")
    stored = json.loads((run / "foretell.json").read_bytes())
    (run / "foretell.json").write_text(json.dumps(stored | {"format_version": 3}))
    rows = [{"text": text, "label": "red"} for text in ("The red cat!", "1.5 mg", "the red dog")]
    assert foretell.load(run).evaluate(rows)["learned_rows"] == 2
    model = foretell.train("classify", FRESH[:30] + without_colour(9, 1), base=run, steps=1)
    assert model.evaluate(rows)["learned_rows"] == 2


def test_rows_that_were_read_unlabelled_serve_and_keep_the_promise(monkeypatch, command, tmp_path):
    monkeypatch.setattr(probing, "reason_to_drop", lambda *_: None)  # use a random base's guesses
    rows = distinct(colour_texts(2400, 2, longest=9))
    few, inbox, later = rows[:45], rows[45:645], rows[645:]
    unlabelled, run = [row["text"] for row in inbox], tmp_path / "run"
    model = foretell.train("classify", few, unlabelled=unlabelled, out=run, **TUNING)
    learned = model._checkpoint.learned
    assert sum(fingerprint(text, PSEUDO_LABELLED) in learned for text in unlabelled) > 300

    def answers(rows):
        given = model.predict([row["text"] for row in rows], threshold=0)
        right = [its["label"] == row["label"] for its, row in zip(given, rows, strict=True)]
        return np.log([list(its["probabilities"].values()) for its in given]), np.array(right)

    (logits, right), (later_logits, later_right) = answers(inbox), answers(later)
    target = round(later_right.mean() + 0.02, 2)  # so that it takes a threshold
    keys, kept = np.array(list(map(fingerprint, unlabelled))), []
    for seed in range(40):
        sample = np.random.default_rng(seed).choice(600, 300, replace=False)
        with suppress(InputError):
            traffic = Traffic(logits[sample], right[sample], keys[sample], np.ones(300, bool))
            gate = calibrated(traffic, target).gate
            kept.append(later_right[gate.scores(later_logits) >= gate.threshold].mean() >= target)
    assert len(kept) >= 30 and np.mean(kept) >= 0.9

    data = write_jsonl(tmp_path / "labelled.jsonl", inbox)
    for result in (
        model.calibrate(inbox, target=target),
        command("calibrate", run, data, "--target", target, "--json").json,
    ):
        assert (result["examples"], result["data_changes"]) == (600, {})
