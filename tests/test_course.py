"""The assignment's interface, on made-up lines and text."""

import inspect
import itertools
import json
import math
import random
import re
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, prose, randomised

COURSE = ROOT / "course"
sys.path.insert(0, str(COURSE))

import letter_counting  # noqa: E402
import lm  # noqa: E402
import transformer  # noqa: E402
import transformer_lm  # noqa: E402
import utils  # noqa: E402

LINE = "i like movies a lot "
TEXT = utils.as_text8(prose(400))  # it has no j, v, x or z
VOCABULARY = utils.alphabet_index()
INDEXER = inspect.getsource(utils.Indexer)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """A second thread only waits, on models this small."""
    monkeypatch.chdir(tmp_path)


def random_lines(count, length=20, letters="abcdefg "):
    draw = random.Random(0)
    return ["".join(draw.choices(letters, k=length)) for _ in range(count)]


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read_json(name):
    return json.loads(Path(name).read_bytes())


def test_the_indexer():
    index = utils.Indexer()
    assert [index.add_and_get_index(each) for each in "xyx"] == [0, 1, 0]
    assert index.add_and_get_index("z", add=False) == index.index_of("z") == -1
    assert (len(index), index.contains("y"), index.contains("z")) == (2, True, False)
    assert (index.get_object(1), index.get_object(-1)) == ("y", None)
    assert [VOCABULARY.index_of(each) for each in "az "] == [0, 25, 26]


@pytest.mark.parametrize(
    "task, labels", [("BEFORE", "00010010002102021102"), ("BEFOREAFTER", "22120120102102021102")]
)
def test_the_labels_of_the_assignments_example(task, labels):
    (example,) = letter_counting.make_examples([LINE], task)
    assert example.output_tensor.tolist() == list(map(int, labels))
    assert example.output.dtype == float
    assert example.input_tensor.dtype == example.output_tensor.dtype == torch.long
    assert example.input_indexed[:3].tolist() == [8, 26, 11]


def test_a_layer_is_scaled_attention_and_an_mlp_each_with_a_residual():
    torch.manual_seed(0)
    layer, vectors = transformer.TransformerLayer(12, 5), torch.randn(20, 12)
    projections = layer.query(vectors), layer.key(vectors), layer.value(vectors)
    attended = vectors + torch.nn.functional.scaled_dot_product_attention(*projections)
    torch.testing.assert_close(layer(vectors)[0], attended + layer.mlp(attended))


def test_a_line_gets_the_same_answer_alone_and_in_a_batch():
    torch.manual_seed(0)
    model, lines = transformer.Transformer(27, 20, 16, 8, 3, 2), torch.randint(27, (4, 20))
    (log_probs, maps), (batched, batched_maps) = model(lines[1]), model(lines)
    assert log_probs.shape == (20, 3) and [each.shape for each in maps] == [(20, 20)] * 2
    torch.testing.assert_close([log_probs, *maps], [each[1] for each in (batched, *batched_maps)])
    torch.testing.assert_close(log_probs.exp().sum(dim=1), torch.ones(20))
    torch.testing.assert_close(maps[1].sum(dim=1), torch.ones(20))


@pytest.mark.parametrize("no_positions", [False, True])
def test_only_positions_tell_the_copies_of_a_letter_apart(no_positions):
    examples = letter_counting.make_examples([LINE], "BEFORE")
    model = transformer.train_classifier(
        Namespace(steps=1, no_positions=no_positions), examples, []
    )
    log_probs, _ = model(examples[0].input_tensor)
    assert torch.allclose(log_probs[0], log_probs[3], atol=1e-5) == no_positions


def test_training_follows_the_labels_and_not_the_tasks_name():
    lines = random_lines(2200, length=6, letters="abc ")
    later = [[min(2, line[at + 1 :].count(line[at])) for at in range(6)] for line in lines]
    examples = [
        transformer.LetterCountingExample(line, np.array(labels, dtype=float), VOCABULARY)
        for line, labels in zip(lines, later, strict=True)
    ]
    model = transformer.train_classifier(Namespace(task="BEFORE", steps=300), examples[200:], [])
    assert transformer.decode(model, examples[:200]) > 0.99


