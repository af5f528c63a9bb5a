import csv
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CONTEXT, FAMILIES, PLAN, colour_questions, prose, randomised
from scipy.stats import binomtest
from torch.nn import functional

import foretell
from foretell.checkpoints.folder import Checkpoint
from foretell.checkpoints.loading import load_backbone
from foretell.data.choose.records import read_questions
from foretell.metrics.intervals import wilson_interval
from foretell.nn.batch import pack
from foretell.options import Reading
from foretell.tasks.choose.model import MultipleChoice
from foretell.tokens.tree import Tree
from foretell.training.loop import accumulate_gradients

close = torch.testing.assert_close
every_readout = pytest.mark.parametrize("readout", ["likelihood", "pooled", "gpt1"])


def chooser(published, readout, family="llama"):
    backbone = load_backbone(published[family].folder)
    task = MultipleChoice(backbone, readout=readout)
    randomised(task.head)
    task.backbone.with_lm_loss = True
    return task.eval()


def encoded(task, records):
    return task.encode(read_questions(records, Reading(label_base=0), labels=True))


def gradients_of(task):
    gradients = [weight.grad for weight in task.parameters()]
    task.zero_grad()
    return gradients


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("readout", ["pooled", "gpt1"])
def test_shared_context_equals_repeated_context_in_scores_and_gradients(published, family, readout):
    task = chooser(published, readout, family)
    examples = encoded(task, colour_questions(5))
    choice_losses, lm_losses = [], []
    for ((tree,), question), shared in zip(examples, task.infer(examples), strict=True):
        scores, trunk = [], tree.trunk
        for branch in tree.branches:
            tokens = np.append(trunk, branch)
            hidden = task.transformer(pack([Tree(tokens)]))
            states = functional.layer_norm(hidden[len(trunk) :], hidden.shape[1:])
            pooled = torch.cat([states.mean(0), states[-1]])
            scores.append(task.head(hidden[-1] if readout == "gpt1" else pooled))
            logits = hidden[:-1] @ task.transformer.output_matrix.T
            lm_losses.append(functional.cross_entropy(logits, torch.tensor(tokens[1:])))
        close(shared.float(), torch.cat(scores), atol=1e-4, rtol=0)
        choice_losses.append(
            functional.cross_entropy(torch.cat(scores), torch.tensor(question.label))
        )
    expected = {"loss": torch.stack(choice_losses).mean(), "lm_loss": torch.stack(lm_losses).mean()}
    (expected["loss"] + 0.5 * expected["lm_loss"]).backward()
    repeated = gradients_of(task)

    losses = accumulate_gradients(task, examples, replace(PLAN, lm_weight=0.5))
    assert losses == pytest.approx({name: loss.item() for name, loss in expected.items()}, abs=1e-4)
    close(gradients_of(task), repeated, atol=1e-5, rtol=1e-3)


@every_readout
def test_reordering_options_permutes_the_scores(published, readout):
    task = chooser(published, readout)
    for seed, record in enumerate(colour_questions(6)):
        order = random.Random(seed).sample(range(len(record["choices"])), len(record["choices"]))
        moved = record | {"choices": [record["choices"][index] for index in order]}
        (before,), (after,) = (task.infer(encoded(task, [each])) for each in (record, moved))
        close(after, before[order], atol=1e-4, rtol=0)


@every_readout
def test_a_question_scores_the_same_alone_and_in_any_batch(published, readout):
    task = chooser(published, readout)
    examples = encoded(task, colour_questions(150))
    alone = [task.infer([example])[0] for example in examples]
    close(task.infer(examples), alone, atol=1e-4, rtol=0)
    close(task.infer(examples[::-7]), alone[::-7], atol=1e-4, rtol=0)


def test_one_batch_of_eight_equals_four_and_four(published):
    task = chooser(published, "gpt1")
    contexts = [" ".join(["the"] * words) for words in (20, 3, 19, 9, 18, 1, 17, 5)]
    records = [
        row | {"context": text} for row, text in zip(colour_questions(8), contexts, strict=True)
    ]
    examples, calls = encoded(task, records), []
    task.register_forward_pre_hook(lambda _, arguments: calls.append(len(arguments[0])))
    results = []
    for tokens in 10_000, 4 * max(example.size for example in examples):
        plan = replace(PLAN, lm_weight=0.5, micro_batch_tokens=tokens)
        results.append((accumulate_gradients(task, examples, plan), gradients_of(task)))
    assert calls == [8, 4, 4]
    close(*results, atol=1e-5, rtol=1e-3)


def test_options_share_the_heads_dropout_mask(published):
    task, inputs = chooser(published, "gpt1").train(), []
    task.transformer.dropout = 0.5
    task.head.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0] == 0))
    task(encoded(task, [{"context": "a", "choices": ["cat", "dog"], "label": 0}] * 2))
    first, same, other, _ = inputs[0]
    assert first.any() and torch.equal(first, same) and not torch.equal(first, other)


@pytest.mark.parametrize("family", FAMILIES)
def test_adding_special_tokens_leaves_greedy_text_unchanged(published, family):
    backbone = load_backbone(published[family].folder)
    model = foretell.LanguageModel(Checkpoint(backbone))
    size = backbone.transformer.config.vocab_size
    before = model.generate("the cat", max_tokens=25, temperature=0)
    MultipleChoice(backbone, readout="gpt1")
    assert backbone.transformer.config.vocab_size == size + 3
    assert model.generate("the cat", max_tokens=25, temperature=0) == before


