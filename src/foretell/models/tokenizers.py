"""A published model's tokenizer, from whichever files it comes with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import normalizers, pre_tokenizers
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer
from tokenizers.implementations.byte_level_bpe import ByteLevelBPETokenizer

from foretell.errors import InputError
from foretell.files.stored import intact, read_tokenizer
from foretell.models.families import gpt1
from foretell.models.family import OWN_SETTINGS, Family, Settings
from foretell.models.hub import ModelFiles
from foretell.models.sentences import SentenceSettings
from foretell.progress import notify
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import END_OF_TEXT, Tokenizer, keep_special_tokens_as_text

_USUAL_SPECIALS = END_OF_TEXT, "<s>", "</s>", "<pad>", "<unk>", "<mask>"


def read_published(
    files: ModelFiles, settings: Settings, family: Family, sentences: SentenceSettings
) -> tuple[Tokenizer, Template | None]:
    """Return the tokenizer, and for an encoder the template that it was trained with."""
    if files.folder and files.find(gpt1.SHAPES_FILE):
        return gpt1.release_tokenizer(files.folder), None
    options = files.settings("tokenizer_config.json")
    if "eos_token" not in options and "sep_token" not in options:
        options = files.settings("special_tokens_map.json") | options
    backend = _read_backend(files, options, is_gpt1=family is gpt1.GPT1)
    if family is gpt1.GPT1 and getattr(backend.model, "end_of_word_suffix", None):
        return gpt1.make_tokenizer(backend.model), None
    if OWN_SETTINGS not in settings:  # our own export reads a text as its run did
        keep_special_tokens_as_text(backend)
    if family.classifier is None:
        return _with_ends(backend, files, settings, options), None
    segmented = family.config(settings).segments > 1
    template = _template(backend, options, family, segmented=segmented)
    if sentences.lower_case:
        own = [backend.normalizer] if backend.normalizer else []
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    tokenizer = Tokenizer(backend, start=template.start[0], end=template.end[-1])
    prompt, _ = tokenizer.encode_after(sentences.prompt, "a")
    if sentences.prompt.endswith(" ") and isinstance(
        backend.pre_tokenizer, pre_tokenizers.ByteLevel
    ):
        backend.pre_tokenizer.add_prefix_space = True  # that space is in the text's first token
    start = [*template.start, *prompt.tolist()]
    is_cls = "cls" in (sentences.pooling, settings.get(OWN_SETTINGS, {}).get("pooling"))
    return tokenizer, replace(template, start=start, pooling="cls" if is_cls else "mean")


def _read_backend(files: ModelFiles, options: Settings, *, is_gpt1: bool) -> tokenizers.Tokenizer:
    if path := files.find("tokenizer.json"):
        return read_tokenizer(path)
    if (vocabulary := files.find("vocab.json")) and (merges := files.find("merges.txt")):
        if is_gpt1:
            return tokenizers.Tokenizer(gpt1.read_bpe(vocabulary, merges))
        with intact(merges, Exception):  # the library raises nothing narrower
            backend = ByteLevelBPETokenizer(str(vocabulary), str(merges))._tokenizer
    elif vocabulary := files.find("vocab.txt"):
        backend = _word_pieces(vocabulary, options)
    else:
        raise files.lacking(
            f"It has no tokenizer.json, vocab.json or vocab.txt. {_conversion_advice(files)}"
        )
    named = [_content(value) for name, value in options.items() if name.endswith("_token")]
    named += map(_content, options.get("additional_special_tokens") or ())
    added = files.settings("added_tokens.json")
    for token in sorted(added, key=added.__getitem__):
        if token in named:
            backend.add_special_tokens([token])
        else:
            backend.add_tokens([token])
    known = backend.get_vocab()
    backend.add_special_tokens([token for token in (*_USUAL_SPECIALS, *named) if token in known])
    return backend


def _conversion_advice(files: ModelFiles) -> str:
    """A folder with a hub model's name would hide that model, so its copy gets another name."""
    write = "Write one with transformers and sentencepiece:"
    convert = "AutoTokenizer.from_pretrained({0}).save_pretrained({0})"
    if files.folder:
        return f"{write} {convert.format(repr(str(files.folder)))}."
    name = files.name.partition("@")[0]
    download = f"snapshot_download({name!r}, revision={files.revision!r}, local_dir=NEW)"
    return f"{write} huggingface_hub.{download}; {convert.format('NEW')}. Then give the folder NEW."


