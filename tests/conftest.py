"""Tiny random models and made-up data. No test needs the network or a GPU."""

import gc
import itertools
import json
import os
import random
import shutil
import string
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

os.environ["OMP_NUM_THREADS"] = "1"  # tiny models gain nothing from more, here or in a child
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_CACHE"] = os.path.join(os.path.dirname(__file__), "no-cached-models")

import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from starlette.testclient import TestClient
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

import foretell
from foretell.cli import main
from foretell.errors import Stopped
from foretell.nn import config as presets
from foretell.nn.transformer import Transformer
from foretell.tokens.tokenizer import train_bpe
from foretell.training.optimisers import Optimiser
from foretell.training.plan import Budget, Plan
from foretell.training.saving import Saver

WORDS = "the a cat dog bird sat ran flew on under mat tree quickly and then it slept".split()
COLOURS = "red", "green", "blue", "black"
FAMILIES = "gpt1", "gpt2", "llama"
LIKE_LLAMA = "llama3", "qwen2", "qwen3"
SCALED_ROPE = {  # of four frequencies, one is kept, one blended and two slowed
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "original_max_position_embeddings": 16,
    "low_freq_factor": 0.25,
    "high_freq_factor": 2.0,
}
ENCODERS = "bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert", "deberta-v2"
DEBERTA = {  # as v3 is published, but with buckets that a short text goes past
    "relative_attention": True,
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 32,
    "max_relative_positions": 100,
    "pooler_hidden_size": 32,
}
CONTEXT = 32
TASKS = "lm", "choose", "classify", "regress", "tag"
PLAN = Plan(
    budget=Budget(steps=10),
    batch_size=4,
    optimiser="adamw",
    lr=0.01,
    weight_decay=0.1,
    warmup=0.1,
    cooldown=0.9,
    checks=1,
)
ROOT = Path(__file__).parents[1]
FIXTURES, INPUTS = ROOT / "tests" / "fixtures", ROOT / "tests" / "inputs"


def prose(words, seed=0):
    draw = random.Random(seed)
    return "".join(draw.choice(WORDS) + draw.choice("     \n") for _ in range(words)).strip()


def colour_questions(count, seed=0):
    """The right option is always the colour."""
    draw = random.Random(seed)
    questions = []
    for number in range(count):
        choices = draw.sample(WORDS, draw.randint(1, 3))
        label = number % (len(choices) + 1)
        choices.insert(label, draw.choice(COLOURS))
        context = " ".join(draw.choices(WORDS, k=draw.randint(1, 6)))
        questions.append({"context": context, "choices": choices, "label": label})
    return questions


def colour_texts(count, seed=0, longest=6):
    """Each text holds one colour, which is its label."""
    draw = random.Random(seed)
    records = []
    for number in range(count):
        words, colour = draw.choices(WORDS, k=draw.randint(2, longest)), COLOURS[number % 3]
        words.insert(draw.randrange(len(words)), colour)
        records.append({"text": " ".join(words), "label": colour})
    return records


def records_for(task, count, seed=0):
    """Data of uneven lengths that a tiny model can learn."""
    if task == "choose":
        return colour_questions(count, seed)
    records = colour_texts(count, seed)
    if task == "regress":
        return [row | {"label": 1000 + 50 * COLOURS.index(row["label"])} for row in records]
    if task == "tag":
        sentences = (row["text"].split() for row in records)
        return [
            {"tokens": words, "labels": ["B-colour" if word in COLOURS else "O" for word in words]}
            for words in sentences
        ]
    return records


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def assert_close(found, expected):
    """Two results have the same keys in the same order, and numbers within 1e-4."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_close(one, other)
    else:
        assert found == pytest.approx(expected, abs=1e-4)


def randomised(module, seed=0):
    """Norms and biases too: at their usual start, swapping two of them changes nothing."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for weight in module.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.15)
    return module.eval()


