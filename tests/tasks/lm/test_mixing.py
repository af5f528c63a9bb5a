"""A language model with n-gram counts has one distribution, however it is used or stored."""

import pickle
import re
import shutil
import signal

import numpy as np
import pytest
import torch
from conftest import prose
from lm_eval.api.instance import Instance
from safetensors.torch import load_file, save_file

import foretell
from foretell.errors import Stopped
from foretell.inference import sampling
from foretell.integrations.lm_eval import ForetellLM
from foretell.nn.batch import pack
from foretell.tokens.tree import Tree

TEXT, OTHER = prose(2500), prose(200, seed=1)
SMALL = {"layers": 1, "width": 32, "context": 32, "steps": 8}
PROMPT, REST = "the cat sat", " on the mat"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed") / "run"
    foretell.train("lm", [TEXT], valid=[OTHER], out=folder, **SMALL)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return foretell.load(run)


def backbone_of(model):
    return model._checkpoint.backbone


def tokens_of(model, text):
    tokenizer = backbone_of(model).tokenizer
    return np.append(tokenizer.start, tokenizer.encode(text))


@torch.no_grad()
def mixed_by_hand(model, tokens):
    """Return the log-probabilities [len(tokens), V] after each token."""
    transformer, batch = backbone_of(model).transformer, pack([Tree(np.array(tokens))])
    own = (transformer(batch) @ transformer.output_matrix.T).softmax(dim=1).numpy()
    counts = transformer.counts
    counted = counts.probabilities(counts.contexts_in(batch))
    return np.log((1 - counts.weight) * own + counts.weight * counted)


def log_probs_by_hand(model, text):
    tokens = tokens_of(model, text)
    return mixed_by_hand(model, tokens[:-1])[np.arange(len(text)), tokens[1:]]


def by_token(model, text, **options):
    return [item.log_prob for item in model.score(text, by="token", **options).items]


def stores_counts(folder):
    return any(name.startswith("counts.") for name in load_file(folder / "model.safetensors"))


def test_the_summary_gives_both_perplexities_and_says_what_chose_the_weight(run):
    model = foretell.load(run)
    valid = model.summary["valid"]
    assert 0 < valid["counts_weight"] < 1
    assert valid["perplexity"] < 0.95 * valid["transformer_perplexity"]
    assert "chose the weight" in model.summary["validation"]
    assert model.evaluate([OTHER])["perplexity"] == pytest.approx(valid["perplexity"])
    backbone_of(model).transformer.counts = None
    assert model.evaluate([OTHER])["perplexity"] == pytest.approx(valid["transformer_perplexity"])


