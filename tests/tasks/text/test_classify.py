"""Classify and regress."""

import csv
import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import FAMILIES, PLAN, colour_texts, prose, randomised, records_for, write_jsonl
from scipy import stats
from sklearn import metrics as reference

import foretell
from foretell.checkpoints.loading import load_backbone
from foretell.metrics.scores import class_metrics, correlations
from foretell.nn.kernels import store_by_columns
from foretell.options import Reading
from foretell.tasks.temperature import fit_temperature
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import OneClass
from foretell.tokens.ragged import Ragged
from foretell.tokens.template import Template
from foretell.training.loop import accumulate_gradients, set_up
from foretell.training.optimisers import Optimiser

LABELS = ["blue", "green", "red"]
SCRATCH = {"base": "scratch", "layers": 1, "width": 32}


def classifier(folder, **settings):
    backbone = load_backbone(folder)
    settings = {"prompt": " it"} | settings
    task = TextModel(backbone, OneClass(LABELS), **settings)
    randomised(task.head)
    return task


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    foretell.train("classify", colour_texts(300), out=folder, epochs=12, **SCRATCH)
    return folder


def test_a_classifier_learns_and_its_folder_gives_the_same_model(run):
    model = foretell.load(run)
    assert model.summary["labels"] == LABELS
    assert model.evaluate(colour_texts(60, seed=1))["accuracy"] > 0.95
    (prediction,) = model.predict(["the green cat sat"])
    assert prediction["label"] == "green"
    assert sum(prediction["probabilities"].values()) == pytest.approx(1)
    assert model.evaluate(colour_texts(9))["temperature"] == model.summary["valid"]["temperature"]


def test_a_head_reads_weights_stored_by_columns_alike(run, monkeypatch):
    by_rows = foretell.load(run, device="cpu").evaluate(colour_texts(9))
    monkeypatch.setattr("foretell.nn.kernels._LARGE_MATRIX", 0)
    model = foretell.load(run, device="cpu")
    store_by_columns(model._checkpoint.backbone.transformer)
    by_columns = model.evaluate(colour_texts(9))
    assert by_columns["loss"] == pytest.approx(by_rows["loss"], abs=1e-5)


def test_regression_learns_in_the_labels_own_units(tmp_path):
    foretell.train("regress", records_for("regress", 300), out=tmp_path, epochs=12, **SCRATCH)
    model = foretell.load(tmp_path)
    assert model.evaluate(records_for("regress", 60, seed=1))["pearson"] > 0.95
    assert model.predict(["a blue bird flew", ""]) == [
        {"value": pytest.approx(1100, abs=20)},
        {"value": None},
    ]


def test_a_similarity_is_the_same_in_both_orders_and_an_entailment_is_not(published, tmp_path):
    pairs = [
        {"text": prose(3, index), "text_pair": prose(2, -index), "label": index % 2}
        for index in range(20)
    ]
    for task, symmetric in ("regress", True), ("classify", False):
        base = published["llama"].folder
        model = foretell.train(task, pairs, out=tmp_path / task, base=base, steps=2, prompt=" it")
        one, other = model.predict([("the cat", "a dog ran"), ("a dog ran", "the cat")])
        one, other = (
            result.get("value") or result["probabilities"]["0"] for result in (one, other)
        )
        assert (one == pytest.approx(other, abs=1e-6)) == symmetric
    assert model.predict([("a", "b")], prompt=" it") == model.predict([("a", "b")])
    with pytest.raises(foretell.InputError, match="`prompt` was fixed"):
        model.predict([("a", "b")], prompt=" so")
    with pytest.raises(foretell.InputError, match="has one text"):
        model.predict(["alone"])


def fitted(parts, max_tokens, long):
    texts = [Ragged.of([ids]) for ids in parts]
    return Template([90], [91], [92]).fit(texts, np.zeros(1, int), max_tokens, long).trees()


@pytest.mark.parametrize(
    ("long", "kept"),
    [
        ("head", [range(8)]),
        ("tail", [range(12, 20)]),
        ("head-tail", [[0, 1, *range(14, 20)]]),
        ("windows", [range(7), range(7, 14), range(14, 20)]),
    ],
)
def test_what_is_read_of_a_long_text(long, kept):
    trees = fitted([np.arange(20)], 10, long)
    assert [tree.trunk.tolist() for tree in trees] == [[90, *ids, 92] for ids in kept]


