"""Which rows `suggest` picked. They are the hardest, so they are no sample of a user's texts."""

from typing import Any

from foretell.files.columns import GUESS, Cells


def was_picked(cells: Cells) -> bool:
    """Whether the row has the cells that `suggest` writes, also after `review` has written it."""
    if _is_filled(cells.get("doubt")):  # `review` has the same columns, and renames earlier ones
        number, guess = cells.get("input_row"), cells.get(f"input_{GUESS}")
    else:
        number, guess = cells.get("row"), cells.get(GUESS)
    return _is_filled(number) and _is_filled(guess)


def _is_filled(value: Any) -> bool:
    return value is not None and str(value) not in ("", "nan", "<NA>")
