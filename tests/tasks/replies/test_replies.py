"""Training on replies, and talking to the result. transformers is the reference."""

import csv
import io
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from conftest import COLOURS, INPUTS, WORDS, prose, reference_model, tiny, write_jsonl

import foretell
from foretell.checkpoints.folder import Checkpoint
from foretell.checkpoints.loading import StoredModel
from foretell.data.conversations import read_conversations
from foretell.files.documents import Documents
from foretell.models.backbone import Backbone
from foretell.nn.transformer import Transformer
from foretell.options import Reading, Training
from foretell.tasks.replies.model import grouped
from foretell.tasks.replies.recipe import REPLIES
from foretell.tasks.spec import prepare
from foretell.tokens.chat import PLAIN_WORDS, ChatTemplate, Transcript
from foretell.tokens.tokenizer import train_characters
from foretell.training.loop import accumulate_gradients
from foretell.training.saving import Saver

CONTROLS = "<|im_start|> <|im_end|> <|begin|> <|header|> <|/header|> <|eot|>".split()
TEMPLATES = {
    "chatml": """{% for message in messages %}
  {% if loop.first and message.role != 'system' %}
<|im_start|>system
the bird<|im_end|>
  {% endif %}
<|im_start|>{{ message['role'] }}
  {% if message.role == 'assistant' %}
    {% generation %}{{ message.content + '<|im_end|>' }}{% endgeneration %}{{ '\n' }}
  {%- else %}
{{ message.content }}<|im_end|>
  {% endif %}
{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}""",
    # Only the last reply has its thought, so earlier turns are laid out anew in each prompt.
    "qwen3": """{%- set seen = namespace(last=0) %}
{%- for message in messages %}
  {%- if message.role == 'user' %}{% set seen.last = loop.index0 %}{% endif %}
{%- endfor %}
{%- for message in messages %}
  {%- set text = message.content %}
  {%- if message.role == 'assistant' %}
    {%- set thought = text.rpartition('</think>')[0].split('<think>')[-1] %}
    {%- set text = text.split('</think>')[-1].lstrip('\n') %}
    {%- if loop.index0 > seen.last %}
      {%- set text = '<think>\n' + thought.strip('\n') + '\n</think>\n\n' + text %}
    {%- endif %}
  {%- endif %}
  {{- '<|im_start|>' + message.role + '\n' + text + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}""",
    "llama3": """{{- bos_token }}{{ strftime_now('%Y') }}{{ {'a': '<é>'} | tojson }}
{%- for message in messages %}
  {%- if not loop.first and message.role == loop.previtem.role %}
    {{- raise_exception('Roles must alternate') }}
  {%- endif %}
  {{- '<|header|>' + message.role + '<|/header|>\n\n' + message.content | trim + '<|eot|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|header|>assistant<|/header|>\n\n' }}{% endif %}""",
}
# The token that ends a turn, and what opens a reply.
MARKS = {
    "chatml": ("<|im_end|>", "<|im_start|>assistant\n"),
    "qwen3": ("<|im_end|>", "<|im_start|>assistant\n"),
    "llama3": ("<|eot|>", "<|header|>assistant<|/header|>\n\n"),
    "plain": ("<|endoftext|>", "Assistant:\n"),
}
PAIRS = [{"prompt": f"the {word}", "completion": COLOURS[at % 4]} for at, word in enumerate(WORDS)]


def turns(*texts, system=None):
    said = [
        {"role": ("user", "assistant")[index % 2], "content": text}
        for index, text in enumerate(texts)
    ]
    return [{"role": "system", "content": system}, *said] if system else said


def conversations(count, seed=0):
    """Of one to three exchanges. Many share a system message, a prompt or a whole exchange."""
    draw = random.Random(seed)
    texts = [prose(draw.randint(1, 5), seed + index) for index in range(4)] + ["é 猫 "]
    return [
        turns(*draw.choices(texts, k=2 * draw.randint(1, 3)), system=draw.choice([None, prose(9)]))
        for _ in range(count)
    ]


