"""Class names and unlabelled texts, on an encoder."""

import json
import shutil
import signal

import pytest
import torch
import transformers
from conftest import COLOURS, colour_texts, records_for, write_jsonl
from torch.nn import functional

import foretell
from foretell.data.text.class_list import read_classes
from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.files.tables import Record
from foretell.options import Reading
from foretell.runs.learned import fingerprint
from foretell.tasks.text import probing, unlabelled
from foretell.tasks.text.neighbours import Neighbours
from foretell.tasks.text.probe import TextStates, nearest_mean
from foretell.tasks.text.self_training import SelfTraining, reason_to_drop
from foretell.tasks.text.targets import OneClass

NAMES = list(COLOURS[:3])
UNLABELLED = [row["text"] for row in colour_texts(90, seed=5)]


@pytest.fixture(scope="module")
def base(publish_encoder, tmp_path_factory):
    """A sentence encoder, whose vector is the mean of its top states."""
    folder = tmp_path_factory.mktemp("sentences") / "base"
    shutil.copytree(publish_encoder("bert", num_hidden_layers=3).folder, folder)
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    modules = [
        {"path": index, "type": f"sentence_transformers.models.{kind}"}
        for index, kind in kinds.items()
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return folder


@pytest.fixture
def trusting(monkeypatch):
    """A random encoder's guesses are of no use, and would be dropped."""
    monkeypatch.setattr(probing, "reason_to_drop", lambda *_: None)


def probabilities(model, texts=UNLABELLED[:20]):
    return torch.tensor([list(result["probabilities"].values()) for result in model.predict(texts)])


def labels(model):
    return list(model.predict(["red"])[0]["probabilities"])


def test_names_alone_give_the_cosine_to_each_name(base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    reference = transformers.AutoModel.from_pretrained(base).eval()

    def embedded(texts):
        states = (reference(**tokenizer(text, return_tensors="pt"))[0][0] for text in texts)
        return functional.normalize(torch.stack([state.mean(0) for state in states]))

    expected = [NAMES[index] for index in (embedded(UNLABELLED) @ embedded(NAMES).T).argmax(1)]
    assert len(set(expected)) == 3
    model = foretell.train("classify", classes=NAMES, base=base)
    assert [result["label"] for result in model.predict(UNLABELLED)] == expected
    assert "unknown" in model.summary["validation"] and not model.summary["valid"]
    zero_shot = foretell.load(base).predict(UNLABELLED, task="classify", classes=NAMES)
    assert [result["label"] for result in zero_shot] == expected
    rows = [
        {"text": text, "label": label} for text, label in zip(UNLABELLED, expected, strict=True)
    ]
    assert foretell.load(base).evaluate(rows, task="classify")["accuracy"] == 1


def test_the_command_needs_no_data_file(command, base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "classes.txt").write_text("\n".join(NAMES))
    result = command("train", "classify", "--classes", "classes.txt", "--base", base)
    assert result.status == 0 and "unknown" in result.out
    assert labels(foretell.load("runs/classify")) == NAMES
    assert "--classes" in command("train", "classify").err
    assert "Give the data" in command("train", "lm").err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'label,description\ncard_lost,It is gone\n7,"Late, again"\n'),
        ("a.csv", "Our classes\n\nLabel;Description\ncard_lost;It is gone\n;\n7;Late, again\n"),
        ("a.tsv", "description\tname\r\nIt is gone\tcard_lost\r\nLate, again\t7\r\n"),
        ("a.csv", 'intent,desc\ncard_lost,It is gone\n7,"Late, again"\n'),
        ("a.csv", 'label,name\ncard_lost,It is gone\n7,"Late, again"\n'),
        ("a.json", '{"card_lost": "It is gone",\n"7": "Late, again"}'),
    ],
)
def test_classes_are_read_as_people_save_them(tmp_path, name, content):
    (path := tmp_path / name).write_text(content, newline="")
    examples = unlabelled.as_examples(classes := read_classes(path))
    assert [text.label for text in classes] == ["card_lost", "7"]
    expected = [("card lost", 0), ("It is gone", 0), ("Late, again", 1)]
    assert [(text.text, text.target) for text in examples] == expected


@pytest.mark.parametrize(
    ("data", "classes", "message"),
    [
        ((), ["red"], "two classes"),
        ((), ["red", "Red"], "no other row names"),
        ((), ["red", "7"], "description"),
        (colour_texts(9), NAMES[:2], "does not list"),
    ],
)
def test_classes_that_cannot_be_learned_are_refused(base, data, classes, message):
    with pytest.raises(InputError, match=message):
        foretell.train("classify", data, classes=classes, base=base)


