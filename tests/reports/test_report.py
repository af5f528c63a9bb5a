import html
import math
import re
from dataclasses import replace

import pytest
from conftest import prose, tiny

from foretell import InputError
from foretell.cli.printing import print_predictions, print_result
from foretell.models.backbone import Backbone
from foretell.reports.curves import Axis, charts
from foretell.reports.results import results
from foretell.reports.run import write_report
from foretell.runs.folder import Checkpoint
from foretell.tasks.metrics import class_metrics
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import Number, OneClass
from foretell.tokens.tokenizer import train_characters

MARKUP = "</script><script>window.ran = 1</script><img src=x>\"'&amp;{{ 7 * 7 }}$x$"
SPECIMEN = "<b>the cat</b> " + prose(50)


def checkpoint(task, valid, **changes):
    tokenizer = train_characters([SPECIMEN])
    summary = {
        "examples": 1200,
        "steps": 300,
        "epochs": 2.0,
        "seconds": 12.345,
        "tokens_per_second": 45678.9,
        "best_step": 200,
        "labels": list(valid.get("classes", ())),
        "settings": {"base": "scratch", "lr": 3e-4, "budget": {"steps": 300, "seconds": None}},
        "valid": {"examples": 120, "loss": 0.4321, **valid},
    }
    model = tiny(vocab_size=len(tokenizer), **changes)
    run = Checkpoint(Backbone(model, tokenizer), task)
    if target := {"classify": OneClass(["a", "b"]), "regress": Number(0, 1)}.get(task):
        run = TextModel(run.backbone, target).checkpoint()
    return replace(run, task_settings=run.task_settings | {"cue": MARKUP}, summary=summary)


def make_log(steps, **extra):
    log = []
    for step in range(1, steps + 1):
        where = {"step": step, "epoch": step / 150, "seconds": step / 25, **extra}
        loss = 0.3 + 2 / step**0.5 + 0.05 * math.sin(step**2)
        log.append(where | {"loss": loss, "lr": 3e-4 * min(step / 30, 1.01 - step / steps)})
        if step % 50 == 0 or step == steps:
            scores = {"accuracy": 0.9 - loss / 2, "macro_f1": 0.8 - loss / 2, "pearson": None}
            log.append(where | {"valid": {"loss": loss + 0.1, **scores}})
    return log


def classified(labels):
    """Each class is sometimes taken for the one before it, and later classes more often."""
    scores = {"precision": 0.75, "recall": 2 / 3, "f1": 0.7}
    mistake = {"where": "line 7", "text": MARKUP, "label": labels[0], "predicted": labels[-1]}
    return {
        "accuracy": 0.875,
        "accuracy_interval": [0.8012, 0.9234],
        "classes": {label: scores | {"support": 21 + at} for at, label in enumerate(labels)},
        "confusion": {it: {it: 20, labels[at - 1]: 1 + at} for at, it in enumerate(labels)},
        "mistakes": [mistake | {"confidence": 0.9876}],
    }


