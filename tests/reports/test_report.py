import html
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from conftest import prose, tiny

from foretell import InputError
from foretell.checkpoints.folder import Checkpoint
from foretell.metrics.scores import abstention_metrics, class_metrics, detection_metrics
from foretell.models.backbone import Backbone
from foretell.reports.curves import Axis, charts
from foretell.reports.results import results, write_evaluation
from foretell.reports.run import write_report
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import Number, OneClass
from foretell.tokens.tokenizer import train_characters

MARKUP = "</script><script>window.ran = 1</script><img src=x>\"'&amp;{{ 7 * 7 }}$x$"
SPECIMEN = "<b>the cat</b> " + prose(50)
NO_LABELS = {"examples": 0, "valid": {}, "valid_of": {"weights": "saved", "rows": "none"}}
PILES = [
    ({"read": 4000, "used": 3200, "reason": None}, "learned from 3,200 of 4,000 unlabelled texts"),
    ({"read": 4000, "used": 0, "reason": "It harmed."}, "texts (4,000) were not used. It harmed."),
]


def checkpoint(task, valid, **changes):
    tokenizer = train_characters([SPECIMEN])
    summary = {
        "examples": 1200,
        "steps": 300,
        "epochs": 2.0,
        "seconds": 12.345,
        "tokens_per_second": 45678.9,
        "best_step": 200,
        "valid_of": {"weights": "saved", "rows": "held_out"},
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
        "classes": {label: scores | {"support": 21 + index} for index, label in enumerate(labels)},
        "confusion": {
            label: {label: 20, labels[index - 1]: 1 + index} for index, label in enumerate(labels)
        },
        "mistakes": [mistake | {"confidence": 0.9876}],
    }