def test_a_class_with_no_rows_is_kept_beside_those_with_some(base):
    rows = [row for row in colour_texts(30) if row["label"] != NAMES[2]]
    assert labels(foretell.train("classify", rows, classes=NAMES, base=base, steps=2)) == NAMES


def test_self_training_mends_a_probe_whose_few_examples_are_off_centre():
    generator, target = torch.Generator().manual_seed(0), OneClass(list("abcd"))
    centres, truth = torch.randn(4, 32, generator=generator), torch.arange(404) % 4
    states = centres[truth] + 1.8 * torch.randn(404, 32, generator=generator)
    rows = TextStates(
        states, [Text((str(index),), "", Record("", {}, {}), index % 4) for index in range(404)]
    )
    given, unlabelled = rows.take([0, 1, 2, 3]), rows.take([*range(4, 404)])
    probe, pseudo_labels = SelfTraining(unlabelled, given, target).fit(given)
    before, after = (
        (head(states).argmax(1) == truth).float().mean()
        for head in (nearest_mean(given, target), probe)
    )
    assert after > before + 0.05 and len(pseudo_labels) == pytest.approx(320, abs=4)


def test_a_label_spreads_along_its_cluster_past_where_another_label_is_nearer():
    along = torch.linspace(0, 1, 40).repeat(2)
    truth = torch.arange(2).repeat_interleave(40)
    states = torch.stack([along, 0.25 * truth, torch.full((80,), 3.0)], dim=1)  # two parallel lines
    ends = states[[0, 79]]  # one label on each, at opposite ends
    assert (torch.cdist(states, ends).argmin(1) == truth).float().mean() < 0.6
    spread = Neighbours(states, 6).spread(ends, torch.eye(2))
    assert torch.equal(spread.argmax(1), truth)
    assert torch.allclose(spread.sum(1), torch.ones(80))


@pytest.mark.parametrize(
    ("mended", "broken", "rows_a_class", "is_kept"),
    [(0, 0, 0, True), (5, 6, 10, False), (6, 5, 10, True), (6, 5, 50, False), (30, 5, 50, True)],
)
def test_guesses_are_kept_only_where_held_out_rows_allow(mended, broken, rows_a_class, is_kept):
    plain = torch.tensor([False] * mended + [True] * broken, dtype=torch.bool)
    assert (reason_to_drop(plain, ~plain, rows_a_class) is None) == is_kept


def test_dropped_text_leaves_the_plain_run(base, monkeypatch):
    monkeypatch.setattr(probing, "reason_to_drop", lambda *_: "It did harm.")
    plain = foretell.train("classify", colour_texts(30), base=base)
    dropped = foretell.train("classify", colour_texts(30), base=base, unlabelled=UNLABELLED)
    assert torch.equal(probabilities(plain), probabilities(dropped))
    assert dropped.summary["unlabelled"] | {"read": 0} == {
        "read": 0,
        "used": 0,
        "reason": "It did harm.",
    }


def test_labels_in_the_unlabelled_file_change_nothing(base, trusting, tmp_path):
    wrong = write_jsonl(
        tmp_path / "pool.jsonl", [{"text": text, "label": "red"} for text in UNLABELLED]
    )
    first, second, plain = (
        foretell.train("classify", colour_texts(30), base=base, unlabelled=texts)
        for texts in (UNLABELLED, wrong, None)
    )
    assert torch.equal(probabilities(first), probabilities(second))
    assert not torch.equal(probabilities(first), probabilities(plain))
    assert first.summary["valid"]["examples"] == plain.summary["valid"]["examples"]


def test_a_guessed_text_flatters_no_figure_and_can_still_be_suggested(base, trusting):
    model = foretell.train("classify", classes=NAMES, base=base, unlabelled=UNLABELLED)
    used, distinct = model.summary["unlabelled"]["used"], model.summary["unlabelled"]["read"]
    assert used > 50 and not model.summary["valid"]
    rows = list({row["text"]: row for row in colour_texts(90, seed=5)}.values())
    assert model.evaluate(rows)["learned_rows"] == used
    assert len(foretell.suggest(model, UNLABELLED, count=distinct)) == distinct


def test_validation_texts_are_never_guessed_at(base, trusting):
    valid = colour_texts(30, seed=5)  # the first of the pool
    model = foretell.train("classify", classes=NAMES, base=base, unlabelled=UNLABELLED, valid=valid)
    assert model.summary["unlabelled"]["read"] == len(
        {*UNLABELLED} - {row["text"] for row in valid}
    )


def test_a_large_pile_is_sampled_whatever_its_order(monkeypatch):
    monkeypatch.setattr(unlabelled, "_MAX_TEXTS", 10)
    first, second = (
        unlabelled.read_unlabelled_texts(texts, Reading(), {}, [], fingerprint)
        for texts in (UNLABELLED, UNLABELLED[::-1])
    )
    assert [text.text for text in first] == [text.text for text in second] and len(first) == 10