def _word_pieces(vocabulary: Path, options: Settings) -> tokenizers.Tokenizer:
    names = options.keys() & {"unk_token", "sep_token", "cls_token"}
    tokens: Settings = {name: _content(options[name]) for name in names}
    with intact(vocabulary, Exception):
        return BertWordPieceTokenizer(
            str(vocabulary),
            **tokens,
            lowercase=options.get("do_lower_case", True),
            strip_accents=options.get("strip_accents"),
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        )._tokenizer


def _with_ends(
    backend: tokenizers.Tokenizer, files: ModelFiles, settings: Settings, options: Settings
) -> Tokenizer:
    """Find the tokens that start and end a text. The tokenizer's files outrank config.json."""

    def listed(source: Settings, kind: str) -> list[int]:
        value = source.get(f"{kind}_token_id")
        tokens: list[Any] = value if isinstance(value, list) else [value]
        return [token for token in tokens if token in range(backend.get_vocab_size())]

    def tokens_for(kind: str) -> list[int]:
        named, numbered = _named(backend, options.get(f"{kind}_token")), listed(settings, kind)
        if named and numbered and named[0] not in numbered:
            notify(
                f"config.json and the tokenizer of {files.name} disagree on its {kind}_token. "
                f"Using the tokenizer's, {backend.id_to_token(named[0])!r}."
            )
            return named
        return named + numbered

    starts, ends = tokens_for("bos"), tokens_for("eos") or _named(backend, END_OF_TEXT, "</s>")
    starts = starts or _named(backend, "<s>") or ends
    if not starts:
        raise InputError("It has no token to start a text. Set bos_token_id in its config.json.")
    stale = set(listed(settings, "eos")) - set(ends)
    generation_ends = listed(files.settings("generation_config.json"), "eos")
    ends += [token for token in generation_ends if token not in stale]
    end, *others = dict.fromkeys(ends or starts[:1])
    chat = _chat(files, options)
    return Tokenizer(backend, start=starts[0], end=end, other_ends=others, chat=chat)


def _chat(files: ModelFiles, options: Settings) -> Settings | None:
    """Return the chat template and the tokens that it may name. A file of its own comes first."""
    template = options.get("chat_template")
    with intact(files.find("tokenizer_config.json") or Path(files.name), KeyError, TypeError):
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}
    if isinstance(template, dict):
        template = template.get("default") or next(iter(template.values()), None)
    if path := files.find("chat_template.jinja"):
        with intact(path, UnicodeError, OSError):
            template = path.read_text(encoding="utf-8-sig")
    if not template or not isinstance(template, str):
        return None
    named = {name: value for name, value in options.items() if name.endswith("_token")}
    tokens = {
        name: _content(value) for name, value in named.items() if isinstance(value, str | dict)
    }
    return {"template": template, "tokens": tokens}


def _template(
    backend: tokenizers.Tokenizer, options: Settings, family: Family, *, segmented: bool
) -> Template:
    """See what the tokenizer puts around a pair. Older files name only the tokens for it."""
    backend.no_padding()
    backend.no_truncation()
    pair = backend.encode("a", "a")
    first = [index for index, text in enumerate(pair.sequence_ids) if text == 0]
    second = [index for index, text in enumerate(pair.sequence_ids) if text == 1]
    if first and second and first[0] > 0 and second[-1] < len(pair.ids) - 1:
        ids, segmented = pair.ids, segmented and pair.type_ids[-1] == 1
        around = ids[: first[0]], ids[first[-1] + 1 : second[0]], ids[second[-1] + 1 :]
        return Template(*around, segmented)
    start = _named(backend, options.get("cls_token"), "[CLS]", "<s>")[:1]
    end = _named(backend, options.get("sep_token"), "[SEP]", "</s>")[:1]
    if not start or not end:
        raise InputError("Its tokenizer_config.json must name a cls_token and a sep_token.")
    return Template(start, end * family.pair_separators, end, segmented)


def _named(backend: tokenizers.Tokenizer, *names: object) -> list[int]:
    """Return the ids of those tokens that the vocabulary has."""
    tokens = (backend.token_to_id(_content(name)) for name in names if name)
    return [token for token in tokens if token is not None]


def _content(token: object) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)
