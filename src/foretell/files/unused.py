"""Saying when an option about a file's format does not fit the format of the data."""

from foretell.checks import refuse_unused
from foretell.files.folders import files_in
from foretell.files.tables import TABLE_SUFFIXES, Source, as_path, name_of, suffix_of
from foretell.options import Reading

FORMAT_OPTIONS = "no_header", "delimiter", "encoding", "sheet"

_FOR_TEXT = "no_header", "delimiter", "encoding"
_BY_SUFFIX = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], ("no_header", "sheet")),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], ("encoding",)),
    ".parquet": (),
}


def warn_of_format_options(options: Reading, *sources: Source | None) -> None:
    """An option has its use if any one of the sources can honour it."""
    if any(getattr(options, name) for name in FORMAT_OPTIONS):
        given = [source for source in sources if source is not None]
        used = {name for source in given for name in _honoured_by(source)}
        unused = [name for name in FORMAT_OPTIONS if name not in used]
        refuse_unused(options, unused, f"it does not apply to the format of {name_of(given[0])}")


def _honoured_by(source: Source) -> set[str]:
    if (path := as_path(source)) is None:
        return set()
    if not path.is_dir():
        return set(_BY_SUFFIX.get(suffix_of(path), _FOR_TEXT))
    tables = (file for file in files_in(path) if suffix_of(file) in TABLE_SUFFIXES)
    return {"encoding"}.union(*map(_honoured_by, tables))
