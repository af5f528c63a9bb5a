"""A cascade for several labels keeps its promise only at the threshold that was tested."""

import pytest
from conftest import colour_texts

import foretell
from foretell.analysis import agreement


def test_another_threshold_is_promised_nothing(encoders, monkeypatch):
    def found(students, sample, target):
        return agreement.Found(tuple(students), (0.0,), (1.0, 0.5))

    monkeypatch.setattr(agreement, "quickest", found)
    rows = [{"text": row["text"], "labels": [row["label"], "any"]} for row in colour_texts(30)]
    rows[0]["labels"].pop()
    teacher = foretell.train("classify", rows, base=encoders["modernbert"].folder, steps=1, depth=4)
    unlabelled = [row["text"] for row in colour_texts(400, seed=1)]
    options = {"base": encoders["bert"].folder, "size": "tiny", "steps": 2}
    model = foretell.distill(teacher, unlabelled=unlabelled, agreement=0.5, **options)
    with pytest.warns(match="not tested with threshold=0.9"):
        assert "promised_agreement" not in model.evaluate(rows, threshold=0.9)
    with pytest.warns(match="not promised here"):
        model.predict(unlabelled[:2], threshold=0.9)
    assert model.evaluate(rows)["promised_agreement"] == 0.5
