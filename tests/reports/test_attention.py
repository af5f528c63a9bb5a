import io
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import torch
from conftest import CONTEXT, FAMILIES, tiny

from foretell import InputError
from foretell.checkpoints.loading import load_backbone
from foretell.files.destinations import check_new_file
from foretell.models.backbone import Backbone
from foretell.reports.attention import SUFFIXES, Attention, attention_in, attention_of
from foretell.reports.labels import END, SEPARATOR, START, visible
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import OneClass
from foretell.tokens.tokenizer import train_characters

TEXT = "the cat sat on\nthe mat"
CHARACTERS = train_characters([TEXT])
NO_FONT_HAS = "\U00016e40"  # Medefaidrin


@pytest.fixture(scope="module")
def attention():
    return attention_of(Backbone(tiny(), CHARACTERS), "the cat")


def uniform(tokens, layers=1, heads=1):
    size = len(tokens)
    return Attention(np.full((layers, heads, size, size), 1 / size, np.float32), tokens)


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_match_transformers(published, family):
    folder, reference = published[family]
    backbone = load_backbone(folder)
    tokenizer = backbone.tokenizer
    weights = attention_of(backbone, TEXT).weights
    ids = torch.tensor([[tokenizer.start, *tokenizer.encode(TEXT)]])
    expected = torch.cat(reference(ids, output_attentions=True).attentions).detach().numpy()
    np.testing.assert_allclose(weights, expected, atol=1e-5, strict=True)
    np.testing.assert_allclose(weights.sum(axis=-1), 1, atol=1e-5)


@pytest.mark.parametrize("causal", [True, False])
def test_only_a_bidirectional_model_looks_ahead_and_dropout_is_off(causal):
    model = tiny(causal=causal)
    model.dropout = model.attention_dropout = 0.5
    first, second = (attention_of(Backbone(model.train(), CHARACTERS), TEXT) for _ in range(2))
    assert first.tokens == [START, *TEXT]
    assert np.triu(first.weights, 1).any() != causal
    np.testing.assert_allclose(first.weights.sum(axis=-1), 1, atol=1e-5)
    np.testing.assert_array_equal(first.weights, second.weights)


def classifier(backbone, **settings):
    return TextModel(backbone, OneClass(["a", "b"]), **settings).checkpoint()


def test_a_classifier_shows_its_prompt_and_cut_in_every_layer(published):
    folder, reference = published["gpt2"]
    backbone = replace(load_backbone(folder), depth=1)
    run = classifier(backbone, prompt=" and then", max_tokens=7)
    with pytest.warns(UserWarning, match="only 4 of 6 tokens"):
        shown = attention_in(run, " the cat sat on a mat ")
    assert shown.tokens == [START, "the", " on", " a", " mat", " and", " then"]
    assert "only 4 of 6" in shown._repr_html_()
    ids = [backbone.tokenizer.start, *backbone.tokenizer.encode("the on a mat and then")]
    expected = torch.cat(reference(torch.tensor([ids]), output_attentions=True).attentions).detach()
    np.testing.assert_allclose(shown.weights, expected.numpy(), atol=1e-5, strict=True)
    with pytest.raises(InputError, match="--pair needs"):
        attention_in(run, "a", "b")


def test_a_pair_is_shown_in_both_orders_with_its_segments(encoders):
    folder, reference = encoders["bert"]
    run = classifier(backbone := load_backbone(folder), paired=True, pair_order="both")
    with pytest.warns(UserWarning, match="averages 2 sequences"):
        shown = attention_in(run, "the cat", "dog")
    first = [START, "the", "cat", SEPARATOR, "dog", END]
    assert shown.tokens == [*first, START, "dog", SEPARATOR, "the", "cat", END]
    ids = map(backbone.tokenizer.backend.token_to_id, "[CLS] dog [SEP] the cat [SEP]".split())
    segments = torch.tensor([[0, 0, 0, 1, 1, 1]])
    found = reference(torch.tensor([[*ids]]), token_type_ids=segments, output_attentions=True)
    expected = torch.cat(found.attentions).detach().numpy()
    np.testing.assert_allclose(shown.weights[..., 6:, 6:], expected, atol=1e-5)
    np.testing.assert_allclose(shown.weights.sum(axis=-1), 1, atol=1e-5)


def test_windows_are_shown_while_they_fit():
    run = classifier(Backbone(tiny(), CHARACTERS), long="windows")
    with pytest.warns(UserWarning, match="averages 100 sequences. The first 32 are"):
        assert attention_in(run, "a" * 3000).tokens == [START, *"a" * 30, END] * 32


def test_byte_level_pieces_show_their_character(bpe):
    tokens = attention_of(Backbone(tiny(vocab_size=len(bpe)), bpe), "the cat日é").tokens
    assert tokens == [START, "the", " cat", "日⋯", "⋯日⋯", "⋯日", "é⋯", "⋯é"]


def test_blanks_and_controls_are_visible():
    assert visible(" a\n\t\r\x00\u202e\xa0$я") == r"␣a↵⇥\r\x00\u202e\xa0$я"
    assert [visible(token) for token in ("\u0301", "⋯\u0301", "")] == ["◌\u0301", "⋯◌\u0301", ""]