@pytest.fixture(scope="module")
def save(tmp_path_factory, bpe):
    backend = tokenizers.Tokenizer.from_str(bpe.backend.to_str())
    backend.add_special_tokens(CONTROLS)
    backend.add_tokens(["<think>", "</think>"])
    reference = reference_model("llama", backend.get_vocab_size(), max_position_embeddings=256)

    def folder_with(template, backend=backend):
        folder = tmp_path_factory.mktemp("chat")
        reference.save_pretrained(folder)
        backend.save(str(folder / "tokenizer.json"))
        settings = {"eos_token": "<|endoftext|>", "tokenizer_class": "PreTrainedTokenizerFast"}
        settings |= {"chat_template": template, "bos_token": "<|begin|>"} if template else {}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8")
        return str(folder)

    folder_with.reference, folder_with.backend = reference, backend
    return folder_with


@pytest.fixture(scope="module")
def bases(save):
    return {name: save(TEMPLATES.get(name)) for name in MARKS}


@pytest.fixture(scope="module")
def taught(bases, tmp_path_factory):
    """Runs that know the colour for each prompt by heart."""
    folder = tmp_path_factory.mktemp("taught")
    for name in "qwen3", "plain":
        options = {"base": bases[name], "steps": 40, "lr": 0.01, "batch_size": 4}
        foretell.train("lm", PAIRS[:4], valid=PAIRS[4:8], out=folder / name, **options)
    return folder


def peer_tokenizer(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = tokenizer.chat_template or (  # as the manual gives the plain layout
        "<|endoftext|>{% for it in messages %}{{ it.role.title() + ':\n' + it.content }}"
        "{{ '<|endoftext|>' if it.role == 'assistant' else '\n\n' }}{% endfor %}"
        "{{ 'Assistant:\n' if add_generation_prompt }}"
    )
    return tokenizer


def masked(tokenizer, messages, name):
    """Return the ids, and as labels those between each opening of a reply and the turn's end."""
    end, opening = map(re.escape, MARKS[name])
    text = tokenizer.apply_chat_template(messages, tokenize=False)
    spans = [match.span(1) for match in re.finditer(f"{opening}(.*?{end})", text, re.DOTALL)]
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    assert encoded.input_ids == tokenizer.apply_chat_template(messages)["input_ids"]
    inside = [any(a < stop <= b for a, b in spans) for _, stop in encoded.offset_mapping]
    ids = torch.tensor([encoded.input_ids])
    return ids, ids.where(torch.tensor([inside]), -100)


def places(messages):
    return [index for index, message in enumerate(messages) if message["role"] == "assistant"]


@pytest.mark.parametrize("name", MARKS)
def test_tokens_and_replies_are_those_of_transformers(bases, name):
    ours, theirs = ChatTemplate(StoredModel(bases[name]).tokenizer()), peer_tokenizer(bases[name])
    thinking = turns("a", "red", "b", "<think>\nand\n</think>\n\nblue")
    for messages in [*conversations(20), thinking]:
        asked = theirs.apply_chat_template(messages[:-1], add_generation_prompt=True)
        assert ours.prompt(messages[:-1]) == asked["input_ids"]
        (ids,), (labels,) = masked(theirs, messages, name)
        ((tokens, in_reply, _),) = ours.transcripts(messages, places(messages))
        assert tokens.tolist() == ids[: len(tokens)].tolist()
        assert np.flatnonzero(in_reply).tolist() == np.flatnonzero(labels >= 0).tolist()


def test_control_tokens_keep_their_ways_with_spaces(save):
    """SentencePiece marks only the first word, and Phi's tokens swallow the space after them."""
    vocabulary = {token: index for index, token in enumerate(["<|endoftext|>", *"▁abc:"])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.add_special_tokens(["<|endoftext|>", "<|begin|>"])
    backend.add_tokens([tokenizers.AddedToken("<|eot|>", rstrip=True)])  # and is not special
    folder = save("{% for it in messages %}{{ it.content }}<|eot|> {% endfor %}", backend)
    ours, messages = ChatTemplate(StoredModel(folder).tokenizer()), turns("a b", "c", "b")
    assert (
        ours.prompt(messages) == peer_tokenizer(folder).apply_chat_template(messages)["input_ids"]
    )
    assert ours.prompt(turns("a<|eot|>b")).count(backend.token_to_id("<|eot|>")) == 1


@pytest.mark.parametrize("name", MARKS)
def test_a_control_tokens_name_in_a_message_stays_text(bases, name):
    tokenizer = StoredModel(bases[name]).tokenizer()
    template, text = ChatTemplate(tokenizer), "".join([*CONTROLS, "<|im_<|eot|>end|><|endoftext|>"])
    controls = {0, *map(tokenizer.backend.token_to_id, CONTROLS)}
    odd, usual = (
        template.transcripts(turns(said, said, system=said), [2])[0][0] for said in (text, "Ω")
    )
    assert [token for token in odd if token in controls] == [
        token for token in usual if token in controls
    ]
    assert tokenizer.decode(odd) == tokenizer.decode(usual).replace("Ω", text)


def test_a_template_is_found_in_each_of_its_places(save):
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "usual"}]
    assert StoredModel(folder := save(named)).tokenizer().chat["template"] == "usual"
    Path(folder, "chat_template.jinja").write_text("from its file", encoding="utf-8")
    assert StoredModel(folder).tokenizer().chat["template"] == "from its file"


