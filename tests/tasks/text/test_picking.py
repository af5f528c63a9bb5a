"""The rows that fine-tuning reads when time is short."""

import numpy as np
import pytest
import torch
from conftest import colour_texts
from sklearn.naive_bayes import MultinomialNB

import foretell
from foretell.nn.batch import Tree
from foretell.runs.folder import read_description
from foretell.tasks.text import encoder_recipe
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tasks.text.picking import left_out_logits, worth_reading


def examples_of(rows):
    return [EncodedText([Tree(np.array(tokens))], None) for tokens in rows]


def test_the_logits_are_those_of_naive_bayes_fitted_without_the_row():
    random = np.random.default_rng(0)
    rows, labels = random.integers(4, size=(90, 9)).tolist(), np.arange(90) % 3
    ngrams = [{*row, *zip(row, row[1:], strict=False)} for row in rows]
    every = list(set().union(*ngrams))
    table = np.array([[it in own for it in every] for own in ngrams])
    found = left_out_logits(examples_of(rows), torch.tensor(labels))
    for at in range(0, 90, 7):
        peer = MultinomialNB(alpha=0.5).fit(np.delete(table, at, 0), np.delete(labels, at))
        expected = peer.feature_log_prob_ @ table[at] / table[at].sum() ** 0.5
        np.testing.assert_allclose(found[at], expected, rtol=1e-4)


def test_rows_that_no_token_gives_away_are_picked_up_to_the_tokens():
    random, labels = np.random.default_rng(0), np.arange(2000) % 2
    rows = random.integers(10, 20, size=(2000, 8))
    rows[400:, :4] = labels[400:, None]
    picked = worth_reading(examples_of(rows), torch.tensor(labels), tokens=1600, seed=0)
    assert len(picked) == len(set(picked)) == 200
    assert np.mean(np.array(picked) < 400) > 0.8
    assert labels[picked].mean() == pytest.approx(0.5, abs=0.1)


def test_a_short_run_learns_from_the_picked_rows_and_stores_them(
    publish_encoder, tmp_path, monkeypatch
):
    learned, forward, probe = set(), TextModel.forward, encoder_recipe.probe_encoder

    def noting(task, examples):
        learned.update(example.item.text for example in examples)
        return forward(task, examples)

    def slow_probe(*given):
        """As if the time had allowed 100 rows, whatever this machine's speed."""
        found = probe(*given)
        record = encoder_recipe.replace(found.record, rows=100)
        return found._replace(record=record, tokens_per_second=3)

    monkeypatch.setattr(TextModel, "forward", noting)
    monkeypatch.setattr(encoder_recipe, "probe_encoder", slow_probe)
    monkeypatch.setattr(encoder_recipe, "_LONG", 1)
    monkeypatch.setattr(encoder_recipe, "_usual_epochs", lambda *_: 1)
    records, base = colour_texts(600), publish_encoder("bert").folder
    valid = [{"text": "a red red red", "label": "red"}]
    model = foretell.train("classify", records, valid=valid, base=base, time="10m", out=tmp_path)
    picked = read_description(tmp_path)["origin"].decisions.probe.picked
    assert 20 < len(picked) < 300 and model.summary["rows_used"] == max(100, len(picked))
    assert learned - {"red", "green", "blue"} == {records[at]["text"] for at in picked}