def tiny(preset="modern", **changes):
    sizes = {"vocab_size": 23, "context": CONTEXT, "layers": 2, "width": 16, "mlp_width": 24}
    heads = {"heads": 4, "kv_heads": 2 if preset == "llama" else 4}
    return randomised(Transformer(getattr(presets, preset)(**sizes | heads | changes)).initialise())


def reference_model(family, vocab_size, **changes):
    shared = {"vocab_size": vocab_size, "bos_token_id": 0, "eos_token_id": 0}
    gpt = {"n_positions": CONTEXT, "n_embd": 32, "n_layer": 2, "n_head": 4}
    if family == "gpt1":
        config = transformers.OpenAIGPTConfig(**shared | gpt | changes)
    elif family == "gpt2":
        config = transformers.GPT2Config(**shared | gpt | changes)
    else:
        llama = {
            "max_position_embeddings": CONTEXT,
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
        }
        own = {"qwen3": {"head_dim": 12}, "llama3": {"rope_parameters": dict(SCALED_ROPE)}}
        settings = shared | llama | own.get(family, {}) | changes
        config = transformers.AutoConfig.for_model(family.replace("llama3", "llama"), **settings)
    torch.manual_seed(1)  # or the weights would depend on which tests came before
    return randomised(
        transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    )


def round_to_bf16(folder, stored_as=torch.bfloat16):
    path = Path(folder, "model.safetensors")
    weights = safetensors.torch.load(path.read_bytes())
    rounded = {name: weight.bfloat16().to(stored_as) for name, weight in weights.items()}
    path.write_bytes(safetensors.torch.save(rounded))
    return folder


class Published(NamedTuple):
    folder: str
    reference: torch.nn.Module


@pytest.fixture(scope="session")
def bpe():
    return train_bpe([prose(2000), " ".join(COLOURS * 5)], 330)


@pytest.fixture(scope="session")
def publish(tmp_path_factory, bpe):
    """Save a random model of a family as a Hugging Face folder."""

    def save(family, shard="1GB", **changes):
        folder = tmp_path_factory.mktemp(family)
        reference = reference_model(family, len(bpe), **changes)
        reference.save_pretrained(folder, max_shard_size=shard)
        bpe.backend.save(str(folder / "tokenizer.json"))
        return Published(str(folder), reference)

    return save


@pytest.fixture(scope="session")
def published(publish):
    return {family: publish(family) for family in FAMILIES}


def word_pieces(specials):
    letters = [start + letter for start in ("", "##") for letter in string.ascii_lowercase]
    tokens = dict.fromkeys([*specials, *letters, *WORDS, *COLOURS])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def byte_pairs(specials):
    trained = tokenizers.implementations.ByteLevelBPETokenizer()
    texts = [prose(2000), " ".join(COLOURS * 5)]
    trained.train_from_iterator(texts, 330, special_tokens=specials, show_progress=False)
    return trained._tokenizer


def sentence_pieces(specials):
    """As converted from SentencePiece: the special tokens are pieces, and have the best score."""
    characters = "▁" + string.ascii_letters + string.digits + string.punctuation
    pieces = [(token, 0.0) for token in specials] + [(letter, -8.0) for letter in characters]
    pieces += [("▁" + word, -5.0) for word in (*WORDS, *COLOURS, "(")]
    pieces += [(first + second, -9.0) for first in "aeioustr" for second in string.ascii_lowercase]
    tokenizer = tokenizers.Tokenizer(models.Unigram(pieces, unk_id=3))
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


