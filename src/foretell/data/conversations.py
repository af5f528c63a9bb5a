"""Prompts with their replies, and longer conversations, from a table's records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, cycle
from typing import Any, NamedTuple

from foretell.changes import leave_out
from foretell.errors import InputError
from foretell.files.columns import Field, as_list, fold, plain_name
from foretell.files.documents import USUAL_TEXT_COLUMNS, Documents
from foretell.files.tables import Record
from foretell.options import Reading
from foretell.tokens.chat import Message

_REPLIES = "completion", "response", "chosen", "output"
_EXCHANGES = (
    *(("messages",), ("conversations", "chosen"), ("conversations",)),
    *(("prompt", reply) for reply in _REPLIES[:3]),
    *(("instruction", reply) for reply in _REPLIES),
    ("question", "chosen"),
)
_TURNS = Field("reply", "--text-column", (), (*_EXCHANGES, ("chosen",), ("prompt",)))
_INPUT = Field("input", "--text-column", (), (("input",), ("context",)), required=False)
_HISTORY = Field("history", "--text-column", (), (("history",),), required=False)
_SYSTEM = Field("system", "--text-column", (), (("system",),), required=False)
_ROLES = {"system": "system", "user": "user", "assistant": "assistant"}
_ROLES |= {"human": "user", "gpt": "assistant"}  # ShareGPT's
_THOUGHTS = "reasoning_content", "reasoning", "thinking"
_WEIGHTS = "weight", "loss_weight", "loss", "train", "training"


class Conversation(NamedTuple):
    where: str
    messages: list[Message]
    replies: list[int]  # the messages to learn

    @property
    def text(self) -> str:
        """What the user says before the first reply."""
        return _said(self.messages[: self.replies[0]])

    @property
    def content(self) -> object:
        return self.messages, self.replies


def holds_replies(documents: Documents) -> bool:
    """A column named text is read whatever else a table has. One named review is not."""
    row = documents.first_row(_TURNS)
    of_text = ["text"] if replace(_TURNS, usual=_EXCHANGES).find(row) else USUAL_TEXT_COLUMNS
    return bool(_TURNS.find(row)) and not documents.text_field(Reading(), of_text).find(row)


def read_conversations(documents: Documents) -> list[Conversation]:
    if not holds_replies(documents):
        raise InputError(
            f"{documents.name} must hold replies, as the training data does: the columns prompt "
            "and completion, or messages, and no text column."
        )
    fields = [_TURNS, _SYSTEM, _INPUT, _HISTORY]
    read = [_conversation(record) for record in documents.records(fields)]
    answered = [conversation for conversation in read if conversation.replies]
    if not answered:
        raise InputError(
            f"No record of {documents.name} has a reply. Give each a prompt and a completion (or "
            "response), or messages with an assistant's. For plain text, set --text-column."
        )
    unanswered = [conversation.where for conversation in read if not conversation.replies]
    leave_out(unanswered, "records with no reply")
    return answered


def prompts_of(records: Sequence[Conversation], train: Sequence[Conversation]) -> list[str]:
    """Return what tells each record from the others, since all may open with one greeting."""
    if len({record.text for record in train}) == 1:
        return [_said(record.messages[: record.replies[-1]]) for record in records]
    return [record.text for record in records]


def _said(messages: Sequence[Message]) -> str:
    asked = [message for message in messages if message["role"] == "user"] or messages
    return "\n".join(message["content"] for message in asked)


def _conversation(record: Record) -> Conversation:
    columns = record.fields["reply"]
    cells = [_turns(record, column, value) for column, value in columns.items()]
    opening = plain_name(next(iter(columns)))
    if opening == "instruction":  # Alpaca and Dolly
        asked = record.string(next(iter(columns.values())), opening), record.text("input")
        history_cells = record.fields["history"].values()
        history = [pair for cell in history_cells for pair in as_list(cell or [])]
        texts = [*chain(*map(as_list, history)), "\n\n".join(filter(None, asked))]
        turns_of = zip(cycle(["user", "gpt"]), texts, strict=False)
        cells[0] = [{"role": role, "content": text} for role, text in turns_of]
    if len(cells) > 1 and len(cells[1]) > 1 and cells[1][0].get("role") in ("system", "user"):
        cells[0], cells[1] = cells[1][:-1], cells[1][-1:]  # `chosen` may repeat the prompt
    turns = [turn for cell in cells for turn in cell]
    has_prompt = len(cells) > 1 or opening == "prompt"
    first = len(cells[0]) if has_prompt else 0  # a prompt holds no reply
    messages = [_message(record, number, turn) for number, turn in enumerate(turns, 1)]
    system = record.text("system")
    if system and not any(message["role"] == "system" for message in messages):
        messages.insert(0, {"role": "system", "content": system})
        turns, first = [{}, *turns], first + 1
    replies = [
        index
        for index in range(max(1, first), len(messages))  # an opening greeting answers nothing
        if messages[index]["role"] == "assistant"
        and messages[index]["content"].strip()
        and _is_wanted(turns[index], record.where)
    ]
    return Conversation(record.where, messages, replies)


def _is_wanted(turn: Mapping[str, Any], where: str) -> bool:
    for name in _WEIGHTS:
        if turn.get(name) not in (None, 0, 1, "0", "1"):
            raise InputError(f"{where}: a reply's {name} is {turn[name]!r:.40}. Make it 1 or 0.")
    weighs_nothing = any(turn.get(name) in (0, "0") for name in _WEIGHTS)
    return not (weighs_nothing or turn.get("masked") or turn.get("label") is False)


def _turns(record: Record, column: str, value: Any) -> Sequence[Any]:
    """Return a cell's messages. In a CSV, a list of them is written as JSON or as pandas does."""
    items = as_list(value)
    if (name := plain_name(column)) in ("messages", "conversations"):
        if isinstance(value, str) and "}\n {" in value and items == [value]:  # a NumPy array
            items = as_list(value.replace("}\n {", "}, {"))
        return items if value not in (None, "") else []
    keys = [item.keys() if isinstance(item, Mapping) else set() for item in items]
    if keys and all({"role", "content"} <= own or {"from", "value"} <= own for own in keys):
        return items
    if isinstance(value, Mapping | list):
        raise InputError(
            f"{record.where}: {column} holds an object or a list. Give text, or a list of "
            "messages that each have a role and content."
        )
    return [{"role": "assistant" if name in _REPLIES else "user", "content": value}]


