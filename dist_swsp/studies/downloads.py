"""Downloads the paper's datasets, checks them and prepares them."""

import hashlib
import http.client
import tarfile
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.request import urlopen

from tqdm import tqdm

from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import require_free
from dist_swsp.data.dataset import Dataset
from dist_swsp.tasks.datasets import Raw
from dist_swsp.tasks.defaults import load_settings

LIMIT = 2**28  # bytes; the largest archive has a fortieth of that
TIMEOUT = 60  # seconds of silence


class Source(NamedTuple):
    address: str
    algorithm: str
    digest: str
    task: str
    files: tuple[str, ...]
    in_the_paper: tuple[str, ...] = ()  # the settings that split it as the paper does


CONVE = "https://github.com/TimDettmers/ConvE/raw/f3c0eb286025410fa5b4c04696c918264163d0ca"
GROUPLENS = "https://files.grouplens.org/datasets/movielens"
SPLITS = "train.txt", "valid.txt", "test.txt"
RANDOM = ("data.split=random",)
SOURCES = {
    "wn18rr": Source(
        f"{CONVE}/WN18RR.tar.gz",
        "sha256",
        "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060",
        "kg",
        SPLITS,
    ),
    "fb15k-237": Source(
        f"{CONVE}/FB15k-237.tar.gz",
        "sha256",
        "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8",
        "kg",
        SPLITS,
    ),
    "ml-100k": Source(
        f"{GROUPLENS}/ml-100k.zip", "md5", "0e33842e24a9c977be4e0107933c0723", "rec", ("u.data",), RANDOM
    ),
    "ml-1m": Source(
        f"{GROUPLENS}/ml-1m.zip", "md5", "c4d9eecfca2ab87c1945afe126590906", "rec", ("ratings.dat",), RANDOM
    ),
}


def fetch(name: str, out: Path, address: str | None = None, overrides: Sequence[str] = ()) -> Dataset:
    source = SOURCES[name]
    settings, address = (
        load_settings(None, [*overrides, f"task={source.task}"], only_data=True),
        address or source.address,
    )
    require_free(out)
    with tempfile.TemporaryDirectory() as scratch:
        archive, raw = Path(scratch, "archive"), Path(scratch, "raw")
        _download(address if "://" in address else Path(address).absolute().as_uri(), archive)
        with archive.open("rb") as file:
            if (found := hashlib.file_digest(file, source.algorithm).hexdigest()) != source.digest:
                raise UserError(f"{address} is not {name}: its {source.algorithm} is {found}, not {source.digest}.")
        _unpack(archive, source.files, raw)
        return Raw(raw if len(source.files) > 1 else raw / source.files[0], settings).prepare(out)


def _download(address: str, target: Path) -> None:
    try:
        with urlopen(address, timeout=TIMEOUT) as response, target.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0)) or None
            with tqdm(total=size, unit="B", unit_scale=True, disable=None) as bar:
                while block := response.read(2**16):
                    bar.update(file.write(block))
                    if file.tell() > LIMIT:
                        raise OSError("it is far too large")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"Cannot download {address}: {error}. If you have the archive, pass it with --from.") from None


def _unpack(archive: Path, names: Sequence[str], folder: Path) -> None:
    """Only these files, and under these names, wherever the archive has them."""
    folder.mkdir()
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for path in zipped.namelist():
                if (name := PurePosixPath(path).name) in names:
                    (folder / name).write_bytes(zipped.read(path))
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            if (name := PurePosixPath(member.name).name) in names and (content := tarred.extractfile(member)):
                (folder / name).write_bytes(content.read())