@pytest.fixture
def report(tmp_path):
    def write(task="choose", valid=None, log=None, sample_text=SPECIMEN, summary=(), **changes):
        run = checkpoint(task, valid or {}, **changes)
        run.summary.update(summary)
        write_report(tmp_path, run, make_log(300) if log is None else log, sample_text)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def words(page):
    shown = re.sub(r"<(script|style)\b.*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)
    shown = re.sub(r"\s+([.,)])|(?<=\()\s+", r"\1", shown)
    return " ".join(html.unescape(shown).split())


def test_it_shows_metrics_and_settings(report):
    valid = {"accuracy": 0.5, "accuracy_interval": [0.25, 0.75], "rmse": math.nan, "new": None}
    shown = words(report(valid=valid))
    assert "examples 120 loss 0.4321 accuracy 50.0% 95%: 25.0% to 75.0% rmse – new –" in shown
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
    assert "items 75.0% 66.7% 70.0% 21" in shown
    assert r"items 20 1 keys 2 20 bad\x1b\udc80 3 20" in shown
    assert f"line 7 {MARKUP} items" in shown


def test_of_very_many_classes_only_the_worst_are_shown(report):
    page = report("tag", classified([f"c{number}" for number in range(10_000)]))
    assert "Most confused pairs label predicted count c9999 c9998 10,000" in words(page)
    assert "The 80 weakest of 10,000" in words(page) and "the 80 most confused" in words(page)
    assert "and 9,970 more" in words(page)
    assert len(page) < 200_000


def test_classes_that_are_mixed_up_stand_together_in_the_matrix():
    labels = [f"c{index}" for index in range(20)]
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
def test_attention_covers_the_start_of_any_sample_text(report, context, tokens):
    page = report(sample_text="a" * 10**6, context=context)
    assert re.search(r'"tokens": \[(.*?)\]', page)[1].count(",") == tokens - 1


@pytest.mark.parametrize(("sample_text", "context"), [("", 32), (" \n", 32), ("a", 1)])
def test_attention_is_left_out_when_there_is_nothing_to_read(report, sample_text, context):
    assert "Attention" not in words(report(sample_text=sample_text, context=context))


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


def test_several_labels_get_scores_but_no_matrix(tmp_path):
    valid = classified(["a", "b"]) | {"micro_f1": 0.5}
    valid = {name: value for name, value in valid.items() if name[:3] not in ("acc", "con")}
    run, sentence = checkpoint("classify", valid), "The figures are from 120 held-out rows."
    run.summary |= {"choices": {"base_reason": "it is English"}, "validation": sentence}
    log = [{"step": step, "valid": {"micro_f1": 0.1 * step}} for step in (1, 2)]
    log.append({"step": 1, "stage": "all rows", "loss": 1.0})
    assert [list(chart.lines) for chart in charts(log, None)] == [["micro f1"]]
    write_report(tmp_path, run, log, SPECIMEN)
    shown = words((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert shown.count(sentence) == 1 and shown.index(sentence) < shown.index("Curves")
    assert "Choices base reason it is English" in shown and "Confusion" not in shown


def test_a_taggers_mistakes_are_marked_and_stay_text(report):
    spans = [{"start": 0, "end": 9, "label": "<i>"}]
    mistake = {"where": "line 7", "text": MARKUP, "spans": spans, "predicted_spans": []}
    types = {"<i>": {"precision": 0.0, "recall": 0.0, "f1": 0.0, "support": 1}}
    page = report("tag", {"entity_types": types, "mistakes": [mistake]})
    assert '<mark class="wrong">&lt;/script&gt;<small>&lt;i&gt;</small></mark>&lt;script' in page
    assert "Weakest first label precision recall F1 support <i> 0.0% 0.0% 0.0% 1" in words(page)


def answers(*groups):
    """Each group is a confidence, and how many answers given at it are right and wrong."""
    confidence = np.array([label for label, right, wrong in groups for _ in range(right + wrong)])
    hits = [index < right for _, right, wrong in groups for index in range(right + wrong)]
    wanted = [index % 2 for index in range(len(hits))]
    predicted = [label if hit else 1 - label for label, hit in zip(wanted, hits, strict=True)]
    metrics = class_metrics(["no", "yes"], wanted, predicted)
    return {"examples": len(hits)} | metrics | abstention_metrics(confidence, np.array(hits))


@pytest.fixture
def evaluation(tmp_path):
    def write(metrics):
        (path := tmp_path / "page.html").unlink(missing_ok=True)
        write_evaluation(path, metrics, title="A classifier", data="a.csv", model="runs/mine")
        return words(path.read_text(encoding="utf-8"))

    return write


def test_a_report_opens_with_sentences(report):
    summary = {"data_changes": {"rows_left_out": 3}, "rows_used": 202}
    shown = words(report("classify", answers((0.85, 80, 20)), summary=summary))
    opening = shown[: shown.index("examples 100")]
    for sentence in (
        "from scratch on 202 of 1,200 rows",
        "quotes training data, so share it with care",
        "The model gets 80.0% of its answers right on 100 rows",
        "expect 71.1% to 86.7%",  # as statsmodels' proportion_confint(80, 100, method="wilson")
        "commonest label would get 50.0%.",
        "take no for yes (10 times)",
        "rows left out (3)",
    ):
        assert sentence in opening
    assert "linear probe A simple model" in shown and "cross-validation The rows" in shown
    assert "20 of 100 rows are wrong. The mistakes are not listed here. foretell eval" in shown


@pytest.mark.parametrize(
    ("groups", "advice"),
    [
        ([(0.85, 9, 1), (0.55, 0, 5)], "no threshold that can be relied on"),
        ([(0.85, 30, 0), (0.55, 0, 5)], "no threshold that can be relied on"),  # 100%, from 88.6%
        (
            [(0.85, 40, 0), (0.55, 0, 10)],
            "90% of its answers right, use --threshold 0.6. It then gives 80.0% of the answers",
        ),
        ([(0.85, 99, 0), (0.55, 0, 3)], "no threshold is needed. To have at least 95% of its"),
        ([(0.85, 99, 0)], "95% of its answers right, no threshold is needed"),
    ],
)
def test_a_threshold_is_judged_by_its_intervals_lower_end(evaluation, groups, advice):
    assert advice in evaluation(answers(*groups))


def test_a_threshold_for_entities_is_judged_by_their_precision(evaluation):
    confidence, right = np.array([0.85] * 40 + [0.35] * 10), np.arange(50) < 40
    types = {"PER": {"precision": 0.8, "recall": 0.5, "f1": 0.62, "support": 80}}
    metrics = {"examples": 70, "entity_f1": 0.62, "entity_types": types}
    shown = evaluation(metrics | detection_metrics(confidence, right, 80))
    assert "use --threshold 0.4. It then finds 50.0% of the true entities; 100.0%" in shown
    assert "(91.2% to 100.0%)" in shown


def test_a_model_that_may_be_no_better_than_the_baseline_says_so(evaluation):
    assert "50.0%, and these rows cannot show" in evaluation(answers((0.85, 6, 4)))
    assert "50.0%, which is at least as good" in evaluation(answers((0.85, 4, 6)))


@pytest.mark.parametrize(
    ("weights", "whose"),
    [
        ("probe", "of the model before fine-tuning"),
        ("earlier", "of the model before its last pass"),
    ],
)
def test_figures_of_other_weights_say_so_and_advise_no_threshold(report, weights, whose):
    valid = answers((0.85, 100, 0), (0.55, 0, 10))
    saved = words(report("classify", valid))
    assert "use --threshold 0.6" in saved and whose not in saved
    shown = words(report("classify", valid, summary={"valid_of": {"weights": weights}}))
    assert re.search(rf"accuracy 90.9% 95%: \S+ to \S+ {whose}", shown)
    assert f"Thresholds {whose}" in shown and "The model gets" not in shown
    assert "use --threshold" not in shown and "To get one, run foretell eval" in shown


@pytest.mark.parametrize(("pile", "said"), PILES)
def test_a_run_with_no_labelled_rows_says_so(report, pile, said):
    shown = words(report("classify", summary=NO_LABELS | {"unlabelled": pile}))
    assert "its accuracy is unknown. Label a few rows" in shown and said in shown


def test_only_a_classifier_of_one_class_is_sent_to_calibrate(report):
    valid, advice = answers((0.85, 99, 0)), "foretell calibrate RUN DATA --target 0.95"
    assert advice in words(report("classify", valid | classified("ab") | {"temperature": 1.0}))
    assert advice not in words(report("tag", valid | classified("ab")))


def test_a_run_with_no_figures_says_so(report):
    assert "its quality is unknown" in words(report("classify", summary={"valid": {}}))


def test_an_evaluation_leads_with_the_rows_that_were_not_learned(evaluation):
    metrics = answers((0.85, 200, 0), (0.55, 0, 20))
    unseen = {"examples": 40, "accuracy": 0.5, "accuracy_interval": [0.35, 0.65]}
    shown = evaluation(metrics | {"learned_rows": 180, "unseen": unseen})
    assert "runs/mine on a.csv" in shown and "learned from 180 of these 220 rows" in shown
    assert "gets 50.0% of its answers right on 40 other rows" in shown
    assert "use --threshold" not in shown
    assert "use --threshold" in evaluation(metrics | {"learned_rows": 1, "unseen": unseen})
    shown = evaluation(metrics | {"learned_rows": 220, "unseen": {"examples": 0}})
    assert "No other row is left" in shown and "The model gets" not in shown


def test_any_interval_stands_beside_its_figure(evaluation):
    measured = {"examples": 9, "mae": 0.5, "mae_interval": [0.25, 0.75]}
    measured |= {"pearson": None, "pearson_interval": None}
    shown = evaluation(measured | {"group_by": "team", "groups": {"a": measured}})
    assert "mae 0.5 95%: 0.25 to 0.75 pearson – By team" in shown
    assert "group examples mae pearson a 9 0.500 (0.250 to 0.750) –" in shown


def test_only_a_perfect_score_is_100_percent(evaluation):
    assert "gets 99.9% of" in evaluation({"examples": 10_000, "accuracy": 0.9999})


def listed_under(metrics):
    page = results(metrics)
    return {
        topic: [mistake["where"] for mistake, about in page["mistakes"] if number in about]
        for topic, (number, _) in page["topics"].items()
    }


def test_a_mistake_of_several_labels_counts_under_those_that_are_wrong():
    metrics = classified(["a", "b", "c"]) | {"confusion": {"a": {"b": 1}}}
    mistakes = [
        {"where": 1, "label": "a, c", "predicted": "b, c", "missed": ["a"], "extra": ["b"]},
        {"where": 2, "label": "a", "predicted": "none", "missed": ["a"], "extra": []},
    ]
    found = listed_under(metrics | {"mistakes": mistakes})
    assert found == {("a",): [1, 2], ("b",): [1], ("a", "b"): [1]}


def test_entities_are_confused_by_type():
    def mistake(where, true, found):
        spans = ([{"start": 0, "end": end, "label": label}] for end, label in (true, found))
        sides = dict(zip(["spans", "predicted_spans"], spans, strict=True))
        return {"where": where, "text": "Ann Lee"} | sides

    tags = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    metrics = class_metrics(tags, [1, 2, 1, 2], [3, 4, 1, 0])
    metrics["entity_types"] = classified(["PER", "LOC"])["classes"]
    metrics["mistakes"] = [mistake(1, (7, "PER"), (7, "LOC")), mistake(2, (7, "PER"), (3, "PER"))]
    assert results(metrics)["matrix"][:2] == (["PER", "LOC", "O"], [[1, 2, 1], [0] * 3, [0] * 3])
    wanted = {("PER",): [1, 2], ("LOC",): [1], ("PER", "LOC"): [1], ("PER", "O"): [2]}
    assert listed_under(metrics) == wanted
