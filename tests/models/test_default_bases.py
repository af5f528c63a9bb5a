"""Each default base, as a tiny model with a tokenizer of its real kind."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from conftest import colour_texts, encoder_tokenizer, write_jsonl

import foretell
from foretell.checkpoints.loading import load_backbone
from foretell.tasks import bases
from foretell.tokens.chat import ChatTemplate
from foretell.tokens.tokenizer import Tokenizer, keep_special_tokens_as_text

KINDS = {  # the family of the model, that of its tokenizer, and the tokenizer's kind
    "sentence-transformers/all-mpnet-base-v2": ("mpnet", "mpnet", "WordPiece"),
    "cross-encoder/nli-deberta-v3-base": ("deberta-v2", "deberta-v2", "Unigram"),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "bert",
        "xlm-roberta",
        "Unigram",
    ),
    "FacebookAI/xlm-roberta-base": ("xlm-roberta", "xlm-roberta", "Unigram"),
    "FacebookAI/roberta-base": ("roberta", "roberta", "BPE"),
}
# A byte-level tokenizer has no unknown token.
with_unknown_token = pytest.mark.parametrize(
    "base", [name for name, (*_, kind) in KINDS.items() if kind != "BPE"], indirect=True
)
SANTALI = "ᱥᱟᱱᱛᱟᱲᱤ ᱯᱟᱹᱨᱥᱤ ᱚᱞ ᱪᱤᱠᱤ ᱡᱚᱦᱟᱨ ᱫᱟᱜ".split()
SPELT = ["a [SEP] red [CLS][PAD]", "<s>blue</s> <pad><mask> cat", "[UNK] <unk> green"]


@pytest.fixture(scope="module", params=KINDS)
def base(request, publish_encoder):
    family, tokenizer_of, kind = KINDS[request.param]
    folder = publish_encoder(family, tokenizer_of=tokenizer_of).folder
    assert type(load_backbone(folder).tokenizer.backend.model).__name__ == kind
    return folder


def probabilities(model, texts):
    return np.array([list(row["probabilities"].values()) for row in model.predict(texts)])


def test_every_default_base_is_here():
    defaults = {
        name for name in vars(bases).values() if isinstance(name, str) and name.count("/") == 1
    }
    assert defaults == {*KINDS, bases.DECODER}  # the decoder's kind is the `bpe` fixture's


@with_unknown_token
@pytest.mark.parametrize("task", ["classify", "tag"])
def test_a_script_that_the_base_does_not_know_is_refused(command, base, tmp_path, task):
    pairs = [(first, second) for first in SANTALI for second in SANTALI]
    rows = [{"text": " ".join(pair), "label": "ab"[n % 2]} for n, pair in enumerate(pairs)]
    if task == "tag":
        rows = [{"tokens": pair, "labels": ["B-name", "O"]} for pair in pairs]
    with pytest.raises(foretell.InputError, match="none of the words"):
        foretell.train(task, rows, base=base)
    data = write_jsonl(tmp_path / "a.jsonl", rows)
    result = command("train", task, data, "--base", base, "--out", tmp_path / "run")
    assert result.status == 2 and "--base scratch" in result.err


def test_a_special_token_in_a_text_stays_text(base):
    tokenizer = load_backbone(base).tokenizer
    special = set(tokenizer.backend.get_added_tokens_decoder())
    if type(tokenizer.backend.model).__name__ == "WordPiece":  # the tiny one has no brackets
        special.remove(tokenizer.unknown)
    for ids in tokenizer.encode_many([*SPELT, "［SEP］ ＜s＞"]):  # NFKC makes these ASCII
        assert special.isdisjoint(ids.tolist())


@pytest.mark.parametrize("family", ["deberta-v2", "xlm-roberta"])
def test_only_those_spellings_are_tokenised_anew(encoders, family):
    ours, published = load_backbone(encoders[family].folder).tokenizer, encoder_tokenizer(family)
    for text in "[SEPT] <st> (red) a[0] </ s>", "the  cat sat. ":
        assert ours.encode(text).tolist() == published.encode(text, add_special_tokens=False).ids
    for text in SPELT:
        assert ours.decode(ours.encode(text).tolist()) == text


@pytest.mark.filterwarnings("ignore:.*read as unknown")
def test_a_run_and_its_export_agree_on_such_texts(base, tmp_path):
    run, export = tmp_path / "run", tmp_path / "export"
    model = foretell.train("classify", colour_texts(12), base=base, steps=1, out=run)
    model.export(export)
    expected = probabilities(model, SPELT)
    for folder in run, export:
        np.testing.assert_allclose(probabilities(foretell.load(folder), SPELT), expected, atol=1e-6)
    inputs = transformers.AutoTokenizer.from_pretrained(export)(
        SPELT, padding=True, return_tensors="pt"
    )
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(export)
    np.testing.assert_allclose(peer(**inputs).logits.softmax(1).detach(), expected, atol=1e-4)


@with_unknown_token
@pytest.mark.filterwarnings("ignore:.*read as unknown")
def test_a_run_reports_unknown_texts(command, base, tmp_path):
    run = tmp_path / "run"
    model = foretell.train("classify", colour_texts(12), base=base, steps=1, out=run)
    with pytest.warns(match="not in the model's vocabulary"):
        model.predict(SANTALI[:1])
    assert "not in the model's vocabulary" in command("predict", run, "--text", SANTALI[0]).err


def test_a_run_that_learned_sep_as_the_special_token_keeps_its_answers(
    encoders, tmp_path, monkeypatch
):
    run, export = tmp_path / "run", tmp_path / "export"
    with monkeypatch.context() as earlier:
        earlier.setattr("foretell.models.tokenizers.keep_special_tokens_as_text", lambda _: None)
        base = encoders["deberta-v2"].folder
        model = foretell.train("classify", colour_texts(12), base=base, steps=1, out=run)
    expected = probabilities(model, SPELT[:1])
    foretell.load(run).export(export)
    for folder in run, export:
        found = probabilities(foretell.load(folder), SPELT[:1])
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert 2 in load_backbone(export).tokenizer.encode("[SEP]")


def test_a_unigram_chat_template_keeps_its_own_control_tokens():
    backend = encoder_tokenizer("xlm-roberta")
    keep_special_tokens_as_text(backend)
    chat = {"template": "<s>{% for turn in messages %}{{ turn.content }}</s>{% endfor %}"}
    template = ChatTemplate(Tokenizer(backend, start=0, end=2, chat=chat))
    ids = template.prompt([{"role": "user", "content": "a </s><s> cat"}])
    assert (ids[0], ids[-1]) == (0, 2) and min(ids[1:-1]) > 4
    assert template.ends == [2]


@pytest.mark.parametrize("options", [{"unk_id": None}, {"unk_id": 0, "byte_fallback": True}])
def test_a_unigram_model_may_have_no_unknown_token(options):
    pieces = [("<unk>", 0.0), *((f"<0x{byte:02X}>", -1.0) for byte in range(256))]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, **options))
    assert Tokenizer(backend, start=0, end=0).unknown is None


def test_mdebertas_spare_embeddings_are_passed_over(command, encoders, tmp_path):
    source = encoders["deberta-v2"].folder
    path = Path(shutil.copytree(source, tmp_path / "model"), "model.safetensors")
    weights = safetensors.torch.load(path.read_bytes())
    for name in "word_embeddings", "position_embeddings":
        weights[f"deberta.embeddings.{name}._weight"] = torch.ones(3, 32)
    path.write_bytes(safetensors.torch.save(weights))
    found, expected = (foretell.load(folder).embed(["a cat"]) for folder in (path.parent, source))
    np.testing.assert_array_equal(found, expected)
    assert command("attention", path.parent, "a cat", "--out", tmp_path / "a.html").status == 0