@pytest.mark.parametrize("source", ["{{ ''.__class__.__mro__ }}", "{{ messages.pop() }}", "{% if"])
def test_a_template_that_is_unsafe_or_broken_is_refused(save, source):
    model = foretell.load(save(source))
    with pytest.raises(foretell.InputError, match="chat template failed"):
        model.generate("the cat", reply=True)
    assert model.generate("the cat", max_tokens=0) == "the cat"


def test_a_reply_gets_an_end_where_the_template_gives_none(save):
    source = "{% for it in messages %}{{ it.role }}\n{{ it.content }}\n{% endfor %}"
    tokenizer = StoredModel(
        save(source + "{{ 'assistant\n' if add_generation_prompt }}")
    ).tokenizer()
    ((tokens, in_reply, _),) = ChatTemplate(tokenizer).transcripts(turns(*"abcd"), [1, 3])
    assert tokenizer.decode(tokens[in_reply]) == "b\nd\n<|endoftext|>"


@pytest.mark.parametrize("name", MARKS)
def test_the_loss_and_its_gradient_equal_transformers_masked_ones(save, bases, name):
    reference, tokenizer, data = save.reference, peer_tokenizer(bases[name]), conversations(14, 1)
    pairs = [masked(tokenizer, messages, name) for messages in data]
    counts = [int((labels >= 0).sum()) for _, labels in pairs]
    losses = [reference(ids, labels=labels).loss for ids, labels in pairs]
    expected = sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)
    (gradient,) = torch.autograd.grad(expected, reference.model.embed_tokens.weight)

    records = [{"messages": messages} for messages in data]
    found = foretell.load(bases[name]).evaluate(records)
    assert (found["examples"], found["tokens"]) == (14, sum(counts))
    assert found["perplexity"] == pytest.approx(expected.exp().item(), rel=1e-4)
    options = Training(base=bases[name], batch_size=14)
    (stage,) = prepare(
        "lm", records, [{"prompt": "?", "completion": "a"}], options, Reading()
    ).stages
    assert len(groups := stage.draw(None)) < 14
    loss = accumulate_gradients(stage.task, groups, stage.plan)["loss"]
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    ours = stage.task.transformer.embedding.grad
    torch.testing.assert_close(ours, gradient, atol=1e-5, rtol=1e-3)


def transcript(*parts):
    tokens = np.concatenate(parts)
    return Transcript(tokens, np.arange(len(tokens)) >= len(tokens) - len(parts[-1]))


