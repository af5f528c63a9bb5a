"""Public data sets, as files to train on."""

import filecmp
import json
import os
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from shutil import copyfileobj

from foretell.datasets.downloads import Download, cached
from foretell.errors import InputError
from foretell.files.destinations import writing
from foretell.progress import notify

Unpack = Callable[[Path, Path], None]  # reads a download, and writes files into a folder

TEXT8_CUTS = {
    "train.txt": range(0, 90_000_000),
    "valid.txt": range(90_000_000, 95_000_000),
    "test.txt": range(95_000_000, 100_000_000),
    "text8-100k.txt": range(0, 100_000),
    "text8-dev.txt": range(390_001, 390_501),
    "text8-valid-50k.txt": range(400_000, 450_000),
}

_BLOCK_BYTES = 1 << 20
_WIKITEXT_MEMBER = re.compile(r"[^/]+/wiki\.(train|valid|test)\.(tokens|raw)")
_IMDB_MEMBER = re.compile(r"aclImdb/(train|test)/(pos|neg)/[^/]+\.txt")


def _unpack_text8(download: Path, folder: Path) -> None:
    with zipfile.ZipFile(download) as archive, archive.open("text8") as text:
        for name, cut in TEXT8_CUTS.items():
            text.seek(cut.start)
            with (folder / name).open("wb") as file:
                for start in cut[::_BLOCK_BYTES]:
                    file.write(text.read(min(_BLOCK_BYTES, cut.stop - start)))


def _unpack_wikitext(download: Path, folder: Path) -> None:
    with zipfile.ZipFile(download) as archive:
        for match in filter(None, map(_WIKITEXT_MEMBER.fullmatch, archive.namelist())):
            split, edition = match.groups()
            name = f"{split}-raw.txt" if edition == "raw" else f"{split}.txt"
            with archive.open(match.string) as text, (folder / name).open("wb") as file:
                copyfileobj(text, file)


def _unpack_imdb(download: Path, folder: Path) -> None:
    with (
        tarfile.open(download) as archive,
        (folder / "train.jsonl").open("wb") as train,
        (folder / "test.jsonl").open("wb") as test,
    ):
        for member in archive:
            match = _IMDB_MEMBER.fullmatch(member.name)
            if match and (review := archive.extractfile(member)):
                split, label = match.groups()
                line = json.dumps({"text": review.read().decode(), "label": label}) + "\n"
                (train if split == "train" else test).write(line.encode())


def _unpack_shakespeare(download: Path, folder: Path) -> None:
    text = download.read_bytes()
    cut = len(text) * 9 // 10  # as nanoGPT splits it
    (folder / "train.txt").write_bytes(text[:cut])
    (folder / "valid.txt").write_bytes(text[cut:])


# Where the sizes and checksums come from:
# - text8: the size is in dmlc/gluon-nlp at 01122db, scripts/datasets/url_checksums. The checksum is
#   the one that several unrelated GitHub projects pin for this address.
# - WikiText and IMDB: huggingface/datasets at 040102f, in each set's dataset_infos.json. IMDB's
#   address is the one in Keras's examples.
# - Tiny Shakespeare: computed from a copy, and equal to what other GitHub projects pin.
# WikiText's first address is gone (pytorch/text#2255), so it comes from its first author's mirror
# (IST-DASLab/Quartet#11). The checksums are the originals'. That of wikitext-2-v1.zip is
# unconfirmed for the mirror.
SETS: dict[str, dict[Download, Unpack]] = {
    "text8": {
        Download(
            "https://mattmahoney.net/dc/text8.zip",
            31_344_016,
            "a6640522afe85d1963ad56c05b0ede0a0c000dddc9671758a6cc09b7a38e5232",
        ): _unpack_text8,
    },
    "wikitext-2": {
        Download(
            "https://wikitext.smerity.com/wikitext-2-v1.zip",
            4_475_746,
            "92675f1d63015c1c8b51f1656a52d5bdbc33aafa60cc47a218a66e7ee817488c",
        ): _unpack_wikitext,
        Download(
            "https://wikitext.smerity.com/wikitext-2-raw-v1.zip",
            4_721_645,
            "ef7edb566e3e2b2d31b29c1fdb0c89a4cc683597484c3dc2517919c615435a11",
        ): _unpack_wikitext,
    },
    "wikitext-103": {
        Download(
            "https://wikitext.smerity.com/wikitext-103-v1.zip",
            190_229_076,
            "242ba0f20b329cfdf1ccc61e9e9e5b59becf189db7f7a81cd2a0e2fc31539590",
        ): _unpack_wikitext,
        Download(
            "https://wikitext.smerity.com/wikitext-103-raw-v1.zip",
            191_984_949,
            "91c00ae287f0d699e18605c84afc9e45c192bc6b7797ff8837e5474655a33794",
        ): _unpack_wikitext,
    },
    "imdb": {
        Download(
            "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
            84_125_825,
            "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe",
        ): _unpack_imdb,
    },
    "shakespeare": {
        Download(
            "https://raw.githubusercontent.com/karpathy/char-rnn/"
            "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt",
            1_115_394,
            "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
        ): _unpack_shakespeare,
    },
}


def fetch(name: str, out: Path) -> list[Path]:
    """Write a public data set into the folder `out`, and return its files in order of name."""
    if name not in SETS:
        raise InputError(f"There is no data set {name}. Choose one of {', '.join(SETS)}.")
    downloads, out = _all_downloads(name), out.expanduser()
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=out) as staging:
            for download, unpack in downloads.items():
                notify(f"Unpacking {download}.")
                unpack(download, Path(staging))
            return _move_new_files(Path(staging), out)


def _all_downloads(name: str) -> dict[Path, Unpack]:
    """Try every file, so that someone offline hears of all that they need at once."""
    downloads, problems = {}, []
    for download, unpack in SETS[name].items():
        try:
            downloads[cached(download)] = unpack
        except InputError as problem:
            problems.append(str(problem))
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return downloads


def _move_new_files(staging: Path, out: Path) -> list[Path]:
    """Move none if a name is taken by other content: most sets have a `train.txt`."""
    places = {file: out / file.name for file in sorted(staging.iterdir())}
    for file, place in places.items():
        if os.path.lexists(place) and not filecmp.cmp(file, place, shallow=False):
            raise InputError(f"{place} holds something else. Move it, or choose another --out.")
    return [place if place.exists() else file.rename(place) for file, place in places.items()]
