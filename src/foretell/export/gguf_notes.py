"""What goes beside a GGUF file: its card, and a Modelfile that tells Ollama how to prompt it."""

import json
import re

from foretell.errors import InputError
from foretell.options import ExportPrecision
from foretell.progress import notify
from foretell.tokens.chat import ChatTemplate
from foretell.tokens.tokenizer import Tokenizer

FILE = "model.gguf"

_MESSAGE = "\ue000"  # a private-use character, to find where a template puts each message


def adds_start(tokenizer: Tokenizer) -> bool:
    """Whether llama.cpp should put the start token first. It does so for all prompts or for none.

    Plain text always follows it here, but a chat model is better served by its template's choice.
    """
    around = _around(tokenizer, "user")
    return not around or around[0].startswith(tokenizer.decode([tokenizer.start]))


def modelfile(tokenizer: Tokenizer) -> str:
    lines = [f"FROM ./{FILE}"]
    if template := _go_template(tokenizer):
        lines.append(f'TEMPLATE """{template}"""')
    else:
        notify("Ollama cannot follow this chat template. Add a TEMPLATE to the Modelfile.")
    ends = (tokenizer.decode([token]) for token in (tokenizer.end, *tokenizer.other_ends))
    lines += [f'PARAMETER stop "{end}"' for end in ends if re.fullmatch(r'[^\s"]+', end)]
    return "\n".join(lines) + "\n"


def card(tokenizer: Tokenizer, architecture: str, precision: ExportPrecision) -> str:
    weights = "Q8_0 (8 bits)" if precision == "int8" else "fp32"
    run = "llama-cli" if tokenizer.chat else 'llama-completion -p "Some text"'
    start = (
        "llama.cpp adds it."
        if adds_start(tokenizer)
        else "Its chat template does not, so llama.cpp does not add it."
    )
    return f"""\
---
library_name: gguf
pipeline_tag: text-generation
---

# A model exported from Foretell

`{FILE}` holds a language model of the `{architecture}` architecture in {weights}, and its
tokenizer{" and chat template" if tokenizer.chat else ""}.

```sh
{run} -m {FILE}
ollama create my-model -f Modelfile && ollama run my-model
```

Plain text follows the start token (id {tokenizer.start}). {start}
"""


def _go_template(tokenizer: Tokenizer) -> str | None:
    """Ollama's templates are Go's. Build one from what the Jinja puts around each message."""
    if not tokenizer.chat:
        return "{{ .Prompt }}"
    turns = _around(tokenizer, "user", "assistant", "user")
    if not turns:
        return None
    system = _around(tokenizer, "system", "user") or [turns[0], "\n\n", ""]
    if adds_start(tokenizer):  # so that it does not come twice
        start = tokenizer.decode([tokenizer.start])
        turns[0], system[0] = turns[0].removeprefix(start), system[0].removeprefix(start)
    opening, after_user, after_reply, before_system, after_system = (
        "{{ " + json.dumps(text, ensure_ascii=False) + " }}" for text in (*turns[:3], *system[:2])
    )
    return "".join(
        [
            *("{{ if .System }}", before_system, "{{ .System }}", after_system),
            *("{{ else }}", opening, "{{ end }}{{ range .Messages }}"),
            *('{{ if eq .Role "user" }}{{ .Content }}', after_user),
            *('{{ else if eq .Role "assistant" }}{{ .Content }}', after_reply),
            "{{ end }}{{ end }}",
        ]
    )


def _around(tokenizer: Tokenizer, *roles: str) -> list[str]:
    """Return the text before, between and after messages in these roles; none if it refuses."""
    if not tokenizer.chat:
        return []
    try:
        messages = [{"role": role, "content": _MESSAGE} for role in roles]
        text = ChatTemplate(tokenizer).text(messages, asking=True)
    except InputError:
        return []
    parts = text.split(_MESSAGE)
    return parts if len(parts) == len(roles) + 1 else []