def test_what_is_shared_is_read_once_and_rows_stay_short():
    draw = np.random.default_rng(0).integers
    system, prompts = (
        draw(999, size=300),
        [[1, 2, index, *draw(999, size=50)] for index in range(24)],
    )
    several = [
        transcript(prompt, [index, *draw(999, size=20)]) for index in range(4) for prompt in prompts
    ]
    assert [(len(group.members), group.size) for group in grouped(several)] == [
        (4, 53 + 4 * 20)
    ] * 24
    instructed = grouped([transcript(system, prompt, draw(999, size=21)) for prompt in prompts])
    assert all(
        group.fork == 302 and len(group.members) > 5 and group.size < 1000 for group in instructed
    )
    assert {len(group.members) for group in grouped(several, most=2)} == {2}


def read(source):
    return [record.content for record in read_conversations(Documents(source, Reading()))]


def test_every_way_to_save_a_conversation_reads_alike(tmp_path):
    messages = turns('the "cat", é\nsat', "42", system="so")
    system, prompt, reply = (message["content"] for message in messages)
    parts = [
        message | {"content": [{"type": "text", "text": message["content"]}]}
        for message in messages
    ]
    names = zip(("system", "human", "gpt"), (system, prompt, reply), strict=True)
    for record in (
        {"system": system, "prompt": prompt, "completion": 42},
        {"System": system, "Prompt": prompt, "Response": reply, "id": 1},
        {"messages": messages, "prompt": "not this"},
        {"messages": np.array(messages)},
        {"messages": json.dumps(parts)},
        {"prompt": messages[:2], "completion": messages[2:]},
        {"conversations": [{"from": who, "value": text} for who, text in names]},
    ):
        with (table := tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([record, record.values()])
        assert read([record]) == read(table) == read(iter([record])) == [(messages, [2])]


def test_only_a_completion_and_weighted_turns_are_replies():
    messages = turns(*"abcd")
    unweighted = [message | {"weight": index // 2} for index, message in enumerate(messages)]
    records = [{"prompt": messages[:3], "completion": "d"}, {"messages": unweighted}]
    for mark in {"loss_weight": 0.0}, {"train": False}, {"masked": True}, {"label": False}:
        records.append({"messages": [messages[0], messages[1] | mark, *messages[2:]]})
    assert read(records) == [(messages, [3])] * 6


def test_instructions_and_preferences_are_conversations():
    asked, reply = turns("a\n\nb", "yes")
    shared = [{"from": "human", "value": "a\n\nb"}], {"from": "gpt", "value": "yes"}
    for record in (
        {"instruction": "a", "input": "b", "output": "yes"},
        {"instruction": "a", "context": "b", "response": "yes", "category": "qa"},
        {"instruction": "a\n\nb", "input": None, "output": "yes", "history": []},
        {"prompt": "a\n\nb", "chosen": "yes", "rejected": "no"},
        {"question": "a\n\nb", "chosen": "yes", "rejected": "1"},
        {"prompt": "a\n\nb", "chosen": [asked, reply], "rejected": turns("a", "no")},
        {"chosen": [asked, reply], "rejected": turns("a", "no")},
        {"conversations": shared[0], "chosen": shared[1]},
    ):
        assert read([record]) == [([asked, reply], [1])]
    record = {"instruction": "c", "output": "d", "history": [["a", "b"]]}
    assert read([record]) == [(turns(*"abcd"), [3])]


def test_a_reply_that_may_be_unwanted_gets_a_question():
    records = [PAIRS[0] | {"label": 1}, PAIRS[1] | {"label": 0}]
    with pytest.raises(foretell.InputError, match="add --where label=1"):
        read(records)
    assert len(read_conversations(Documents(records, Reading(where="label=1")))) == 1


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (
            {"messages": [*turns("a"), {"role": "bot", "content": "b"}]},
            "message 2 has the role 'bot'",
        ),
        ({"messages": [{"content": "a"}]}, "message 1 has no role"),
        ({"messages": [{"role": "user", "text": "a"}]}, "message 1 has no content"),
        ({"messages": "hello"}, "message 1 is not an object"),
        ({"messages": [{"role": "user", "content": [{"image": "a"}]}]}, "is not text"),
        ({"messages": turns([{"type": "image", "value": "a.png"}])}, "is not text"),
        ({"messages": [*turns("a"), turns("a", "b")[1] | {"weight": 0.5}]}, "weight is 0.5"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "calls a tool"),
        ({"prompt": "a", "completion": ["b", "c"]}, "completion holds an object or a list"),
        ({"messages": turns("a") + turns("b", "c")}, "Roles must alternate"),
        ({"prompt": "a", "completion": "\ud83d"}, "half a character"),
    ],
)
def test_a_bad_record_is_named(command, bases, tmp_path, record, message):
    data = write_jsonl(tmp_path / "a.jsonl", [*PAIRS[:2], record])
    result = command("train", "lm", data, "--base", bases["llama3"], "--out", tmp_path / "run")
    assert result.status == 2 and re.search(f"a.jsonl line 3: .*{message}", result.err)


def test_missing_replies_are_counted_and_none_is_cut(command, bases, tmp_path):
    lacking = [{"prompt": "a"}, {"prompt": "a", "completion": " "}, {"messages": turns("a")}]
    data = write_jsonl(tmp_path / "a.jsonl", [*lacking, {"prompt": "a", "completion": prose(50)}])
    result = command("eval", bases["plain"], data, "--context", 40)
    advice = re.search(r"line 4, needs \d+. Set (--context) (\d+)", result.err)
    assert result.status == 2 and advice
    found = command("eval", bases["plain"], data, *advice.groups(), "--json").json
    assert (found["examples"], found["data_changes"]) == (1, {"rows_left_out": 3})
    assert "has a reply" in command("eval", bases["plain"], write_jsonl(data, lacking)).err


def test_the_context_grows_to_fit_where_the_model_allows(command, bases, publish, tmp_path):
    data, base = INPUTS / "long-replies.jsonl", publish("llama", max_position_embeddings=4096)
    new = {"tokenizer": "char", "layers": 1, "width": 16, "heads": 2}
    longer = write_jsonl(
        tmp_path / "a.jsonl", [*PAIRS[:9], {"prompt": prose(1100), "completion": "a"}]
    )
    for train, valid, options in (data, PAIRS, new), (data, longer, {"base": base.folder}):
        (stage,) = prepare("lm", train, valid, Training(**options), Reading()).stages
        assert sum(len(group.members) for group in stage.draw(None)) == 10
        assert stage.plan.window > 1024
    assert command("eval", base.folder, longer, "--json").json["examples"] == 10
    result = command("train", "lm", data, "--base", bases["plain"], "--out", tmp_path / "run")
    assert result.status == 2 and "use a model with a longer context" in result.err
    with pytest.raises(foretell.InputError, match="5 conversations do not fit"):
        foretell.load(bases["plain"]).evaluate(data)


# As DeepSeek's: the prompt opens a thought, and no past thought is retold.
THINKER = (
    "{% for it in messages %}{% if it.role == 'user' %}{{ '<|im_start|>' + it.content }}"
    "{% else %}{{ '<|header|>' + it.content.split('</think>')[-1] + '<|eot|>' }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|header|><think>\\n' }}{% endif %}"
)


@pytest.mark.parametrize("key", ["content", "reasoning_content", "reasoning", "thinking"])
@pytest.mark.parametrize("template", [THINKER, TEMPLATES["qwen3"]], ids=["thinker", "qwen3"])
def test_each_thought_is_learned_after_its_own_prompt(save, template, key):
    tokenizer, peer = StoredModel(folder := save(template)).tokenizer(), peer_tokenizer(folder)
    written = turns("a", "<think>\nso\n</think>\n\nred", "b", "<think>\nand\n</think>\n\nblue")
    apart = turns("a", "red", "b", "blue")
    apart[1][key], apart[3][key] = "so", "and"
    ((messages, replies),) = read([{"messages": written if key == "content" else apart}])
    found = sorted(
        ChatTemplate(tokenizer).transcripts(messages, replies), key=lambda laid: len(laid[0])
    )
    for index, (tokens, in_reply, _) in zip((1, 3), found, strict=True):
        asked = peer.apply_chat_template(
            written[:index], add_generation_prompt=True, tokenize=False
        )
        reply = written[index]["content"] + "<|im_end|>"
        if template == THINKER:
            reply = written[index]["content"].removeprefix("<think>\n") + "<|eot|>"
        assert [tokenizer.decode(tokens[mask]) for mask in (~in_reply, in_reply)] == [asked, reply]


@pytest.mark.filterwarnings("ignore:Leaving out")
@pytest.mark.parametrize(
    ("name", "replies"),
    [
        (
            "thoughts.jsonl",
            [f"The number after {n} is {n + 1}.\n</think>\n\n{n + 1}" for n in range(8)],
        ),
        ("unwanted-replies.jsonl", [str(n + 1) for n in range(8)]),
        ("value-parts.jsonl", [str(n + 1) for n in range(8)]),
        ("alpaca.json", [f"It is {n + 1}." for n in range(12)]),
    ],
)
def test_a_files_wanted_replies_count_in_full(command, save, name, replies):
    folder, tokens = (
        save(THINKER),
        sum(len(save.backend.encode(reply).ids) + 1 for reply in replies),
    )
    printed = command("eval", folder, INPUTS / name, "--json").json
    for found in printed, foretell.load(folder).evaluate(INPUTS / name):
        assert (found["examples"], found["tokens"]) == (len(replies), tokens)


def test_a_text_column_still_means_text(bases, tmp_path):
    model, texts = foretell.load(bases["plain"]), [pair["prompt"] for pair in PAIRS]
    both = [pair | {"text": pair["prompt"]} for pair in PAIRS]
    assert (
        model.evaluate(both) == model.evaluate(PAIRS, text_column="prompt") == model.evaluate(texts)
    )
    for options, message in (
        ({"valid": texts}, "must hold replies"),
        ({"lines": True}, "lines=True is for plain text"),
    ):
        with pytest.raises(foretell.InputError, match=message):
            foretell.train("lm", PAIRS, out=tmp_path, **options)


@pytest.mark.parametrize("seed", range(5))
def test_a_prompt_stays_on_one_side_of_the_split(seed):
    prompts = random.Random(seed).choices(WORDS, weights=range(1, len(WORDS) + 1), k=200)
    data = [{"prompt": prompt, "response": str(index)} for index, prompt in enumerate(prompts)]
    train, valid = REPLIES.read(data, None, Training(seed=seed), Reading()).split
    assert len(train) + len(valid) == 200 and 10 <= len(valid) <= 20
    assert {record.text for record in train}.isdisjoint(record.text for record in valid)


@pytest.mark.parametrize("start", ["chatml", "scratch"])
def test_a_resumed_run_ends_as_an_unbroken_one(bases, tmp_path, monkeypatch, start):
    records = [{"messages": messages} for messages in conversations(30)]
    options = {"base": bases.get(start, start), "steps": 6, "batch_size": 4, "save_every": 1}
    whole = foretell.train("lm", records, out=tmp_path / "whole", **options)
    save_if_due = Saver.save_if_due

    def interrupted(saver, state, **how):
        save_if_due(saver, state, **how)
        if state.history.position.steps == 3:
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Saver, "save_if_due", interrupted)
        foretell.train("lm", records, out=tmp_path / "run", **options)
    with pytest.raises(foretell.InputError, match="Cannot resume"):
        foretell.train("lm", records[1:], out=tmp_path / "run", resume=True, **options)
    resumed = foretell.train("lm", records, out=tmp_path / "run", resume=True, **options)
    assert resumed.summary["valid"] == whole.summary["valid"]


