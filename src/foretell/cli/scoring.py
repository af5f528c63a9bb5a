"""The command that gives the probability of text."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import foretell
from foretell.cli.flags import Json, ModelName, flags, named
from foretell.cli.printing import print_result
from foretell.errors import InputError
from foretell.options.calls import Loading, ScoreFile, ScoreText
from foretell.options.group import flag_of


@flags(ScoreFile, Loading)
def score(
    model: ModelName,
    file: Path | None = None,
    /,
    *,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    context_text: Annotated[str, Parameter(allow_leading_hyphen=True)] = "",
    json: Json = False,
    **options: Any,
) -> None:
    """Give the log-probability of a text.

    Args:
        file: A text file, a folder of them, or a table whose rows are each scored on their own.
        text: The text itself, instead of a file.
        context_text: Text that comes first, and is not scored.
    """
    if (file is None) == (text is None):
        raise InputError("Give either a file or --text.")
    loaded = named(foretell.LanguageModel, model, options)
    if file is not None:
        result = loaded.score_file(file, context_text, **options)
    elif for_files := options.keys() - ScoreText.options:
        flag = flag_of(ScoreFile.options[min(for_files)])
        raise InputError(f"{flag} has no effect: --text is not a file. Leave it out.")
    else:
        result = loaded.score(text or "", context_text, **options)
    if "out" in options and not json:
        result.items = None
    print_result(result.as_dict(), as_json=json)
