"""Our model for lm-evaluation-harness, against the harness's own `hf` model."""

import json
import os
import random
import subprocess
import sys

import pytest
import transformers
from conftest import FIXTURES, colour_questions, prose, write_jsonl
from lm_eval import evaluate
from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM

from foretell import InputError
from foretell.integrations.lm_eval import ForetellLM
from foretell.nn.transformer import Transformer


@pytest.fixture(scope="module")
def models(published):
    folder, reference = published["llama"]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=f"{folder}/tokenizer.json", eos_token="<|endoftext|>"
    )
    return ForetellLM(folder, device="cpu"), HFLM(reference, tokenizer=tokenizer, batch_size=4)


def answers(models, kind, arguments):
    requests = [Instance(kind, {}, each, 0) for each in arguments]
    return [getattr(model, kind)(requests) for model in models]


def test_log_likelihoods_and_greedy_flags_agree(models, monkeypatch):
    monkeypatch.setattr("foretell.integrations.lm_eval._REQUESTS_AT_ONCE", 5)
    (greedy,), _ = answers(models, "generate_until", [("the cat", {"max_gen_toks": 1})])
    contexts = "", "the cat", "a dog ", prose(50)
    pairs = [
        (context, rest)
        for context in contexts
        for rest in (" ran", " sat on the mat", " a dog", greedy)
    ]
    ours, theirs = answers(models, "loglikelihood", pairs)
    assert [score for score, _ in ours] == pytest.approx([score for score, _ in theirs], abs=1e-3)
    assert [greedy for _, greedy in ours] == [greedy for _, greedy in theirs]
    assert {greedy for _, greedy in ours} == {True, False}


def test_a_continuation_longer_than_the_window_is_scored_in_pieces(models):
    long = " the" * 40
    (((whole, _), (first, _), (rest, _)),) = answers(
        models[:1],
        "loglikelihood",
        [("a", long), ("a", long[:128]), ("a" + long[:128], long[128:])],
    )
    assert whole == pytest.approx(first + rest, abs=1e-3)


def test_rolling_log_likelihoods_agree(models):
    ours, theirs = answers(models, "loglikelihood_rolling", [(prose(90),), ("the cat",)])
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_generation_agrees_and_stops(models):
    (free,), (theirs,) = answers(models, "generate_until", [("the cat", {"max_gen_toks": 8})])
    assert free.strip("\ufffd") == theirs.strip("\ufffd")
    stop = next(character for character in free[2:] if character.isascii())
    (stopped,), _ = answers(
        models, "generate_until", [("the cat", {"max_gen_toks": 8, "until": [stop]})]
    )
    assert stopped == free.partition(stop)[0]


def test_sampled_generation_follows_the_harnesss_seed(models):
    def sampled(seed):
        random.seed(seed)
        settings = {"max_gen_toks": 8, "do_sample": True, "temperature": 2.0}
        return answers(models[:1], "generate_until", [("the cat", settings)])

    assert sampled(0) == sampled(0) != sampled(1)


def test_a_context_is_computed_once(models, bpe, monkeypatch):
    read, forward = [], Transformer.forward

    def counting(transformer, batch, **options):
        read.append(len(batch.tokens))
        return forward(transformer, batch, **options)

    monkeypatch.setattr(Transformer, "forward", counting)
    context = "the cat sat on the mat and then"
    answers(
        models[:1],
        "loglikelihood",
        [(context, ending) for ending in (" it ran", " it slept", " red")],
    )
    assert read == [len(bpe.encode(context)) + 2]


def test_a_local_task_gives_the_same_accuracy_in_python_and_by_command(models, published, tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", colour_questions(40))
    config = {
        "task": "colours",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(tmp_path)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "context",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "num_fewshot": 0,
    }
    tasks = {"colours": ConfigurableTask(config=config)}
    ours, theirs = (evaluate(model, tasks)["results"]["colours"]["acc,none"] for model in models)
    assert 0 < ours == theirs < 1
    assert get_model("foretell") is ForetellLM

    (tmp_path / "colours.yaml").write_text(json.dumps(config), encoding="utf-8")
    command = [sys.executable, "-m", "foretell.integrations.lm_eval", "run", "--model", "foretell"]
    command += ["--model_args", f"pretrained={published['llama'].folder},dtype=float32"]
    command += ["--tasks", tmp_path / "colours.yaml", "--output_path", tmp_path / "results"]
    subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    (saved,) = (tmp_path / "results").rglob("results*.json")
    assert json.loads(saved.read_bytes())["results"]["colours"]["acc,none"] == ours


def test_an_encoder_and_a_dtype_that_would_not_be_honoured_are_refused(published):
    with pytest.raises(InputError, match="is an encoder"):
        ForetellLM(FIXTURES / "format-2" / "chosen-encoder")
    with pytest.raises(InputError, match="dtype=bfloat16"):
        ForetellLM(published["llama"].folder, dtype="bfloat16")