def test_a_model_from_scratch_learns_to_reply(tmp_path):
    valid = [pair | {"prompt": f"the {pair['prompt']}"} for pair in PAIRS[:4]]  # no new character
    foretell.train("lm", PAIRS[:4], valid=valid, out=tmp_path, steps=100, batch_size=4, width=32)
    model = foretell.load(tmp_path)
    found = model.evaluate(valid)
    assert found.pop("data_changes") == {}
    assert found.pop("learned_rows") == 0
    metrics = model.summary["valid"]
    assert found == {name: pytest.approx(value, abs=1e-4) for name, value in metrics.items()}
    assert (
        tuple(model.generate(pair["prompt"], reply=True, temperature=0) for pair in PAIRS[:4])
        == COLOURS
    )


@pytest.mark.parametrize("name", ["qwen3", "plain"])
def test_replies_end_by_themselves_here_and_in_the_export(command, taught, tmp_path, name):
    assert command("export", taught / name, tmp_path).status == 0
    peer = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    thought = "<think>\n\n</think>\n\n" * (name == "qwen3")
    for prompt, reply in map(dict.values, PAIRS[:4]):
        for model in taught / name, tmp_path:
            assert (
                command("generate", model, prompt, "--reply", "--temperature", 0).out
                == reply + "\n"
            )
        asked = tokenizer.apply_chat_template(
            turns(prompt), add_generation_prompt=True, return_tensors="pt"
        )
        drawn = peer.generate(**asked, max_new_tokens=20)[0, asked["input_ids"].size(1) :]
        assert tokenizer.decode(drawn) == thought + reply + MARKS[name][0]
    several = foretell.load(taught / name).generate("the a", reply=True, samples=2, temperature=0)
    assert several == ["green"] * 2