def test_an_interrupted_run_goes_on_with_the_same_guesses(base, trusting, before_step, tmp_path):
    options = {"base": base, "unlabelled": UNLABELLED, "classes": NAMES, "steps": 6}
    whole = foretell.train("classify", colour_texts(15), **options)
    before_step(3, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        foretell.train("classify", colour_texts(15), out=tmp_path, **options)
    with pytest.raises(InputError, match="unlabelled text"):
        changed = options | {"unlabelled": UNLABELLED[1:]}
        foretell.train("classify", colour_texts(15), out=tmp_path, resume=True, **changed)
    resumed = foretell.train("classify", colour_texts(15), out=tmp_path, resume=True, **options)
    assert torch.allclose(probabilities(whole), probabilities(resumed), atol=1e-5)


def test_numbers_on_an_encoder_are_refused_with_a_remedy(base, published):
    options = {"unlabelled": UNLABELLED, "steps": 2}
    with pytest.raises(InputError, match="needs one class for one text.*SmolLM2"):
        foretell.train("regress", records_for("regress", 30), base=base, **options)
    decoder = published["llama"].folder
    assert foretell.train("regress", records_for("regress", 30), base=decoder, **options).summary


def test_a_later_run_adds_classes_and_says_which_rows_its_figure_is_of(base, tmp_path):
    rows = colour_texts(45)
    old = [row for row in rows if row["label"] != NAMES[2]]
    foretell.train("classify", old, base=base, out=tmp_path, steps=2)
    later = foretell.train("classify", rows, base=tmp_path, steps=2)
    assert set(labels(later)) == set(NAMES)
    assert not later.summary["valid"] and "unknown" in later.summary["validation"]
    more = foretell.train("classify", rows + colour_texts(6, seed=9), base=tmp_path, steps=2)
    assert more.summary["valid"]["examples"] == 15 + 6
    assert "new to the base run" in more.summary["validation"]
    for classes in None, NAMES:
        with pytest.raises(InputError, match="Add the rows that it was trained on"):
            foretell.train("classify", rows[2::3], classes=classes, base=tmp_path)


def test_a_list_of_classes_loses_no_name_and_gains_no_header(tmp_path):
    def read(name, content):
        (tmp_path / name).write_text(content)
        return [text.text for text in unlabelled.as_examples(read_classes(tmp_path / name))]

    assert read("a.json", '["city", "name"]') == read("a.txt", "city\nname") == ["city", "name"]
    assert (
        read("a.csv", "name\nred\nblue") == read("a.txt", "Classes\nred\nblue") == ["red", "blue"]
    )
    with pytest.raises(InputError, match="a header or a class"):
        read("a.txt", "name\ncity\nphone")
    with pytest.raises(InputError, match=r"header label.* needs none\.$"):
        read("a.csv", "red\nblue")


def test_unlabelled_files_are_read_and_not_their_names(base, tmp_path):
    files = [tmp_path / "a.txt", tmp_path / "b.csv"]
    files[0].write_text("red cat\nblue dog\n")
    files[1].write_text("id,message\n1,green bird\n")
    options = {"classes": NAMES, "base": base, "unlabelled": list(map(str, files)), "steps": 1}
    with pytest.raises(InputError, match=r"the header text\.$"):
        foretell.train("classify", **options)
    files[1].write_text("id,text\n1,green bird\n")
    assert foretell.train("classify", **options).summary["unlabelled"]["read"] == 3


def test_a_report_with_no_figure_says_why_once(base, tmp_path):
    foretell.train("classify", classes=NAMES, base=base, out=tmp_path / "names")
    assert "on the names of its classes." in (tmp_path / "names/report.html").read_text()
    rows = colour_texts(30)
    foretell.train("classify", rows, base=base, steps=1, out=tmp_path / "first")
    more = [*rows, *({"text": f"black {noun}", "label": "black"} for noun in ("cat", "dog", "mat"))]
    foretell.train("classify", more, base=tmp_path / "first", steps=1, out=tmp_path / "next")
    page = (tmp_path / "next/report.html").read_text()
    assert page.count('class="alert"') == 1 and "No rows were kept" not in page


def test_labels_given_apart_from_the_texts_are_shown_where_to_go(base):
    X, y = zip(*(row.values() for row in colour_texts(12)), strict=True)
    with pytest.raises(InputError, match=r"zip\(X, y\).*TextClassifier"):
        foretell.train("classify", X, y)
    rows = [{"text": x, "label": label} for x, label in zip(X, y, strict=True)]
    assert labels(foretell.train("classify", rows, base=base, steps=1)) == sorted(NAMES)