@pytest.mark.parametrize(
    ("context", "text", "message"),
    [
        (CONTEXT, "", "empty"),
        (CONTEXT, ["the"], "one string, not for a list"),
        (CONTEXT, "a\udc80", "half a character"),
        (CONTEXT, "a" * 32, "32 tokens, and this model reads at most 31"),
        (4096, "a" * 1024, "1,024 tokens, and attention is shown for at most 1,023"),
        (4096, "a" * 10**7, "10,000,000 characters"),
    ],
    ids=range(6),
)
def test_a_text_is_refused_before_the_model_runs(context, text, message):
    model = tiny(context=context)
    model.forward = None
    with pytest.raises(InputError, match=message):
        attention_of(Backbone(model, CHARACTERS), text)


def test_unknown_characters_are_warned_of_and_noted():
    with pytest.warns(UserWarning, match="2 characters of the text are not in"):
        assert "2 characters" in attention_of(Backbone(tiny(), CHARACTERS), "the 日本").note


def test_a_text_may_fill_the_context():
    assert attention_of(Backbone(tiny(), CHARACTERS), "a" * 31).weights.shape == (
        2,
        4,
        CONTEXT,
        CONTEXT,
    )


@pytest.mark.parametrize(
    ("layer", "head", "shown"),
    [(None, 3, [(0, 3), (1, 3)]), (1, None, [(1, head) for head in range(4)]), (0, 2, [(0, 2)])],
)
def test_a_plot_shows_the_chosen_maps(attention, layer, head, shown):
    *panels, _ = attention.plot(layer, head).axes
    assert labels(panels[0].yaxis) == labels(panels[-1].xaxis) == [START, *"the␣cat"]
    for axes, (layer, head) in zip(panels, shown, strict=True):
        assert axes.get_title() == f"layer {layer}, head {head}"
        np.testing.assert_array_equal(axes.images[0].get_array(), attention.weights[layer, head])


@pytest.mark.filterwarnings("error")  # matplotlib warns of each glyph that it lacks
def test_any_token_is_drawn_as_text_whatever_the_users_style(tmp_path):
    odd = uniform([r"$\frac$", "</script>", "-->", "\x00", "Привет", NO_FONT_HAS, "日", "x" * 99])
    with matplotlib.rc_context({"text.usetex": True, "figure.constrained_layout.use": True}):
        before = matplotlib.rcParams.copy()
        for suffix in "png", "svg", "pdf":
            odd.save(tmp_path / f"odd.{suffix}")
        figure = odd.plot()
        assert dict.items(matplotlib.rcParams) == dict.items(before)
    shown = labels(figure.axes[0].yaxis)
    assert shown[:5] == [r"$\frac$", "</script>", "-->", r"\x00", "Привет"]
    assert shown[5] in (NO_FONT_HAS, r"\U00016e40")
    assert figure._repr_png_()[1:4] == (tmp_path / "odd.png").read_bytes()[1:4] == b"PNG"
    assert (tmp_path / "odd.pdf").read_bytes().startswith(b"%PDF")
    assert ElementTree.parse(tmp_path / "odd.svg").getroot().tag.endswith("svg")


def test_a_long_text_keeps_thin_lines_and_legible_labels():
    weights = np.broadcast_to(np.eye(512, dtype=np.float32), (1, 4, 512, 512))
    axes = Attention(weights, ["a"] * 512).plot().axes[0]
    cells = axes.images[0].get_array()
    assert len(cells) <= round(axes.bbox.height) < 512
    assert (np.diag(cells) == 1).all()
    assert labels(axes.yaxis)[:2] == ["a  0", "a  17"]


def test_npz_holds_the_chosen_weights_without_pickle(attention, tmp_path):
    attention.save(tmp_path / "new" / "folder" / "all.NPZ")
    attention.save(tmp_path / "one.npz", layer=np.int64(1))
    with np.load(tmp_path / "new/folder/all.NPZ") as every, np.load(tmp_path / "one.npz") as one:
        np.testing.assert_array_equal(every["weights"], attention.weights, strict=True)
        np.testing.assert_array_equal(one["weights"], attention.weights[1:], strict=True)
        assert one["tokens"].tolist() == attention.tokens
        assert (one["layers"].tolist(), one["heads"].tolist()) == ([1], [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("name", "choice", "message"),
    [
        ("new/a.jpg", {}, r"must end in \.png or"),
        ("new/a.png", {"layer": 2}, "`layer` .* at most 1, not 2"),
        ("new/a.html", {"head": -1}, "`head` .* at least 0 and at most 3"),
        ("new/a.npz", {"head": 0.5}, "`head` must be a whole number"),
        ("old.png", {}, "already exists"),
        ("old.png/a.npz", {}, "Cannot write .* another path"),
        ("a" * 300 + ".npz", {}, "Cannot write"),
        ("a\0.npz", {}, "Cannot write"),
    ],
    ids=range(8),
)
def test_a_refused_save_changes_nothing(attention, tmp_path, name, choice, message):
    (tmp_path / "old.png").write_bytes(b"mine")
    with pytest.raises(InputError, match=message):
        attention.save(tmp_path / name, **choice)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old.png": b"mine"}


def test_a_full_disk_leaves_no_partial_file(attention, tmp_path, monkeypatch):
    class Full(io.FileIO):
        def write(self, content):
            super().write(content[:10])
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="disk is full"):
        patch.setattr(Path, "open", lambda path, mode: Full(path, mode))
        attention.save(tmp_path / "a.npz")
    assert not list(tmp_path.iterdir())


def test_checking_a_destination_creates_nothing(tmp_path):
    check_new_file(tmp_path / "new" / "a.png", SUFFIXES)
    assert not list(tmp_path.iterdir())
