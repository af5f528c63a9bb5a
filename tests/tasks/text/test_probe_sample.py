"""On far more text than a probe needs, it reads a sample, and fine-tuning reads the rest."""

import pytest
from conftest import WORDS, colour_texts

import foretell
from foretell.runs.description import read_description
from foretell.tasks.text import probing

RARE = [{"text": f"{word} black black", "label": "black"} for word in WORDS[:2]]


@pytest.mark.parametrize(("epochs", "is_sampled"), [(1, True), (2, False)])
def test_only_one_epoch_leaves_rows_to_fine_tuning(
    encoders, tmp_path, monkeypatch, epochs, is_sampled
):
    monkeypatch.setattr(probing, "_ENOUGH_TO_PROBE", 300)
    seen, fitting = set(), probing.fitting

    def noting(train, *others, **keywords):
        seen.update(text.label for text in train.texts)
        return fitting(train, *others, **keywords)

    monkeypatch.setattr(probing, "fitting", noting)
    options = {"base": encoders["bert"].folder, "epochs": epochs, "out": tmp_path}
    rows, valid = colour_texts(300) + RARE, colour_texts(30, seed=1)
    summary = foretell.train("classify", rows, valid=valid, **options).summary
    probed = read_description(tmp_path)["origin"].decisions.probe.rows
    assert 20 <= probed < 100 if is_sampled else probed is None
    assert summary["rows_used"] == 302 and "black" in seen


@pytest.mark.parametrize("options", [{"freeze": 2}, {"classes": ["red", "green", "blue", "black"]}])
def test_the_probe_reads_every_row_where_no_layer_trains(encoders, tmp_path, monkeypatch, options):
    monkeypatch.setattr(probing, "_ENOUGH_TO_PROBE", 300)
    options = options | {"base": encoders["bert"].folder, "epochs": 1, "out": tmp_path}
    foretell.train("classify", colour_texts(300), valid=colour_texts(30, seed=1), **options)
    assert read_description(tmp_path)["origin"].decisions.probe.rows is None
