"""The data that a call names: fetching it, and checking it before any model is fetched."""

import os
import re
from itertools import chain
from pathlib import Path

from foretell.checks import check_choice, refuse_unused
from foretell.errors import InputError
from foretell.files.destinations import check_writable
from foretell.files.folders import files_in
from foretell.files.several import as_files
from foretell.files.tables import TABLE_SUFFIXES, name_of, paths_of, suffix_of
from foretell.options.calls import DataSet
from foretell.options.group import PathName, Source
from foretell.options.reading import Files
from foretell.options.wording import in_python
from foretell.progress import shown

_LIKE_A_PATH = re.compile(r".*\.\w{1,7}|\S*[/\\]\S*", re.ASCII)
_HONOURED = {  # by each format but delimited text
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], {"no_header", "sheet"}),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], {"encoding"}),
    ".parquet": set(),
}


@in_python()
def download(name: DataSet, *, out: PathName | None = None, progress: bool = False) -> list[Path]:
    """Download a public data set to the folder `out`, by default data/NAME. Return its files."""
    from foretell.datasets.public import fetch

    check_choice("The data set", name, DataSet)
    folder = Path(out or f"data/{name}").expanduser()
    check_writable(folder)
    with shown(progress):
        return list(fetch(name, folder))


def check_data(options: Files, *sources: Source | None) -> None:
    """Refuse a path that is not there, and a format option that none of the sources can honour."""
    given = [source for source in sources if source is not None]
    for source in chain(given, *map(paths_of, given)):
        if isinstance(source, str | os.PathLike) and not os.path.exists(os.path.expanduser(source)):
            if isinstance(source, str) and not _LIKE_A_PATH.fullmatch(source):
                text = repr(source if len(source) <= 60 else source[:60] + "...")
                raise InputError(
                    f"A string names a file or folder, and {text} does not exist. "
                    f"To give the text itself, put it in a list: [{text}]."
                )
            raise InputError(f"{os.fspath(source)} does not exist. Check the path.")
    if unused := Files.options.keys() & options.given().keys() - {"where"}:
        paths = (path for source in given for path in paths_of(as_files(source)))
        unused = unused.difference(*map(_honoured, paths))
        reason = f"it does not apply to the format of {name_of(given[0])}"
        refuse_unused(options, sorted(unused), reason)


def _honoured(path: Path) -> set[str]:
    if not path.is_dir():
        return _HONOURED.get(suffix_of(path), {"no_header", "delimiter", "encoding"})
    tables = (file for file in files_in(path) if suffix_of(file) in TABLE_SUFFIXES)
    return {"encoding"}.union(*map(_honoured, tables))