@pytest.mark.parametrize("length", [0, 1, 5, 31, 32, 33, 100])
def test_each_distribution_sums_to_one(model, length):
    backbone, context = backbone_of(model), OTHER[:length]
    total = sum(np.exp(model.score(each, context=context).log_prob) for each in set(TEXT))
    # No text gives the end token or the unknown one. They are read from the last window.
    start = max(0, (length - 16) // 16 * 16)
    last = np.exp(mixed_by_hand(model, tokens_of(model, context)[start:])[-1])
    special = last[backbone.tokenizer.end] + last[backbone.tokenizer.unknown]
    assert total + special == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("cut", [1, 9, 32, 70])
def test_no_score_depends_on_a_later_character(model, cut):
    first, second = (by_token(model, OTHER[:cut] + end) for end in (OTHER[cut:90], TEXT[:40]))
    assert first[:cut] == pytest.approx(second[:cut], abs=1e-5)


def test_scoring_evaluating_and_the_harness_use_the_mix(model, run):
    expected = log_probs_by_hand(model, PROMPT + REST)
    whole, rest = expected.sum(), expected[len(PROMPT) :].sum()
    assert by_token(model, PROMPT + REST) == pytest.approx(expected, abs=1e-5)
    assert model.evaluate([PROMPT + REST])["log_prob"] == pytest.approx(whole, abs=1e-4)

    harness = ForetellLM(run, device="cpu")

    def ask(kind, *arguments):
        return getattr(harness, kind)([Instance(kind, {}, each, 0) for each in arguments])

    greedy = model.generate(PROMPT, max_tokens=12, temperature=0).removeprefix(PROMPT)
    assert ask("generate_until", (PROMPT, {"max_gen_toks": 12, "until": []})) == [greedy]
    (found, is_greedy), (_, is_best) = ask("loglikelihood", (PROMPT, REST), (PROMPT, greedy))
    assert (found, is_greedy, is_best) == (pytest.approx(rest, abs=1e-4), False, True)
    assert ask("loglikelihood_rolling", (PROMPT + REST,)) == pytest.approx([whole], abs=1e-4)


def test_trailing_spaces_and_zero_shot_options_use_the_mix(model):
    words = model.score("sat on", context="the cat ", by="word", trailing_space=True).items
    plain = log_probs_by_hand(model, "the cat sat ")[8:].sum()
    assert words[0].log_prob == pytest.approx(plain, abs=0.01)  # the end token has the rest

    (answer,) = model.predict([{"context": PROMPT, "choices": ["on", "in"]}], task="choose")
    first, second = (log_probs_by_hand(model, f"{PROMPT} {word}").sum() for word in ("on", "in"))
    odds = answer["probabilities"][0] / answer["probabilities"][1]
    assert np.log(odds) == pytest.approx(first - second, abs=1e-3)


@pytest.mark.parametrize("samples", [None, 3])
def test_every_token_is_drawn_from_the_mix(model, monkeypatch, samples):
    offered, choose = {}, sampling.choose_token

    def recording(logits, settings, random):
        token = choose(logits, settings, random)
        offered.setdefault(random, []).append((logits.numpy().copy(), token))
        return token

    monkeypatch.setattr(sampling, "choose_token", recording)
    list(model.stream("the", max_tokens=50, seed=0, samples=samples))
    assert len(offered) == (samples or 1)
    for steps in offered.values():
        window = tokens_of(model, "the").tolist()
        for logits, token in steps:
            window = window if len(window) <= 32 else window[-16:]
            expected = mixed_by_hand(model, window)[-1]
            expected[backbone_of(model).tokenizer.unknown] = -np.inf
            np.testing.assert_allclose(logits, expected, atol=1e-4)
            window.append(token)


def test_the_mix_survives_saving_pickling_and_int8(model, run, tmp_path):
    expected = model.summary["valid"]["log_prob"]
    model.save(tmp_path / "copy")
    for copy in foretell.load(tmp_path / "copy"), pickle.loads(pickle.dumps(model)):
        assert copy.score(OTHER).log_prob == pytest.approx(expected)
    quantised = foretell.load(run, device="cpu", precision="int8")
    assert quantised.score(OTHER).log_prob == pytest.approx(expected, rel=0.01)


def test_only_the_report_holds_words_of_the_text(run):
    tokens = tokens_of(foretell.load(run), "quickly")[1:]
    spellings = [b"quickly", *(tokens.astype(f"<i{size}").tobytes() for size in (1, 2, 4, 8))]
    for path in set(run.iterdir()) - {run / "report.html"}:
        assert not any(spelling in path.read_bytes() for spelling in spellings), path


@pytest.mark.parametrize("name", ["counts.keys", "counts.unigrams"])
def test_damaged_counts_are_refused(run, tmp_path, name):
    path = shutil.copytree(run, tmp_path / "run") / "model.safetensors"
    weights = {key: tensor.clone() for key, tensor in load_file(path).items()}
    save_file(weights | {name: weights[name][:-1]}, path)
    with pytest.raises(foretell.InputError, match="model.safetensors"):
        foretell.load(path.parent)


def test_counts_that_gain_nothing_are_left_out(tmp_path):
    """The text repeats a pattern that the validation text reverses."""
    options = SMALL | {"steps": 1, "lr": 1e-6}
    model = foretell.train("lm", ["abcd" * 99], valid=["dcba" * 60], out=tmp_path, **options)
    assert not stores_counts(tmp_path) and "counts_weight" not in model.summary["valid"]
    assert "chose the weight" not in model.summary["validation"]


def test_a_few_held_out_tokens_choose_no_weight(tmp_path):
    foretell.train("lm", [TEXT], valid=[OTHER[:100]], out=tmp_path, **SMALL | {"steps": 1})
    assert not stores_counts(tmp_path)


def test_a_model_that_can_be_exported_has_no_mix(tmp_path, published):
    foretell.train("lm", [TEXT], out=tmp_path / "llama", preset="llama", **SMALL | {"steps": 1})
    foretell.train("lm", [TEXT], out=tmp_path / "tuned", base=published["gpt2"].folder, steps=1)
    assert not stores_counts(tmp_path / "llama") and not stores_counts(tmp_path / "tuned")


def test_a_resumed_run_gets_the_same_mix(model, tmp_path, before_step):
    before_step(3, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Stopped):
        foretell.train("lm", [TEXT], valid=[OTHER], out=tmp_path, **SMALL)
    resumed = foretell.train("lm", [TEXT], valid=[OTHER], out=tmp_path, resume=True, **SMALL)
    assert resumed.summary["valid"] == model.summary["valid"]


def test_counts_of_lines_learn_where_one_starts_and_ends(tmp_path):
    lines = "\n".join(f"<{prose(2, seed)}>".replace("\n", " ") for seed in range(600))
    options = SMALL | {"steps": 1, "lr": 1e-6}  # so that the Transformer knows nothing
    model = foretell.train("lm", [lines], lines=True, out=tmp_path, **options)
    assert re.fullmatch("<[a-z]+ [a-z]+>", model.generate(temperature=0))


def test_a_continued_run_takes_new_counts_if_they_do_better(model, run, tmp_path):
    backwards = foretell.train("lm", [TEXT[::-1]], base=run, out=tmp_path, steps=2)
    text = OTHER[::-1]
    assert backwards.score(text).loss < model.score(text).loss / 2


def test_a_continued_run_keeps_better_counts_even_if_resumed_without_its_base(
    model, run, tmp_path, before_step
):
    base = shutil.copytree(run, tmp_path / "base")
    options = {"data": [prose(30, seed=2)], "valid": [OTHER], "base": base, "steps": 6}
    whole = foretell.train("lm", **options, out=tmp_path / "whole")
    before_step(3, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Stopped):
        foretell.train("lm", **options, out=tmp_path / "stopped")
    shutil.rmtree(base)
    resumed = foretell.train("lm", **options, out=tmp_path / "stopped", resume=True)
    assert resumed.summary["valid"] == whole.summary["valid"]
    keys = (backbone_of(each).transformer.counts.keys for each in (model, resumed))
    assert np.array_equal(*keys)


@pytest.mark.parametrize(
    "task, data",
    [
        ("classify", [{"text": prose(3, seed), "label": "ab"[seed % 2]} for seed in range(30)]),
        ("lm", [{"prompt": prose(1, seed), "completion": "cat"} for seed in range(30)]),
    ],
)
def test_a_run_for_another_task_drops_the_counts_of_its_base(run, tmp_path, task, data):
    foretell.train(task, data, base=run, out=tmp_path, steps=1)
    assert stores_counts(run) and not stores_counts(tmp_path)
