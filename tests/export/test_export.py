import shutil

import pytest
import torch
import transformers
from conftest import FAMILIES, colour_texts, prose, records_for, write_jsonl

import foretell
from foretell.checkpoints.loading import load_backbone

TEXTS = ["the red cat", " a blue <br />dog ran on\r\nthe mat. ", "<|endoftext|> é"]


def exported(model, folder, kind):
    model.export(folder)
    peer, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return peer.eval(), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("start", [*FAMILIES, "char", "bpe"])
def test_a_language_model_gives_the_same_log_probabilities(published, tmp_path, start):
    scratch = {"preset": "llama", "tokenizer": start}
    options = {"base": published[start].folder} if start in FAMILIES else scratch
    model = foretell.train("lm", [prose(400)], out=tmp_path / "run", steps=5, **options)
    peer, tokenizer = exported(model, tmp_path / "new", transformers.AutoModelForCausalLM)
    text = "the cat sat\non a mat"
    ids = tokenizer(text, return_tensors="pt").input_ids[0]
    theirs = peer(ids[None]).logits[0, :-1].log_softmax(1).gather(1, ids[1:, None])[:, 0]
    for ours in model, foretell.load(tmp_path / "new"):
        log_probs = [item.log_prob for item in ours.score(text, by="token").items]
        assert log_probs == pytest.approx(theirs.tolist(), abs=1e-4)
    assert tokenizer.decode(ids[1:]) == text


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("start", [*FAMILIES, "scratch"])
def test_a_classifier_gives_the_same_logits_and_labels(published, tmp_path, start, depth):
    scratch = {"base": "scratch", "preset": "llama", "max_tokens": 32}
    options = {"base": published[start].folder, "prompt": " it"} if start in FAMILIES else scratch
    run = tmp_path / "run"
    model = foretell.train("classify", colour_texts(30), out=run, steps=5, depth=depth, **options)
    kind = transformers.AutoModelForSequenceClassification
    peer, tokenizer = exported(model, tmp_path / "new", kind)
    logits = peer(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits
    ours = model.predict(TEXTS)
    expected = torch.tensor([list(result["probabilities"].values()) for result in ours]).log()
    torch.testing.assert_close(logits.log_softmax(1), expected, atol=1e-4, rtol=0)
    theirs = transformers.pipeline("text-classification", tmp_path / "new", device="cpu")(TEXTS)
    assert [result["label"] for result in theirs] == [result["label"] for result in ours]


def test_pairs_export_with_a_card_and_without_the_users_text(command, published, tmp_path):
    pairs = [row | {"text_pair": "secret"} for row in colour_texts(30)]
    base, run, new = published["llama"].folder, tmp_path / "run", tmp_path / "new"
    model = foretell.train("classify", pairs, out=run, base=base, steps=1, prompt=" then")
    assert b"secret" not in (run / "foretell.json").read_bytes()
    assert b"secret" in (run / "report.html").read_bytes()  # so the run does hold text to leak
    assert command("export", run, new).status == 0
    assert not any(
        word in path.read_bytes() for path in new.iterdir() for word in (b"secret", base.encode())
    )
    assert '" then"' in (new / "README.md").read_text(encoding="utf-8")
    theirs = transformers.pipeline("text-classification", new, device="cpu")(
        {"text": "a red cat", "text_pair": "it slept"}
    )
    (ours,) = model.predict([("a red cat", "it slept")])
    assert theirs["score"] == pytest.approx(ours["probabilities"][theirs["label"]], abs=1e-4)
    assert "is not empty" in command("export", run, new).err


@pytest.mark.parametrize(
    ("task", "message"), [("lm", 'mix of the previous token.*preset="llama"'), ("tag", "tag head")]
)
def test_what_prevents_an_export_is_named(tmp_path, task, message):
    data = records_for(task, 20)
    model = foretell.train(task, data, out=tmp_path / "run", base="scratch", steps=1)
    with pytest.raises(foretell.InputError, match=message):
        model.export(tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("task", "family", "changes"),
    [
        ("classify", "bert", {"depth": 1, "max_tokens": 12, "long": "windows"}),
        ("classify", "modernbert", {"depth": 2, "multi_label": True}),
        ("classify", "llama", {"depth": 1}),
        ("regress", "distilbert", {"depth": 2}),
        ("tag", "roberta", {"depth": 2}),
    ],
)
def test_an_export_loads_and_predicts_as_its_run(
    command, published, encoders, tmp_path, task, family, changes
):
    base, run, new = (published | encoders)[family].folder, tmp_path / "run", tmp_path / "new"
    pair = {"text_pair": "it slept"} if family in ("bert", "llama") else {}
    records = [row | pair for row in records_for(task, 16)]
    foretell.train(task, records[4:], out=run, base=base, steps=2, **changes)
    foretell.load(run).export(new)
    records = records[:4]
    assert foretell.load(new).predict(records) == foretell.load(run).predict(records)
    data = write_jsonl(tmp_path / "a.jsonl", records)
    theirs, ours = (command("eval", folder, data, "--json").json for folder in (new, run))
    no_record = {"learned_rows": None, "seen": {"trained": 0, "calibrated": 0, "complete": False}}
    assert ours["learned_rows"] == 0 and theirs == ours | no_record
    assert command("score", new, "--text", "a").status == 2
    assert command("train", "lm", data, "--base", new, "--out", tmp_path / "lm").status == 2
    if task == "regress":
        kind = transformers.AutoModelForSequenceClassification
        kind.from_pretrained(new).save_pretrained(new)
        with pytest.raises(foretell.InputError, match="Another library has saved it"):
            foretell.load(new)
        assert load_backbone(new).depth == 2


def test_another_librarys_classifier_gives_no_answers(
    command, published, publish_encoder, tmp_path
):
    kind, data = transformers.AutoModelForSequenceClassification, tmp_path / "a.jsonl"
    decoder = shutil.copytree(published["gpt2"].folder, tmp_path / "decoder")
    kind.from_pretrained(decoder).save_pretrained(decoder)
    encoder = publish_encoder("bert", kind).folder
    for folder, cause in (decoder, "classifier's head"), (encoder, "another library trained"):
        result = command("predict", folder, write_jsonl(data, colour_texts(3)))
        assert result.status == 2 and cause in result.err
        with pytest.raises(foretell.InputError, match=cause):
            foretell.load(folder).predict(["a cat"])


@pytest.mark.parametrize("format", ["transformers", "gguf"])
def test_what_a_killed_export_left_does_not_stop_the_next(command, published, tmp_path, format):
    (tmp_path / ".writing").mkdir()
    for name in ".lock", ".writing/model.safetensors", ".0123456789abcdef.partial":
        (tmp_path / name).touch()
    arguments = "export", published["llama"].folder, tmp_path, "--format", format
    assert command(*arguments).status == 0
    assert (tmp_path / "README.md").exists() and not (tmp_path / ".writing").exists()
    assert "is not empty" in command(*arguments).err
