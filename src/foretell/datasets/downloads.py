"""Published files, downloaded once into a cache and known by their checksums."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import pooch  # type: ignore[import-untyped]

from foretell import progress
from foretell.errors import InputError
from foretell.files.text import reading


class Download(NamedTuple):
    url: str
    size: int  # in bytes
    sha256: str


def cached(download: Download) -> Path:
    """Return the file in the cache. It has the same name there as a browser would give it."""
    cache = Path(os.environ.get("FORETELL_CACHE") or pooch.os_cache("foretell")).expanduser()
    path = cache / download.url.rpartition("/")[2]
    by_hand = f"Download {download.url} ({download.size:,} bytes), save it as {path}, and try again"
    if os.path.exists(path):  # pooch would replace a wrong file, which may be the user's own
        with reading(path):
            if pooch.file_hash(str(path)) != download.sha256:
                raise InputError(f"{path} has the wrong checksum. {by_hand}.")
        return path
    try:
        _retrieve(download, path)
    except OSError as error:  # the HTTP client's errors are among these, but have no number
        if error.errno or isinstance(error, PermissionError):
            raise InputError(
                f"Cannot write to {cache}: {error.strerror or 'Permission denied'}. "
                "Name another folder in the environment variable FORETELL_CACHE."
            ) from None
        answer = getattr(error, "response", None)
        cause = type(error).__name__ if answer is None else f"HTTP {answer.status_code}"
        raise InputError(f"Could not download {path.name} ({cause}). {by_hand}.") from None
    except ValueError:
        raise InputError(f"{path.name} arrived with the wrong checksum. {by_hand}.") from None
    return path


def _retrieve(download: Download, path: Path) -> None:
    progress.notify(f"Downloading {download.url} ({download.size / 1e6:.1f} MB).")
    downloader = pooch.HTTPDownloader(
        progressbar=progress.is_shown() and sys.stderr.isatty(),
        chunk_size=1 << 16,
        headers={"User-Agent": "foretell"},
    )
    log = pooch.get_logger()  # it prints by default, and other packages share it
    was_disabled, log.disabled = log.disabled, True
    try:
        pooch.retrieve(download.url, download.sha256, path.name, path.parent, downloader=downloader)
    finally:
        log.disabled = was_disabled
