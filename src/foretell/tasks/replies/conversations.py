"""Prompts with their replies, and longer conversations, from a table's records."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from foretell.errors import InputError
from foretell.files.columns import Field, as_list, fold, plain_name
from foretell.files.documents import Documents
from foretell.files.tables import Record
from foretell.progress import warn
from foretell.tokens.chat import Message

_COLUMNS = ("messages",), ("conversations",), ("prompt", "completion"), ("prompt", "response")
_TURNS = Field("reply", "--text-column", (), (*_COLUMNS, ("prompt",)))
_SYSTEM = Field("system", "--text-column", (), (("system",),), required=False)
_ROLES = {"system": "system", "user": "user", "assistant": "assistant"}
_ROLES |= {"human": "user", "gpt": "assistant"}  # ShareGPT's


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
    """A table with a column of text is text, whatever else it has."""
    return documents.has_instead(_TURNS)


def read_conversations(documents: Documents) -> list[Conversation]:
    if not holds_replies(documents):
        raise InputError(
            f"{documents.name} must hold replies, as the training data does: the columns prompt "
            "and completion, or messages, and no text column."
        )
    read = [_conversation(record) for record in documents.records([_TURNS, _SYSTEM])]
    if not (answered := [it for it in read if it.replies]):
        raise InputError(
            f"No record of {documents.name} has a reply. Give each a prompt and a completion (or "
            "response), or messages with an assistant's. For plain text, set --text-column."
        )
    if lacking := [it.where for it in read if not it.replies]:
        warn(
            f"{len(lacking):,} of {len(read):,} records have no reply, and are left out. "
            f"The first is {lacking[0]}."
        )
    return answered


def prompts_of(records: Sequence[Conversation], train: Sequence[Conversation]) -> list[str]:
    """Return what tells each record from the others, since all may open with one greeting."""
    if len({it.text for it in train}) == 1:
        return [_said(it.messages[: it.replies[-1]]) for it in records]
    return [it.text for it in records]


def _said(messages: Sequence[Message]) -> str:
    asked = [it for it in messages if it["role"] == "user"] or messages
    return "\n".join(it["content"] for it in asked)


def _conversation(record: Record) -> Conversation:
    cells = [_turns(record, column, value) for column, value in record.fields["reply"].items()]
    turns = [turn for cell in cells for turn in cell]
    first = len(cells[0]) if cells[1:] else 0  # a prompt's own turns are not replies
    if plain_name(next(iter(record.fields["reply"]))) == "prompt" and not cells[1:]:
        first = len(turns)
    messages = [_message(record, number, turn) for number, turn in enumerate(turns, 1)]
    if (system := record.text("system")) and not any(it["role"] == "system" for it in messages):
        messages.insert(0, {"role": "system", "content": system})
        turns, first = [{}, *turns], first + 1
    replies = [
        index
        for index in range(max(1, first), len(messages))  # an opening greeting answers nothing
        if messages[index]["role"] == "assistant"
        and messages[index]["content"].strip()
        and turns[index].get("weight") != 0
    ]
    return Conversation(record.where, messages, replies)


def _turns(record: Record, column: str, value: Any) -> Sequence[Any]:
    """Return a cell's messages. In a CSV, a list of them is written as JSON or as pandas does."""
    items = as_list(value)
    role = {"prompt": "user", "completion": "assistant", "response": "assistant"}.get(
        plain_name(column)
    )
    if role is None:
        if isinstance(value, str) and "}\n {" in value and items == [value]:  # a NumPy array
            items = as_list(value.replace("}\n {", "}, {"))
        return items if value not in (None, "") else []
    if items and all(isinstance(it, Mapping) and {"role", "content"} <= it.keys() for it in items):
        return items
    if isinstance(value, Mapping | list):
        raise InputError(
            f"{record.where}: {column} holds an object or a list. Give text, or a list of "
            "messages that each have a role and content."
        )
    return [{"role": role, "content": value}]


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
    texts = [it.get("text", it) if isinstance(it, Mapping) else it for it in parts]
    if any(isinstance(it, Mapping | list) for it in texts):
        raise InputError(f"{place} has content that is not text. Give a string.")
    message = {
        "role": _ROLES[fold(role)],
        "content": "".join(record.string(it, "") for it in texts),
    }
    if isinstance(thought := turn.get("reasoning_content"), str):  # which some templates lay out
        message["reasoning_content"] = thought
    return message
