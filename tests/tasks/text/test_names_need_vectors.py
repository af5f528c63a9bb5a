"""A class with only a name needs the vectors that a sentence encoder was trained to give."""

import json
import shutil

import pytest
from conftest import COLOURS, FIXTURES, colour_texts

import foretell


@pytest.mark.parametrize(
    ("modules", "cause"),
    [([], "not trained to compare sentences"), (["Pooling", "Dense"], "a Dense module")],
)
def test_training_refuses_what_zero_shot_refuses(tmp_path, modules, cause):
    base = shutil.copytree(FIXTURES / "random-bert", tmp_path / "base")
    listed = [{"type": f"models.{kind}", "path": kind} for kind in modules]
    listed.insert(0, {"type": "models.Transformer", "path": ""})
    (base / "modules.json").write_text(json.dumps(listed), encoding="utf-8")
    for rows in [], colour_texts(9):  # none is black
        with pytest.raises(foretell.InputError, match=cause):
            foretell.train("classify", rows, classes=COLOURS, base=base)
    model = foretell.train("classify", colour_texts(9), classes=COLOURS[:3], base=base, steps=1)
    assert sorted(model.labels) == sorted(COLOURS[:3])
