"""sentence-transformers folders as bases, and folders with a peft adapter."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from conftest import colour_texts, encoder_tokenizer, write_jsonl

import foretell
from foretell.checkpoints.loading import load_backbone

TEXTS = ["red cat sat", "a blue dog ran under the tree"]


def sentence_folder(source, folder, *, place="", own=None, whole=None, pooling=None, more=()):
    shutil.copytree(source, folder / place)
    paths = {"Transformer": place, "Pooling": "1_Pooling"} | {kind: f"2_{kind}" for kind in more}
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"}
            for kind, path in paths.items()
        ],
        Path(place, "sentence_bert_config.json"): own or {},
        "config_sentence_transformers.json": whole or {},
        "1_Pooling/config.json": pooling or {"pooling_mode_mean_tokens": True},
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    return folder


def with_prompt(prompt):
    return {"prompts": {"query": prompt, "passage": "then "}, "default_prompt_name": "query"}


def probabilities(predictions):
    return np.array([list(result["probabilities"].values()) for result in predictions])


@pytest.mark.parametrize("family", ["roberta", "distilbert", "mpnet", "modernbert"])
def test_runs_and_exports_keep_the_case_prompt_and_pooling(encoders, tmp_path, family):
    source, reference = encoders[family]
    base = sentence_folder(
        source,
        tmp_path / "base",
        own={"do_lower_case": True},
        whole=with_prompt("The bird "),
        pooling={"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
    )
    backbone = load_backbone(base)
    tree = backbone.template.join(backbone.tokenizer.encode(TEXTS[0].upper()))
    ids = encoder_tokenizer(family).encode("the bird " + TEXTS[0]).ids
    assert tree.trunk.tolist() == ids
    first = reference.base_model(torch.tensor([ids])).last_hidden_state[:, 0]
    expected = torch.nn.functional.layer_norm(first, [32])
    torch.testing.assert_close(backbone.pooled([tree])[0], expected, atol=1e-4, rtol=0)

    run, new = tmp_path / "run", tmp_path / "new"
    trained = foretell.train("classify", colour_texts(12), base=base, out=run, steps=1, depth=2)
    ours, capitals = probabilities(trained.predict(TEXTS)), [text.upper() for text in TEXTS]
    trained.export(new)
    for folder in run, new:
        np.testing.assert_allclose(
            probabilities(foretell.load(folder).predict(capitals)), ours, atol=1e-6
        )
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(new)
    inputs = transformers.AutoTokenizer.from_pretrained(new)(
        capitals, padding=True, return_tensors="pt"
    )
    np.testing.assert_allclose(peer(**inputs).logits.softmax(1).detach(), ours, atol=1e-4)


def test_the_onnx_graph_reads_the_first_token_too(encoders, tmp_path):
    from foretell.export.onnx_graph import Padded
    from foretell.tasks.spec import Export

    base = sentence_folder(
        encoders["mpnet"].folder, tmp_path / "a", pooling={"pooling_mode": "cls"}
    )
    backbone = load_backbone(base)
    head = {"weight": torch.eye(32), "bias": torch.zeros(32)}
    graph = Padded(backbone, Export(head="sequence", template=None, max_tokens=9, **head))
    trees = [backbone.template.join(np.arange(5, 5 + size)) for size in (1, 3)]
    ids = torch.tensor([[*trees[0].trunk, 1, 1], [*trees[1].trunk]])
    torch.testing.assert_close(graph(ids, (ids != 1).long()), backbone.pooled(trees)[0])


@pytest.mark.parametrize("place", ["0_Transformer", "0_BERT"])
def test_the_encoder_is_where_modules_json_says(command, encoders, tmp_path, place):
    base = sentence_folder(encoders["bert"].folder, tmp_path / "nested", place=place)
    (base / "config.json").write_text('{"__version__": "0.3.8"}', encoding="utf-8")
    found, expected = (
        foretell.load(folder).attention("a cat") for folder in (base, encoders["bert"][0])
    )
    np.testing.assert_array_equal(found.weights, expected.weights)
    assert command("attention", base, "a cat", "--out", tmp_path / "a.html").status == 0


@pytest.mark.parametrize("beside", [True, False])
def test_an_adapter_is_refused_with_advice_that_works(command, published, bpe, tmp_path, beside):
    base, folder, new = published["llama"].folder, tmp_path / "adapted", tmp_path / "new"
    load = transformers.AutoModelForCausalLM.from_pretrained
    torch.manual_seed(0)
    lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(load(base), lora)
    if beside:
        shutil.copytree(base, folder)
    tuned.save_pretrained(folder)
    result = command("score", folder, "--text", "the cat")
    assert result.status == 2 and "peft adapter" in result.err
    with pytest.raises(foretell.InputError, match="merge_and_unload"):
        foretell.load(folder)

    (adapter := tmp_path / "adapter").mkdir()
    for path in folder.glob("adapter_*"):
        shutil.move(path, adapter)
    merged = peft.PeftModel.from_pretrained(load(folder if beside else base), adapter)
    merged.merge_and_unload().save_pretrained(new)
    bpe.backend.save(str(new / "tokenizer.json"))
    ids = torch.tensor([[0, *bpe.encode("the cat")]])
    expected = -tuned(ids, labels=ids).loss.item() * (ids.size(1) - 1)
    assert foretell.load(new).score("the cat").log_prob == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"whole": {"model_type": "CrossEncoder"}}, "not trained to compare sentences"),
        ({"more": ["Dense", "Normalize"]}, "a Dense module"),
        ({"pooling": {"pooling_mode": "max"}}, "max pooling"),
    ],
)
def test_zero_shot_refuses_a_model_whose_vectors_it_would_not_use(
    command, encoders, tmp_path, changes, cause
):
    base = sentence_folder(encoders["bert"].folder, tmp_path / "base", **changes)
    if "whole" in changes:  # a CrossEncoder is saved with the first module alone
        modules = json.loads((base / "modules.json").read_bytes())
        (base / "modules.json").write_text(json.dumps(modules[:1]), encoding="utf-8")
    with pytest.raises(foretell.InputError, match=cause):
        foretell.load(base).predict(TEXTS, task="classify", classes=["red", "blue"])
    data = write_jsonl(tmp_path / "a.jsonl", colour_texts(9))
    result = command("predict", base, data, "--task", "classify", "--label-words", "a=red,b=blue")
    assert result.status == 2 and cause in result.err
    assert foretell.train("classify", data, base=base, steps=1).task == "classify"  # the remedy


def test_suggest_takes_a_sentence_encoder(command, encoders, tmp_path):
    base = sentence_folder(encoders["bert"].folder, tmp_path / "base")
    data = write_jsonl(tmp_path / "a.jsonl", colour_texts(9))
    assert len(command("suggest", base, data, "--count", 4, "--json").json) == 4
