"""The class of model for each task, and what it refuses."""

import io
import pickle
import tempfile

import pytest
import torch
from conftest import FIXTURES, TASKS, prose, records_for, round_to_bf16, write_jsonl

import foretell
from foretell import InputError

CLASSES = dict(zip(TASKS, "LanguageModel Chooser Classifier Regressor Tagger".split(), strict=True))
SMALL = {"base": "scratch", "layers": 1, "width": 16, "steps": 2}
CHOSEN_ENCODER = FIXTURES / "format-2" / "chosen-encoder"


def rows(task):
    return [prose(8, seed) for seed in range(24)] if task == "lm" else records_for(task, 12)


def answers(model):
    return (
        model.score("the cat").log_prob if model.task == "lm" else model.predict(rows(model.task))
    )


@pytest.fixture(scope="module")
def models():
    return {task: foretell.train(task, rows(task), **SMALL) for task in TASKS}


@pytest.mark.parametrize("task", TASKS)
def test_a_model_is_of_its_tasks_class_when_trained_saved_or_pickled(models, tmp_path, task):
    model, kind = models[task], getattr(foretell, CLASSES[task])
    expected = answers(model)
    model.save(tmp_path / "run")
    for copy in model, foretell.load(tmp_path / "run"), pickle.loads(pickle.dumps(model)):
        assert type(copy) is kind and answers(copy) == expected
        assert repr(copy).startswith(f"{kind.__name__}(") and "weights=" in repr(copy)
        assert hasattr(copy, "chat") == ("generate" in dir(copy)) == (task == "lm")


