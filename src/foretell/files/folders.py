"""Text files in folders, where each folder may be a class."""

from collections.abc import Iterator
from pathlib import Path

from foretell.changes import changed
from foretell.errors import InputError
from foretell.files import run_files
from foretell.files.headers import Located
from foretell.files.layouts import refuse_other_format
from foretell.files.text import TextFile
from foretell.progress import notify

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}
_HELD_OUT = "valid", "validation", "val", "dev", "test"
_NO_CLASS = "unsup"  # IMDB's reviews that have no label


def files_in(folder: Path) -> list[Path]:
    """Return the user's files. Those of a run, whose --out may lie in the folder, are no data."""

    def wanted(path: Path) -> bool:
        if path.name in run_files.ALL and path.with_name(run_files.DESCRIPTION).exists():
            return False
        names = [name.lower() for name in path.relative_to(folder).parts]
        return not any(name.startswith((".", "~$")) or name in _SYSTEM_FILES for name in names)

    # Searching each child follows a class folder that is a link, and no deeper links.
    paths = (path for child in folder.iterdir() for path in (child, *child.rglob("*")))
    return sorted(path for path in paths if path.is_file() and wanted(path))


def class_folder_rows(
    folder: Path, encoding: str | None, *, labels: bool, split: str
) -> Iterator[Located]:
    """Yield a row for each file. Of a folder of whole sets, read the one for this `split`."""
    sets = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    whole_sets = "train" in sets and any(path.is_dir() for path in sets["train"].iterdir())
    if whole_sets:
        names = ["train"] if split == "train" else [split, *_HELD_OUT, "train"]
        folder = next(sets[name] for name in names if name in sets)
        notify(f"Reading {folder}.")
    paths = [path.relative_to(folder) for path in files_in(folder)]
    in_classes = [path for path in paths if len(path.parts) > 1 and path.parts[0] != _NO_CLASS]
    if labels and not in_classes:
        refuse_other_format(folder)
        raise InputError(f"{folder} has no class folders. Give it one folder of files per class.")
    wanted = in_classes if labels or whole_sets else paths
    if others := len(paths) - len(wanted):
        message = f"Leaving out {others:,} files of {folder} that are in no class's folder."
        changed("files_left_out", others, message)
    for path in wanted:
        label = path.parts[0] if len(path.parts) > 1 else ""
        text = TextFile(folder / path, encoding).whole()
        yield str(folder / path), {"file": path.as_posix(), "text": text, "label": label}