def encoder_tokenizer(family):
    """A tiny tokenizer of the kind that the family is published with."""
    square, angled = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"], ["<s>", "<pad>", "</s>", "<unk>"]
    build, specials = {
        "bert": (word_pieces, [*square, "[MASK]"]),
        "distilbert": (word_pieces, [*square, "[MASK]"]),
        "mpnet": (word_pieces, [*angled, "[UNK]", *(f"[unused{n}]" for n in range(250))]),
        "roberta": (byte_pairs, angled),
        "modernbert": (byte_pairs, square),
        "xlm-roberta": (sentence_pieces, [*angled, "<mask>"]),
        "deberta-v2": (sentence_pieces, ["[PAD]", "[CLS]", "[SEP]", "[UNK]"]),
    }[family]
    tokenizer = build(specials)
    tokenizer.add_special_tokens(specials)
    if family == "xlm-roberta":
        tokenizer.normalizer = normalizers.NFKC()
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    if family == "deberta-v2":
        spaces = normalizers.Replace(tokenizers.Regex(r"\s+"), " ")
        steps = [normalizers.Strip(), normalizers.NFKC(), spaces]
        tokenizer.normalizer = normalizers.Sequence(steps)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace()])
    if "<s>" in specials:
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    else:
        end, start = ((token, specials.index(token)) for token in ("[SEP]", "[CLS]"))
        tokenizer.post_processor = processors.BertProcessing(end, start)
    return tokenizer


@pytest.fixture(scope="session")
def publish_encoder(tmp_path_factory):
    """Save a random encoder, with the head of some other task, as a Hugging Face folder."""

    def save(family, kind=transformers.AutoModelForMaskedLM, tokenizer_of=None, **changes):
        folder = tmp_path_factory.mktemp(family)
        tokenizer = encoder_tokenizer(tokenizer_of or family)
        settings = {
            "vocab_size": tokenizer.get_vocab_size(),
            "max_position_embeddings": 200,
            "hidden_size": 32,
            "num_hidden_layers": 4 if family == "modernbert" else 2,
            "num_attention_heads": 4,
            "hidden_dim" if family == "distilbert" else "intermediate_size": 48,
            "pad_token_id": tokenizer.token_to_id("<pad>") or 0,
        }
        if "roberta" in family:
            settings |= {"type_vocab_size": 1}
        if family == "modernbert":
            named = dict.fromkeys(f"{role}_token_id" for role in ("bos", "eos", "cls", "sep"))
            settings |= named | {"local_attention": 8}
        if family == "deberta-v2":
            settings |= DEBERTA
        config = transformers.AutoConfig.for_model(family, **settings | changes)
        torch.manual_seed(1)
        reference = randomised(kind.from_config(config, attn_implementation="eager"))
        reference.save_pretrained(folder)
        tokenizer.save(str(folder / "tokenizer.json"))
        return Published(str(folder), reference)

    return save


@pytest.fixture(scope="session")
def encoders(publish_encoder):
    return {family: publish_encoder(family) for family in ENCODERS}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def pytest_collection_finish():
    gc.freeze()  # or every full collection goes through all that PyTorch and transformers import


def pytest_runtest_setup(item):
    """The model's own tests get two threads, so that products which are split really are."""
    torch.set_num_threads(2 if item.path.parent.name in ("nn", "inference") else 1)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def command(capsys):
    def run(*arguments):
        capsys.readouterr()
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def before_step(monkeypatch):
    """Do something once, just before the update of this number."""
    step = Optimiser.step

    def arrange(number, action):
        calls = itertools.count(1)

        def replaced(optimiser, *arguments):
            if next(calls) == number:
                action(optimiser)
            step(optimiser, *arguments)

        monkeypatch.setattr(Optimiser, "step", replaced)

    return arrange


def served(monkeypatch, run, texts, **options):
    apps = []
    monkeypatch.setattr("foretell.server.connections.local_only", lambda app, _: apps.append(app))
    monkeypatch.setattr("foretell.server.connections.Server.run", lambda *_: None)
    foretell.serve(run, port=0, **options)
    return TestClient(apps[0]).post("/predict", json={"texts": texts}).json()


@contextmanager
def stopped_at(monkeypatch, step):
    """Expect a training inside this to be stopped, as by Ctrl-C at that step."""
    usual = Saver.save_if_due

    def stop(saver, state, **keywords):
        saver._signal = 2 * (state.history.position.steps == step)
        usual(saver, state, **keywords)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Saver, "save_if_due", stop)
        yield