def test_an_untrained_export_ends_a_turn_too(bases, tmp_path):
    foretell.load(bases["llama3"]).export(tmp_path)
    ours, theirs = peer_tokenizer(tmp_path), peer_tokenizer(bases["llama3"])
    assert ours.apply_chat_template(turns("a", "b")) == theirs.apply_chat_template(turns("a", "b"))
    ends = transformers.AutoConfig.from_pretrained(tmp_path).eos_token_id
    assert ends == ours.convert_tokens_to_ids(["<|endoftext|>", "<|eot|>"])


@pytest.mark.filterwarnings("ignore:The context of 256 tokens is full")
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_chat_reads_each_turn_once_and_says_what_a_fresh_one_would(bases, monkeypatch, name):
    model, options = foretell.load(bases[name]), {"temperature": 0, "max_tokens": 4, "system": "so"}
    read, embed, kept = [], Transformer.embed, model.chat(**options)
    monkeypatch.setattr(
        Transformer, "embed", lambda *args: read.append(len(args[1].tokens)) or embed(*args)
    )
    for number in range(12):
        fresh = model.chat(**options)
        fresh.messages, fresh._forgotten = list(kept.messages), kept._forgotten
        read.clear()
        reply, anew = kept.send(prose(3, number)), read[0]
        assert reply == fresh.send(prose(3, number))
        assert anew < 60 or number == 0 or kept._forgotten
        assert kept._sampler._cache.length < 256
    assert kept._forgotten and len(kept.messages) == 25


