"""A loaded model pickles as a reference to its folder, and never gives another model's answers."""

import copy
import os
import pickle
import shutil

import pytest
from conftest import FIXTURES, colour_texts

import foretell
from foretell.api import copies

NEW = colour_texts(200, seed=11)
LARGE_FILE = {"run": "model.safetensors", "transformers": "model.safetensors", "onnx": "model.onnx"}

pytestmark = pytest.mark.filterwarnings("ignore:(Leaving out|Every text)")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    place = tmp_path_factory.mktemp("stored")
    options = {"base": FIXTURES / "random-bert", "steps": 40, "lr": 5e-3}
    model = foretell.train("classify", colour_texts(90), out=place / "run", **options)
    for kind in "transformers", "onnx":
        model.export(place / kind, format=kind)
    return place


@pytest.fixture(params=LARGE_FILE)
def folder(request, stored, tmp_path):
    return shutil.copytree(stored / request.param, tmp_path / request.param)


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def change_a_weight(folder):
    path = folder / LARGE_FILE[folder.name]
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def calibrate(model, target):
    return foretell.calibrate(model, NEW, target=target, new_rows=True)


def test_the_pickle_is_small_and_a_process_reads_the_folder_once(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    model = foretell.load(folder.name)
    monkeypatch.chdir(folder)
    pickled, expected = pickle.dumps(model), model.predict(NEW)
    assert len(pickled) < 2000
    first = pickle.loads(pickled)
    assert type(first) is foretell.Classifier and first.predict(NEW) == expected
    assert len(pickle.dumps(first)) < 2000
    monkeypatch.undo()
    shutil.rmtree(folder)
    assert pickle.loads(pickled).predict(NEW) == expected


def test_a_missing_folder_is_named_and_a_copy_of_it_will_do(folder, stored):
    model = foretell.load(folder)
    pickled = pickle.dumps(model)
    shutil.rmtree(folder)
    with pytest.raises(foretell.InputError, match="not on this machine. Put a copy") as refusal:
        pickle.loads(pickled)
    assert str(folder) in str(refusal.value)
    shutil.copytree(stored / folder.name, folder, copy_function=shutil.copy)  # with other dates
    (folder / "notes.json").write_text("{}", encoding="utf-8")
    assert pickle.loads(pickled).predict(NEW) == model.predict(NEW)


@pytest.mark.parametrize("changed", ["weights", "settings"])
def test_a_changed_folder_is_refused(folder, changed):
    pickled = pickle.dumps(foretell.load(folder))
    if changed == "weights":
        status = (path := folder / LARGE_FILE[folder.name]).stat()
        change_a_weight(folder)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    else:
        path = folder / ("foretell.json" if folder.name == "run" else "config.json")
        key = "max_position_embeddings" if folder.name == "transformers" else "context"
        text = path.read_text(encoding="utf-8")
        path.write_text(text.replace(f'"{key}": ', f'"{key}": 1'), encoding="utf-8")
    with pytest.raises(foretell.InputError, match="has changed"):
        pickle.loads(pickled)


@pytest.mark.parametrize("happens", [change_a_weight, shutil.rmtree])
def test_a_model_whose_folder_changed_after_loading_is_still_itself(folder, happens):
    model = foretell.load(folder)
    expected = model.predict(NEW)
    happens(folder)
    assert copy.deepcopy(model).predict(NEW) == expected
    if folder.name == "onnx":
        with pytest.raises(foretell.InputError, match="Load it again"):
            pickle.dumps(model)
    else:
        pickled = pickle.dumps(model)
        shutil.rmtree(folder, ignore_errors=True)
        assert pickle.loads(pickled).predict(NEW) == expected


@pytest.mark.parametrize("folder", ["run", "onnx"], indirect=True)
def test_each_pickle_keeps_its_own_threshold(folder):
    model = foretell.load(folder)
    plain, before = pickle.dumps(model), model.predict(NEW)
    calibrate(model, 0.6)
    calibrated, after, files = pickle.dumps(model), model.predict(NEW), files_of(folder)
    assert before != after == foretell.load(folder).predict(NEW)
    for other in pickle.loads(plain), copy.deepcopy(model):
        calibrate(other, 0.7)
        assert files_of(folder) == files and model.predict(NEW) == after
        again = pickle.loads(pickle.dumps(other))
        assert again._task_settings["calibration"]["target"] == 0.7
        assert again.evaluate(NEW).get("seen") == other.evaluate(NEW).get("seen")
    assert pickle.loads(plain).predict(NEW) == before
    assert pickle.loads(calibrated).predict(NEW) == after
    assert pickle.loads(plain).evaluate(NEW).get("seen", {}).get("calibrated", 0) == 0


def test_an_older_run_may_be_calibrated_after_it_was_pickled(tmp_path):
    run = shutil.copytree(FIXTURES / "format-3" / "threshold-fitted", tmp_path / "run")
    model = foretell.load(run)
    pickled = pickle.dumps(model)
    calibrate(run, 0.5)
    assert pickle.loads(pickled).predict(NEW) == model.predict(NEW)


def test_a_deep_copy_and_a_model_from_train_carry_their_weights(tmp_path):
    options = {"base": FIXTURES / "random-bert", "steps": 1, "out": tmp_path / "run"}
    trained = foretell.train("classify", colour_texts(12), **options)
    pickles = [pickle.dumps(trained), pickle.dumps(copy.deepcopy(foretell.load(tmp_path / "run")))]
    shutil.rmtree(tmp_path / "run")
    copies._opened.cache_clear()
    for pickled in pickles:
        assert pickle.loads(pickled).predict(NEW) == trained.predict(NEW)