def _message(record: Record, number: int, turn: Any) -> Message:
    place = f"{record.where}: message {number}"
    if not isinstance(turn, Mapping):
        raise InputError(f"{place} is not an object. Give a list of {{role, content}} objects.")
    role = turn.get("role", turn.get("from"))
    if fold(str(role)) not in _ROLES:
        has = "no role" if role is None else f"the role {str(role)[:40]!r}"
        raise InputError(f"{place} has {has}. Use system, user or assistant.")
    if turn.get("tool_calls") or turn.get("function_call"):
        raise InputError(f"{place} calls a tool, which is not supported. Write it as content.")
    if not turn.keys() & {"content", "value"}:
        raise InputError(f"{place} has no content. Put its text under that name.")
    content = turn.get("content", turn.get("value"))
    parts = content if isinstance(content, list) else [content]
    texts = [_text_of(part) if isinstance(part, Mapping) else part for part in parts]
    if any(isinstance(text, Mapping | list) for text in texts):
        raise InputError(f"{place} has content that is not text. Give a string.")
    text = "".join(record.string(text, "") for text in texts)
    if name := next((name for name in _THOUGHTS if turn.get(name)), None):
        if "</think>" not in text:  # the form that thinking models write, and their templates read
            text = f"<think>\n{record.string(turn[name], name).strip()}\n</think>\n\n{text}"
    return {"role": _ROLES[fold(role)], "content": text}


def _text_of(part: Mapping[str, Any]) -> Any:
    is_text = str(part.get("type", "text")).endswith("text")
    texts = (part[key] for key in ("text", "value", "content") if part.get(key) is not None)
    return next(texts, part) if is_text else part