def test_decode_counts_characters_and_notices_rows_that_do_not_sum_to_one(capsys):
    always_zero = torch.tensor([0.0, -9, -9]).expand(20, 3)
    model = Namespace(forward=lambda indices: (always_zero, [torch.eye(20) * 1.02]))
    examples = letter_counting.make_examples([LINE], "BEFORE")
    transformer.decode(model, examples, do_attention_normalization_test=True)
    assert re.fullmatch("Failed .*\nAccuracy: 11 / 20 = 0.550000\n", capsys.readouterr().out)


def test_the_letter_command_prints_plots_and_writes_its_accuracies(capsys):
    lines = random_lines(130)
    train, dev = write("train", "\n".join(lines[10:])), write("dev", "\n".join(lines[:2]))
    letter_counting.main(["--train", train, "--dev", dev, "--layers", "2", "--steps", "5"])
    out = capsys.readouterr().out
    counts = re.findall(r"Accuracy: (\d+) / (\d+) = ", out)
    assert [total for _, total in counts] == ["40", "2000", "40"]
    assert read_json("classifier-output.json") == {
        "train_accuracy": int(counts[1][0]) / 2000,
        "dev_accuracy": int(counts[2][0]) / 40,
    }
    assert f"INPUT 1: {lines[1]}\n" in out and out.count("Passed") == 2
    plots = sorted(path.name for path in Path("plots").iterdir())
    assert plots == ["0_attns0.png", "0_attns1.png", "1_attns0.png", "1_attns1.png"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("between, end", [("\n", ""), ("\r\n", "\r\n\r\n")])
def test_files_are_read_as_editors_save_them(encoding, between, end):
    lines = [LINE, LINE[::-1], " " * 20]
    path = Path(write("lines", (between.join(lines) + end).encode(encoding)))
    assert utils.read_lines(path, 20) == lines


@pytest.mark.parametrize(
    "content, message",
    [
        (f"{LINE}\n\n{LINE.strip()}\n", "bad, line 3: 19 characters, not 20"),
        (f"{LINE}\n{LINE.title()}\n", "bad, line 2, column 1: found 'I'"),
        (b"caf\xe9", "bad, line 1, column 4"),
        ("\r\n", "bad is empty"),
        (None, "Cannot read bad"),
    ],
)
def test_a_bad_file_is_named_with_its_line(content, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        letter_counting.main(["--train", write("bad", content) if content else "bad"])
    assert message in capsys.readouterr().err


def test_the_built_in_text_stands_in_only_for_absent_files(capsys):
    assert utils.as_text8("In 1984,\n  Orwell's") == "in one nine eight four orwell s"
    lines = letter_counting.load_lines(None, letter_counting.DEV, slice(-1000, None))
    assert len(lines) == 1000 and all(re.fullmatch("[a-z ]{20}", line) for line in lines)
    assert "lettercounting-dev.txt is absent" in capsys.readouterr().err

    Path("data").mkdir()
    write("data/text8-dev.txt", " a cat \r\n")
    lm.main([])
    out, err = capsys.readouterr()
    assert "text8-100k.txt is absent" in err and "text8-dev.txt" not in err
    results = json.loads(out.removeprefix("=====Results=====\n"))
    assert results == read_json("output.json")
    assert results == {
        "sane": True,
        "normalizes": True,
        "range": True,
        "log_prob": pytest.approx(-7 * math.log(27)),
        "avg_log_prob": pytest.approx(-math.log(27)),
        "perplexity": pytest.approx(27),
    }


def test_the_checks_catch_a_model_that_cheats():
    cheat = transformer_lm.UniformLanguageModel(27)
    cheat.get_log_prob_sequence = lambda next_chars, context: -1.0 * len(next_chars)
    results = lm.evaluate(cheat, TEXT)
    assert not (results["sane"] or results["normalizes"] or results["range"])


@pytest.fixture(scope="module")
def neural():
    network = randomised(transformer_lm.CausalTransformer(27))
    return transformer_lm.NeuralLanguageModel(network.train(), VOCABULARY)


def test_the_mask_is_pytorchs_causal_attention():
    torch.manual_seed(0)
    layer, vectors = transformer.TransformerLayer(12, 5), torch.randn(9, 12)
    projections = layer.query(vectors), layer.key(vectors), layer.value(vectors)
    attention = torch.nn.functional.scaled_dot_product_attention(*projections, is_causal=True)
    found, _ = layer(vectors, transformer_lm.causal_mask(9))
    torch.testing.assert_close(found, vectors + attention + layer.mlp(vectors + attention))


def test_a_prediction_depends_on_no_later_character(neural):
    chunks = torch.tensor([[26, 2, 0, 19, 26, 18], [26, 2, 0, 1, 8, 13]])
    (first, second), maps = neural.network(chunks)
    torch.testing.assert_close(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3])
    assert not any(attention.triu(1).any() for attention in maps)


def test_a_chunk_follows_the_start_token_and_its_targets_are_one_ahead():
    inputs, targets = transformer_lm.random_chunks(torch.arange(20), start_index=26)
    assert (inputs[:, 0] == 26).all() and torch.equal(inputs[:, 1:], targets[:, :-1])
    assert (targets.diff() == 1).all() and (targets.min(), targets.max()) == (0, 19)


@pytest.mark.parametrize("context", ["", " ", "  ", "a", TEXT[:15], TEXT[:16], TEXT * 20], ids=len)
def test_both_methods_agree_and_normalise_after_any_context(neural, context):
    for sequence in "", " a", "the lazy vixen jumps on the mat":
        assert lm.is_sane(neural, sequence, context)
        assert type(neural.get_log_prob_sequence(sequence, context)) is float
    log_probs = neural.get_next_char_log_probs(context)
    assert log_probs.shape == (27,) and np.isfinite(log_probs).all()
    assert np.exp(log_probs).sum() == pytest.approx(1)


def test_a_sequence_is_scored_as_training_reads_it_and_in_any_number_of_batches(neural):
    log_probs, _ = neural.network(transformer_lm.index_text(" the cat", VOCABULARY))
    expected = log_probs[range(4, 8), transformer_lm.index_text("cats", VOCABULARY)].sum().item()
    assert neural.get_log_prob_sequence("cats", "the ") == pytest.approx(expected, abs=1e-4)
    parts = (neural.get_log_prob_sequence(TEXT[at : at + 200], TEXT[:at]) for at in (0, 200, 400))
    assert neural.get_log_prob_sequence(TEXT[:600], "") == pytest.approx(sum(parts))
    with pytest.raises(ValueError, match="'C' is not in the vocabulary"):
        neural.get_log_prob_sequence("Cat", "")


def test_the_neural_command_learns(monkeypatch):
    monkeypatch.setattr(transformer_lm, "BATCH_SIZE", 16)
    train, dev = write("train", TEXT), write("dev", utils.as_text8(prose(50, seed=1)))
    lm.main(["--model", "NEURAL", "--train_path", train, "--dev_path", dev, "--steps", "100"])
    results = read_json("output.json")
    assert results["sane"] and results["normalizes"] and results["perplexity"] < 4


def test_training_stops_when_its_time_is_up_even_on_a_text_shorter_than_a_chunk(monkeypatch):
    clock = itertools.count(0, 25)
    monkeypatch.setattr(transformer_lm, "time", Namespace(perf_counter=lambda: next(clock)))
    transformer_lm.train_lm(lm.parse_arguments(["--time", "1.5m"]), "a cat", "", VOCABULARY)
    assert next(clock) == 125  # it was read at the start, before three steps, and at 100 seconds


def test_our_two_files_need_only_pytorch_numpy_and_the_courses_own_utils():
    for name in "transformer.py", "transformer_lm.py":
        shutil.copy(COURSE / name, name)
    write("utils.py", "from collections.abc import Hashable\nfrom typing import Any\n" + INDEXER)
    driver = """
import sys
sys.modules["foretell"] = sys.modules["matplotlib"] = None  # so that importing either fails
import transformer, transformer_lm
transformer.STEPS = transformer_lm.STEPS = 2
from transformer import *
from transformer_lm import *
from utils import *

index = Indexer()
for character in "abcdefghijklmnopqrstuvwxyz ":
    index.add_and_get_index(character)
examples = [LetterCountingExample("i like movies a lot ", np.zeros(20), index)]
decode(train_classifier(None, examples, examples), examples)
print(np.exp(train_lm(None, "a cat sat", "", index).get_next_char_log_probs("")).sum().round(4))
"""
    done = subprocess.run([sys.executable, write("driver.py", driver)], capture_output=True)
    assert re.fullmatch(rb"Accuracy: \d+ / 20 = \S+\s+1.0\s+", done.stdout), done.stderr


def test_no_file_of_the_course_imports_foretell():
    sources = [path.read_text(encoding="utf-8") for path in COURSE.glob("*.py")]
    assert sources and not re.search(r"(import|from) foretell", "".join(sources))