def test_save_writes_a_whole_run_and_overwrites_nothing(models, tmp_path):
    models["classify"].save(first := tmp_path / "first")
    foretell.load(first, precision="int8").save(second := tmp_path / "second")
    for name in "metrics.jsonl", "model.safetensors", "tokenizer.json", "foretell.json":
        assert (second / name).read_bytes() == (first / name).read_bytes() != b""
    assert "<html" in (second / "report.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="already holds a run"):
        models["tag"].save(first)
    with pytest.raises(InputError, match="is for classify, not tag"):
        foretell.Tagger.load(first)


def test_a_quantised_model_pickles():
    model = foretell.load(CHOSEN_ENCODER, precision="int8")
    expected = model.predict(["the red cat"])
    assert expected != foretell.load(CHOSEN_ENCODER).predict(["the red cat"])
    assert pickle.loads(pickle.dumps(model)).predict(["the red cat"]) == expected
    assert model.predict(["the red cat"]) == expected


def test_without_out_no_folder_is_left_or_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    foretell.train("lm", rows("lm"), progress=True, **SMALL)
    notices = capsys.readouterr().err
    assert "Training" in notices and str(tmp_path) not in notices
    assert not [path for path in tmp_path.iterdir() if not path.name.startswith("torchinductor")]
    with pytest.raises(InputError, match="resume.* needs a folder"):
        foretell.train("lm", rows("lm"), resume=True)


def test_frozen_weights_are_cast_to_fp32_only_once_the_model_is_used(publish):
    base = round_to_bf16(publish("llama").folder)
    model = foretell.train("lm", rows("lm"), base=base, lora=2, steps=1)
    transformer = model._held.backbone.transformer
    assert model.summary and {weight.dtype for weight in transformer.parameters()} != {
        torch.float32
    }
    model.score("the cat")
    assert {weight.dtype for weight in transformer.parameters()} == {torch.float32}


def test_a_label_stays_text_in_a_notebook():
    records = [row | {"label": f"<b>{row['label']}"} for row in rows("classify")]
    page = foretell.train("classify", records, **SMALL)._repr_html_()
    assert "&lt;b&gt;red" in page and "<b>" not in page


def test_a_misspelt_keyword_gets_the_nearest(models):
    with pytest.raises(InputError, match="no keyword 'epoch'. Did you mean 'epochs'"):
        foretell.train("classify", "absent.csv", epoch=2)
    with pytest.raises(InputError, match="no keyword 'treshold'. Did you mean 'threshold'"):
        models["classify"].predict(["a"], treshold=0.5)


@pytest.mark.parametrize("text", ["A delight.", "Great", "~Good and/or bad", "很好看。", prose(90)])
def test_a_sentence_given_as_data_gets_the_list_form(models, text):
    with pytest.raises(InputError, match="put it in a list") as caught:
        models["classify"].predict(text)
    assert repr([text])[:30] in str(caught.value)
    assert len(models["classify"].predict([text])) == 1


@pytest.mark.parametrize("path", ["my reviews.csv", "data/reviews"])
def test_a_missing_path_is_not_taken_for_a_sentence(path):
    with pytest.raises(InputError, match=f"^{path} does not exist"):
        foretell.train("classify", path)


def test_bad_arguments_are_refused_before_the_model_is_looked_up(tmp_path):
    model, data = foretell.LanguageModel("no/such"), write_jsonl(tmp_path / "a.jsonl", [{}])
    for cause, call in {
        "absent.csv does not exist": lambda: model.evaluate("absent.csv"),
        "sheet.* has no effect": lambda: model.score_file(data, sheet="2"),
        "already exists": lambda: model.score("a", out=data),
        "must end in": lambda: model.attention("a", out="a.xyz"),
        "needs .*reply": lambda: model.generate(system="a"),
        "top.p.* must be": lambda: model.chat(top_p=2),
        "threshold.* only to": lambda: model.predict(["a"], task="regress", threshold=0.5),
    }.items():
        with pytest.raises(InputError, match=cause):
            call()


@pytest.fixture(scope="module", params=["chosen", "named", "published"])
def encoder(request):
    if request.param == "chosen":
        return CHOSEN_ENCODER
    return FIXTURES / ("format-2/spans" if request.param == "named" else "random-bert")


def test_an_encoder_is_refused_as_a_language_model(encoder, command, published, tmp_path):
    model, decoder = foretell.load(encoder), published["gpt2"].folder
    text = write_jsonl(tmp_path / "text.jsonl", [{"text": text} for text in rows("lm")])
    questions = write_jsonl(tmp_path / "questions.jsonl", rows("choose"))
    for call in (
        lambda: model.score("the cat"),
        lambda: model.generate("the cat"),
        lambda: model.chat(),
        lambda: model.evaluate(text, task="lm"),
        lambda: model.predict(questions, task="choose"),
        lambda: foretell.LanguageModel.load(encoder),
        lambda: foretell.compare(text, decoder, encoder, task="lm"),
    ):
        with pytest.raises(InputError, match="is an encoder.* Give a language model"):
            call()
    for arguments in (
        ("score", encoder, "--text", "the cat"),
        ("generate", encoder),
        ("chat", encoder),
        ("eval", encoder, questions, "--task", "choose"),
        ("compare", text, decoder, encoder, "--task", "lm"),
    ):
        result = command(*arguments)
        assert (result.status, result.out) == (2, "") and "is an encoder" in result.err


def test_a_classifier_on_a_decoder_opens_as_its_own_language_model(models, command, tmp_path):
    models["classify"].save(tmp_path)
    with pytest.raises(InputError, match="LanguageModel.load"):
        models["classify"].score("the cat")
    model = foretell.LanguageModel.load(tmp_path)
    scored = command("score", tmp_path, "--text", "the cat", "--json").json
    assert scored["log_prob"] == model.score("the cat").log_prob
    assert model.evaluate(["the cat"])["log_prob"] == pytest.approx(scored["log_prob"])
    assert command("generate", tmp_path, "--seed", 0).out == model.generate(seed=0) + "\n"


def test_a_score_counts_unknown_characters_and_warns_at_the_callers_line(models, command, tmp_path):
    with pytest.warns(UserWarning, match="not in the model's vocabulary") as caught:
        score = models["lm"].score("the 猫猫")
    assert score.data_changes == {"unknown_characters": 2} and caught[0].filename == __file__
    assert "data_changes" not in models["lm"].score("the cat").as_dict()
    models["lm"].save(tmp_path)
    result = command("score", tmp_path, "--text", "the 猫猫", "--json")
    assert result.json["data_changes"] == score.data_changes and "Warning" in result.err


@pytest.mark.filterwarnings("ignore:This model has no chat template")
def test_a_reply_that_was_cut_says_so(published, command):
    model = foretell.load(folder := published["llama"].folder)
    asked = {"reply": True, "temperature": 0, "max_tokens": 3}
    with pytest.warns(UserWarning, match="cut off after 3 tokens"):
        reply = model.generate("cat", **asked)
    with pytest.warns(UserWarning, match="cut off"):
        assert [sample.cut for sample in model.generate("cat", samples=2, **asked)] == [True, True]
    assert reply.cut and not model.generate("cat", stop=reply[-1], **asked).cut
    arguments = "generate", folder, "cat", "--reply", "--temperature", 0, "--max-tokens", 3
    assert command(*arguments, "--json").json == {"text": reply, "cut": True}
    result = command(*arguments)
    assert result.out == reply + "\n" and "cut off after 3 tokens" in result.err


@pytest.mark.filterwarnings("ignore:This model has no chat template")
def test_a_message_that_is_longer_than_the_window_is_refused(published, command, monkeypatch):
    chat = foretell.load(folder := published["llama"].folder).chat()
    with pytest.raises(InputError, match="at most 32 are read"):
        chat.send(prose(60))
    assert chat.messages == []
    monkeypatch.setattr("sys.stdin", io.StringIO("the cat " * 60))
    for result in command("chat", folder), command("generate", folder, prose(60), "--reply"):
        assert (result.status, result.out) == (2, "") and "at most 32 are read" in result.err


def test_export_says_what_it_wrote(command, tmp_path):
    result = command("export", CHOSEN_ENCODER, tmp_path)
    size = sum(file.stat().st_size for file in tmp_path.iterdir())
    assert f"to {tmp_path} as transformers, {size / 1000:,.1f} kB in all" in result.out
    assert "model.safetensors" in result.out