def test_pairs_fit_and_windows_read_every_token():
    random = np.random.default_rng(0)
    for _ in range(300):
        first, second, most = random.integers([0, 0, 5], [40, 40, 30])
        parts = [np.arange(first), np.arange(first, first + second)]
        trees = fitted(parts, most, "windows")
        assert max(tree.size for tree in trees) <= most
        assert {*np.concatenate([tree.trunk for tree in trees])} == {
            *range(first + second),
            90,
            91,
            92,
        }
        (cut,) = fitted(parts, most, "head-tail")
        assert cut.size == min(most, first + second + 3)


def test_a_text_of_many_windows_scores_their_mean_alone_or_in_a_batch(published):
    task = classifier(published["llama"].folder, long="windows")
    long, short = task.encode(task.codec.read([prose(900), "a cat"], Reading()))
    assert long.size > 1024
    windows = task.infer([long._replace(trees=[tree]) for tree in long.trees])
    expected = [torch.stack(windows).mean(dim=0), *task.infer([short])]
    torch.testing.assert_close(task.infer([long, short]), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_zero_shot_scores_are_the_models_logits_less_those_of_the_bare_cue(published, bpe, family):
    folder, model = published[family]
    words = [int(bpe.encode(f" {word}").item()) for word in LABELS]

    def state(text):
        return model.base_model(torch.tensor([[0, *bpe.encode(text)]]))[0][0, -1].detach()

    bare, full = state(" it"), state("the cat sat it")
    expected = model.lm_head(full - bare * (full @ bare) / (bare @ bare))[words].softmax(0)
    options = {"task": "classify", "label_words": ",".join(LABELS), "prompt": " it"}
    (prediction,) = foretell.load(folder).predict(["the cat sat"], **options)
    assert list(prediction["probabilities"].values()) == pytest.approx(expected.tolist(), abs=1e-4)


def test_zero_shot_takes_its_classes_from_the_data_or_asks_for_words(published):
    model = foretell.load(published["gpt2"].folder)
    assert list(model.evaluate(colour_texts(9), task="classify")["confusion"]) == LABELS
    with pytest.raises(foretell.InputError, match="`label_words`"):
        model.predict(["a cat"], task="classify")
    with pytest.raises(foretell.InputError, match="'cold', which is not a label"):
        model.evaluate(colour_texts(9), task="classify", label_words="cold,warm")


def test_training_starts_from_the_zero_shot_answers(published, tmp_path):
    base, records = published["llama"].folder, colour_texts(30)
    model = foretell.train("classify", records, out=tmp_path, base=base, steps=1, lr=1e-9)
    answers = (
        model.predict(records),
        foretell.load(base).predict(records, task="classify", label_words=",".join(LABELS)),
    )
    trained, untrained = ([result["label"] for result in each] for each in answers)
    assert trained == untrained
    assert len(set(trained)) > 1


@pytest.mark.parametrize("dropout", [0, 0.2])
def test_recomputed_activations_give_the_same_gradients_and_keep_fewer_tensors(published, dropout):
    gradients, kept = [], []
    for tokens in 1000, 4:
        task = classifier(published["gpt2"].folder).train()
        plan = replace(PLAN, dropout=dropout, micro_batch_tokens=tokens)
        set_up(task, plan)
        examples = task.encode_labelled([{"text": prose(12), "label": "red"}], Reading())
        kept.append(0)

        def count(tensor):
            kept[-1] += tensor.numel()
            return tensor

        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            accumulate_gradients(task, examples, plan)
        gradients.append([weight.grad for weight in task.parameters()])
    torch.testing.assert_close(*gradients)
    assert kept[1] < kept[0] / 10


def test_metrics_agree_with_scikit_learn_and_scipy():
    random = np.random.default_rng(0)
    for _ in range(10):
        wanted, predicted = random.integers(4, size=40), random.integers(1, 5, size=40)
        ours = class_metrics(list("abcdef"), wanted.tolist(), predicted.tolist())
        theirs = reference.precision_recall_fscore_support(wanted, predicted, zero_division=0)
        np.testing.assert_allclose(
            [[*scores.values()] for scores in ours["classes"].values()], np.c_[theirs]
        )
        assert ours["macro_f1"] == pytest.approx(theirs[2][theirs[3] > 0].mean())
        assert ours["accuracy"] == reference.accuracy_score(wanted, predicted)
        assert ours["majority_baseline"] == np.bincount(wanted).max() / 40
        matrix = [[ours["confusion"].get(a, {}).get(b, 0) for b in "abcde"] for a in "abcde"]
        assert matrix == reference.confusion_matrix(wanted, predicted).tolist()
        found = correlations(wanted * 1.0, predicted * 1.0)
        assert {name: found[name] for name in ("pearson", "spearman")} == {
            "pearson": pytest.approx(stats.pearsonr(wanted, predicted)[0]),
            "spearman": pytest.approx(stats.spearmanr(wanted, predicted)[0]),
        }


def test_the_temperature_undoes_overconfidence_but_never_claims_certainty():
    torch.manual_seed(0)
    logits = torch.randn(5000, 3)
    targets = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(3 * logits, targets) == pytest.approx(3, rel=0.1)
    right = 20 * torch.eye(2).repeat(5, 1)
    assert (right / fit_temperature(right, right.argmax(1))).softmax(1).max() < 0.96


def test_mistakes_come_most_confident_first(run):
    records = colour_texts(30, seed=2)
    for record in records[:6:3]:
        record["label"] = "blue"
    mistakes = foretell.load(run).evaluate(records)["mistakes"]
    assert {mistake["where"] for mistake in mistakes[:2]} == {"Record 1", "Record 4"}
    assert mistakes[0]["confidence"] >= mistakes[1]["confidence"]


def test_balanced_weights_lift_the_rare_class(tmp_path):
    records = [
        {"text": "the same", "label": "rare" if index < 20 else "usual"} for index in range(100)
    ]
    losses = {}
    for weights in None, "balanced":
        out = tmp_path / str(weights)
        options = {"class_weights": weights, "steps": 30, "batch_size": 100, **SCRATCH}
        foretell.train(
            "classify", records, out=out, valid=[{"text": "a", "label": "rare"}], **options
        )
        log = [json.loads(line) for line in (out / "metrics.jsonl").read_bytes().splitlines()]
        losses[weights] = [entry["loss"] for entry in log if "loss" in entry][-1]
    # With nothing to go by, the best loss is the entropy of the classes as they are weighted.
    entropies = {None: stats.entropy([1, 4]), "balanced": stats.entropy([1, 1])}
    assert losses == pytest.approx(entropies, abs=0.01)


def test_the_run_warns_and_counts(command, published, tmp_path):
    records = [*colour_texts(12), {"text": prose(60), "label": "black"}]
    data = write_jsonl(tmp_path / "a.jsonl", records)
    train = "train", "classify", data, "--base", published["gpt2"].folder, "--steps", 1
    notices = command(*train, "--out", tmp_path / "a").err
    assert "a class with only one example: 'black'" in notices
    assert "1 of 10 texts pass 32 tokens, so they are shortened" in notices
    result = command("eval", tmp_path / "a", data)
    assert all(word in result.out for word in ("macro f1", "majority", "recall", "true \\ pred"))


def test_twelve_numeric_labels_keep_their_names_and_a_new_one_is_named(tmp_path):
    records = [
        {"text": "abcdefghijkl"[index % 12], "label": index % 12 + 1} for index in range(120)
    ]
    foretell.train("classify", records, out=tmp_path, steps=120, lr=0.02, **SCRATCH)
    model = foretell.load(tmp_path)
    names = [str(number) for number in range(1, 13)]
    assert (
        model.summary["labels"]
        == names
        == [result["label"] for result in model.predict(records[:12])]
    )
    with pytest.raises(foretell.InputError, match="Record 1 has the label '13'.*never saw"):
        model.evaluate([{"text": "a", "label": 13}])


def test_bad_validation_labels_are_found_before_the_model_loads(tmp_path):
    valid = [{"text": "a", "label": "pink"}]
    with pytest.raises(foretell.InputError, match="'pink'"):
        foretell.train("classify", colour_texts(9), valid=valid, out=tmp_path, base="no/model")


def test_ulmfit_trains_a_language_model_first_then_unfreezes_from_the_top(publish, tmp_path):
    base = publish("llama", num_hidden_layers=3).folder
    (tmp_path / "more.txt").write_text(prose(300), encoding="utf-8")
    options = {"base": base, "recipe": "ulmfit", "unlabelled": tmp_path / "more.txt", "epochs": 2}
    model = foretell.train("classify", colour_texts(40), out=tmp_path / "a", **options)
    log = [json.loads(line) for line in (tmp_path / "a/metrics.jsonl").read_bytes().splitlines()]
    assert [entry.get("stage") for entry in log if "valid" in entry] == ["lm", None, None]
    settings = model.summary["settings"]
    assert (settings["unfreeze"], settings["floor"], settings["warmup"]) == (True, 1 / 32, 0.1)

    plan = replace(PLAN, unfreeze=True)
    assert [round(3 * plan.frozen_fraction(index / 8)) for index in range(6)] == [3, 2, 1, 0, 0, 0]
    foretell.train(
        "classify", colour_texts(40), out=tmp_path / "b", base=base, unfreeze=True, steps=1
    )
    before, after = (load_backbone(folder).transformer.blocks for folder in (base, tmp_path / "b"))
    torch.testing.assert_close(before.state_dict(), after.state_dict(), atol=0, rtol=0)


def test_each_block_learns_at_a_share_of_the_rate_above(published):
    task = classifier(published["llama"].folder)
    before = {name: weight.clone() for name, weight in task.named_parameters()}
    optimiser = Optimiser(task, replace(PLAN, layer_decay=0.5, weight_decay=0))
    for weight in task.parameters():
        weight.grad = torch.ones_like(weight)
    optimiser.step(1, 1.0)
    moved = {
        name: (before[name] - weight).mean().item() for name, weight in task.named_parameters()
    }
    names = "embedding", "blocks.0.mlp_norm.weight", "blocks.1.mlp_norm.weight", "final_norm.weight"
    rates = [moved[f"transformer.{name}"] for name in names]
    assert rates == pytest.approx([0.0025, 0.005, 0.01, 0.01], rel=1e-3)


def test_predict_keeps_the_users_rows_and_columns(command, run, tmp_path):
    rows = "id;Text;note\n007;the red cat;=1+1\n008;;é\n009;a blue dog;\n"
    (tmp_path / "new.csv").write_text(rows, encoding="utf-16")
    assert command("predict", run, tmp_path / "new.csv", "--out", tmp_path / "out.csv").status == 0
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        header, *written = csv.reader(file)
    assert header == "id Text note predicted_label confidence p_blue p_green p_red".split()
    assert [row[:4] for row in written] == [
        ["007", "the red cat", "'=1+1", "red"],
        ["008", "", "é", ""],
        ["009", "a blue dog", "", "blue"],
    ]
    printed = command("predict", run, "--text", "the red cat", "a blue dog", "--json").json
    assert [prediction["label"] for prediction in printed] == ["red", "blue"]
    taken = command("predict", run, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert taken.status == 2
    assert "already exists" in taken.err


def test_results_stay_on_stdout_while_a_bar_is_shown(command, run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # rich then takes stderr for a terminal
    monkeypatch.setenv("TERM", "xterm")
    result = command("predict", run, "--text", "red", "blue", "--json")
    assert "Predicting" in result.err
    assert len(result.json) == 2


def test_an_option_of_another_task_is_refused(command, run, tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", colour_texts(9))
    assert "applies only to choose" in command("eval", run, data, "--context-column", "title").err


def test_an_empty_cell_of_a_one_column_table_keeps_its_place(run, tmp_path):
    (tmp_path / "a.csv").write_text('text\nred cat\n""\nblue dog\n', encoding="utf-8")
    predictions = foretell.load(run).predict(tmp_path / "a.csv")
    assert [result["label"] is None for result in predictions] == [False, True, False]


def test_predict_holds_only_a_few_rows_at_a_time(run, tmp_path):
    model, peaks = foretell.load(run), []
    for count in 1100, 4400:
        data = write_jsonl(tmp_path / "a.jsonl", [{"text": "red", "pad": "x" * 5000}] * count)
        tracemalloc.start()
        assert sum(1 for _ in model.predict_each(data, out=tmp_path / f"{count}.csv")) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