@torch.no_grad()
def test_zero_shot_matches_transformers(published, bpe):
    folder, reference = published["gpt2"]
    records = [
        row | {"choices": [*row["choices"], "it sat on a mat"], "label": len(row["choices"])}
        for row in colour_questions(30)
    ]
    right, right_normalised, probabilities = 0, 0, []
    for record in records:
        start, log_probs = 1 + len(bpe.encode(record["context"])), []
        for choice in record["choices"]:
            ids = torch.tensor([0, *bpe.encode(f"{record['context']} {choice}")])
            logits = reference(ids[None]).logits[0, start - 1 : -1]
            log_probs.append(-functional.cross_entropy(logits, ids[start:], reduction="none"))
        sums = torch.stack([each.sum() for each in log_probs])
        probabilities.append(pytest.approx(sums.softmax(0).tolist(), abs=1e-4))
        right += int(sums.argmax()) == record["label"]
        right_normalised += np.argmax([each.mean() for each in log_probs]) == record["label"]
    model = foretell.load(folder)
    metrics = model.evaluate(records, task="choose", label_base=0)
    assert right != right_normalised
    assert (metrics["accuracy"], metrics["accuracy_normalised"]) == (
        right / 30,
        right_normalised / 30,
    )
    assert [
        result["probabilities"] for result in model.predict(records, task="choose")
    ] == probabilities


def test_a_long_context_is_cut_once_from_its_start(published, bpe, capsys):
    task, context = chooser(published, "pooled"), prose(80)
    with foretell.progress.shown():
        record = {"context": context, "choices": ["a", "the cat sat"], "label": 0}
        (((tree,), *_), _) = encoded(task, [record, *colour_questions(1)])
    assert tree.trunk.tolist() == [0, *bpe.encode(context)[-(CONTEXT - 4) :]]
    assert "1 of 2 contexts lose their start" in capsys.readouterr().err
    with pytest.raises(foretell.InputError, match="Record 1 has an option"):
        encoded(task, [record | {"choices": ["a", context]}])


@pytest.mark.parametrize(("right", "total"), [(0, 5), (5, 5), (1675, 1871)])
def test_the_interval_is_wilsons(right, total):
    expected = binomtest(right, total).proportion_ci(method="wilson")
    assert wilson_interval(right, total) == pytest.approx(list(expected), abs=1e-6)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"lr": 3e-3}),
        ("gpt1", {"recipe": "gpt1", "lr": 5e-3, "batch_size": 8, "epochs": 8}),
        ("scratch", {"epochs": 3}),
    ],
)
def test_it_learns_and_its_folder_predicts_the_same(published, tmp_path, family, options):
    base = published[family].folder if family in published else family
    test = colour_questions(40, seed=1)
    model = foretell.train("choose", colour_questions(200), out=tmp_path, base=base, **options)
    assert (model.summary["examples"], model.summary["valid"]["examples"]) == (200, 20)
    assert model.evaluate(test)["accuracy"] > 0.9
    assert foretell.load(tmp_path).predict(test) == model.predict(test)
    log = (tmp_path / "metrics.jsonl").read_text(encoding="utf-8")
    assert ('"lm_loss"' in log) == ("recipe" in options)


@pytest.mark.parametrize(
    ("options", "trained"),
    [({}, range(4, 8)), ({"freeze": 1, "depth": 3}, [1, 2]), ({"lm_weight": 0.1}, range(6, 12))],
)
def test_only_blocks_between_freeze_and_depth_change(publish, tmp_path, options, trained):
    base = publish("llama", num_hidden_layers=12).folder
    foretell.train("choose", colour_questions(20), out=tmp_path, base=base, steps=3, **options)
    after = load_backbone(tmp_path).transformer.state_dict()
    before = load_backbone(base).transformer.state_dict()
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert {int(name.split(".")[1]) for name in changed if "blocks" in name} == set(trained)
    assert "embedding" not in changed


def test_predictions_keep_the_users_rows_and_remembered_columns(published, tmp_path):
    records = [
        {"id": f"00{index}", "story": row["context"], "ends": row["choices"], "gold": row["label"]}
        for index, row in enumerate(colour_questions(9))
    ]
    columns = {"context_column": "story", "choice_column": "ends", "label_column": "gold"}
    base = Path(published["gpt2"].folder)
    foretell.train("choose", records, out=tmp_path / "run", base=base, steps=2, **columns)
    model = foretell.load(tmp_path / "run")
    predictions = model.predict(records, out=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:6] == [*records[0], "predicted_label", "predicted_choice"]
    assert [row["id"] for row in rows] == [record["id"] for record in records]
    assert [int(row["predicted_label"]) for row in rows] == [
        result["label"] for result in predictions
    ]
    from_file, in_memory = model.evaluate(tmp_path / "out.csv"), model.evaluate(records)
    for mistake in from_file["mistakes"] + in_memory["mistakes"]:
        del mistake["where"]
    assert from_file == in_memory