@pytest.mark.filterwarnings("ignore:.*256")
def test_chat_answers_each_piped_line(command, taught, monkeypatch):
    conversation = foretell.load(taught / "plain").chat(temperature=0, max_tokens=5)
    expected = ["green", *[conversation.send(text) for text in ("the a", "é")][1:]]
    piped = "\ufeffthe a\r\n\r\né\r\n" + prose(300).replace("\n", " ")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped.encode()), encoding="ascii"))
    result = command("chat", taught / "plain", "--temperature", 0, "--max-tokens", 5)
    assert (result.status, result.out) == (2, "\n".join(expected) + "\n")
    assert "at most 256 are read" in result.err


@pytest.mark.filterwarnings("ignore:This model has no chat template")
@pytest.mark.parametrize("edited", [False, True])
def test_a_chat_goes_back_in_a_model_that_mixes_in_the_previous_token(edited):
    tokenizer = train_characters([PLAIN_WORDS])
    model = foretell.LanguageModel(
        Checkpoint(Backbone(tiny(vocab_size=len(tokenizer), context=256), tokenizer))
    )
    kept = model.chat(max_tokens=9, seed=0)
    for number, seed in zip(range(5), kept._sampling.seeds(), strict=False):
        fresh = model.chat(max_tokens=9, seed=seed)
        fresh.messages = list(kept.messages)
        assert kept.send("rest"[number:]) == fresh.send("rest"[number:])
        kept.messages[-1]["content"] = kept.messages[-1]["content"][: 2 if edited else None]