@pytest.fixture
def report(tmp_path):
    def write(task="choose", valid=None, log=None, specimen=SPECIMEN, **changes):
        log = make_log(300) if log is None else log
        write_report(tmp_path, checkpoint(task, valid or {}, **changes), log, specimen)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def words(page):
    shown = re.sub(r"<(script|style)\b.*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)
    return " ".join(html.unescape(shown).split())


def test_it_shows_metrics_and_settings(report):
    valid = {"accuracy": 0.5, "accuracy_interval": [0.25, 0.75], "rmse": math.nan, "new": None}
    shown = words(report(valid=valid))
    assert "examples 120 loss 0.4321 accuracy 0.5 95%: 0.25 to 0.75 rmse – new –" in shown
    for setting in "tokens per second 45,679", "lr 0.0003", "budget steps: 300", "layers 2", MARKUP:
        assert setting in shown
    assert "Samples" not in shown


def test_a_language_model_gets_seeded_samples_and_an_old_report_is_replaced(report, tmp_path):
    (tmp_path / "report.html").write_text("old", encoding="utf-8")
    page = report("lm")
    assert len(set(re.findall("<blockquote.*?</blockquote>", page, flags=re.DOTALL))) == 2
    assert report("lm") == page
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_a_classifier_gets_its_matrix_and_mistakes(report):
    shown = words(report("classify", classified(["items", "keys", "bad\x1b\udc80"])))
    assert "items 0.750 0.667 0.700 21" in shown
    assert r"items 20 1 keys 2 20 bad\x1b\udc80 3 20" in shown
    assert f"line 7 {MARKUP} items" in shown


def test_of_very_many_classes_only_the_worst_are_shown(report):
    page = report("tag", classified([f"c{number}" for number in range(10_000)]))
    assert "Most confused pairs label predicted count c9999 c9998 10,000" in words(page)
    assert "The 80 weakest of 10,000" in words(page) and "the 80 most confused" in words(page)
    assert "and 9,970 more" in words(page)
    assert len(page) < 200_000


def test_classes_that_are_mixed_up_stand_together_in_the_matrix():
    labels = [f"c{at}" for at in range(20)]
    wanted = [*range(20), 3, 3, 3, 17, 17, 0]
    matrix = results(class_metrics(labels, wanted, [*range(20), 17, 17, 17, 9, 9, 12]))["matrix"]
    assert matrix.labels[:5] == ["c17", "c3", "c9", "c0", "c12"]
    assert [row[:3] for row in matrix.counts[:3]] == [[1, 0, 2], [3, 1, 0], [0, 0, 1]]
    assert list(map(sum, matrix.counts)) == matrix.supports and sum(matrix.supports) == 26


def test_a_regression_gets_its_mistakes(report):
    mistake = {"where": "row 2", "text": "long " * 10_000, "label": 4.0, "predicted": 1.23456}
    page = report("regress", {"mistakes": [mistake]})
    assert "… 4 1.235" in words(page)
    assert page.count("long ") < 100


@pytest.mark.parametrize(("context", "tokens"), [(64, 33), (8, 8), (2, 2)])
def test_attention_covers_the_start_of_any_specimen(report, context, tokens):
    page = report(specimen="a" * 10**6, context=context)
    assert re.search(r'"tokens": \[(.*?)\]', page)[1].count(",") == tokens - 1


@pytest.mark.parametrize(("specimen", "context"), [("", 32), (" \n", 32), ("a", 1)])
def test_attention_is_left_out_when_there_is_nothing_to_read(report, specimen, context):
    assert "Attention" not in words(report(specimen=specimen, context=context))


@pytest.mark.parametrize("steps", [0, 1])
def test_the_shortest_logs(report, steps):
    assert report(log=make_log(steps)).count("<circle") == 3 * steps


def test_a_language_model_stage_has_its_own_chart():
    stage, loss, scores, rate = charts(make_log(40, stage="lm") + make_log(300), 200)
    assert [len(chart.lines["training"]) for chart in (stage, loss)] == [40, 300]
    assert (stage.kept, loss.kept) == (None, 200)
    assert list(scores.lines) == ["accuracy", "macro f1"]


def test_a_long_log_is_thinned_and_keeps_its_ends():
    log = [{"step": step, "loss": 1 / step} for step in range(1, 20_001)]
    (chart,) = charts([*log, {"step": 20_001, "loss": math.inf}], None)
    points = chart.lines["training"]
    assert len(points) <= 501
    assert (points[0][0], points[-1][0]) == (1, 20_000)


@pytest.mark.parametrize("values", [[0], [3.2], [0, 1e-9], [-0.4, 0.9], [0.9991, 1], [5, 1e12]])
def test_an_axis_covers_its_values(values):
    axis = Axis.covering(values)
    assert 2 <= len(axis.ticks) <= 7
    assert all(0 <= axis.place(value, 0, 100) <= 100 for value in [*values, *axis.ticks])


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "report.html").mkdir()
    with pytest.raises(InputError, match="Cannot write .*Is a directory"):
        write_report(tmp_path, checkpoint("choose", {}), [], "")
    assert (tmp_path / "report.html").is_dir()


def test_several_labels_get_scores_but_no_matrix(tmp_path, capsys):
    valid = classified(["a", "b"]) | {"micro_f1": 0.5}
    valid = {name: it for name, it in valid.items() if name[:3] not in ("acc", "con")}
    run, sentence = checkpoint("classify", valid), "The figures are from 120 held-out rows."
    run.summary |= {"choices": {"base_reason": "it is English"}, "validation": sentence}
    log = [{"step": step, "valid": {"micro_f1": 0.1 * step}} for step in (1, 2)]
    log.append({"step": 1, "stage": "all rows", "loss": 1.0})
    assert [list(chart.lines) for chart in charts(log, None)] == [["micro f1"]]
    write_report(tmp_path, run, log, SPECIMEN)
    shown = words((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert shown.count(sentence) == 1 and shown.index(sentence) < shown.index("Curves")
    assert "Choices base reason it is English" in shown and "Confusion" not in shown
    print_result(run.summary, as_json=False)
    print_predictions(
        [{"labels": it, "probabilities": {}} for it in (["a", "b"], [])], as_json=False
    )
    printed = capsys.readouterr().out
    assert printed.endswith(f"\n{sentence}\na, b\n\n") and printed.count(sentence) == 1


def test_a_taggers_mistakes_are_marked_and_stay_text(report):
    spans = [{"start": 0, "end": 9, "label": "<i>"}]
    mistake = {"where": "line 7", "text": MARKUP, "spans": spans, "predicted_spans": []}
    types = {"<i>": {"precision": 0.0, "recall": 0.0, "f1": 0.0, "support": 1}}
    page = report("tag", {"entity_types": types, "mistakes": [mistake]})
    assert '<mark class="wrong">&lt;/script&gt;<small>&lt;i&gt;</small></mark>&lt;script' in page
    assert "Weakest first label precision recall F1 support <i> 0.000 0.000 0.000 1" in words(page)
