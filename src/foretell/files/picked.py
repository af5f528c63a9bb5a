"""Which rows `suggest` or `label` picked. They are no sample of a user's texts."""

from typing import Any

from foretell.files.columns import CHOSEN_BY, SUGGESTED_LABEL, Cells

# How a row was chosen.
BY_DIVERSITY, BY_UNCERTAINTY, AT_RANDOM = "diversity", "uncertainty", "random"


def was_picked(cells: Cells) -> bool:
    """Whether the row has the cells that mark a pick, also after `review` has written it."""
    if cells.get(CHOSEN_BY) in (BY_DIVERSITY, BY_UNCERTAINTY):
        return True
    if _is_filled(cells.get("doubt")):  # `review` has the same columns, and renames earlier ones
        number, suggestion = cells.get("input_row"), cells.get(f"input_{SUGGESTED_LABEL}")
    else:
        number, suggestion = cells.get("row"), cells.get(SUGGESTED_LABEL)
    return _is_filled(number) and _is_filled(suggestion)


def _is_filled(value: Any) -> bool:
    return value is not None and str(value) not in ("", "nan", "<NA>")
