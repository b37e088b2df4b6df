"""Downloads the paper's datasets, checks them and prepares them."""

import ftplib
import hashlib
import io
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import pooch

from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import require_free
from dist_swsp.data.dataset import Dataset
from dist_swsp.tasks.datasets import Raw
from dist_swsp.tasks.defaults import load_settings

LIMIT = 2**28  # bytes; the largest archive has a fortieth of that
TIMEOUT = 60  # seconds of silence


class Source(NamedTuple):
    """Says where a dataset's archive is, what its checksum is, and which of its files hold the data."""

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
WN18RR = "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"
FB15K_237 = "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"
ML_100K, ML_1M = "0e33842e24a9c977be4e0107933c0723", "c4d9eecfca2ab87c1945afe126590906"
SOURCES = {
    "wn18rr": Source(f"{CONVE}/WN18RR.tar.gz", "sha256", WN18RR, "kg", SPLITS),
    "fb15k-237": Source(f"{CONVE}/FB15k-237.tar.gz", "sha256", FB15K_237, "kg", SPLITS),
    "ml-100k": Source(f"{GROUPLENS}/ml-100k.zip", "md5", ML_100K, "rec", ("u.data",), RANDOM),
    "ml-1m": Source(f"{GROUPLENS}/ml-1m.zip", "md5", ML_1M, "rec", ("ratings.dat",), RANDOM),
}


class CappedFile(io.BufferedWriter):
    """Refuses to grow beyond `LIMIT`, so that a wrong address cannot fill the disk. pooch has no such limit."""

    def write(self, block: Any) -> int:
        if self.tell() + len(block) > LIMIT:
            raise OSError("it is far too large")
        return super().write(block)


def fetch(name: str, out: Path, address: str | None = None, overrides: Sequence[str] = ()) -> Dataset:
    """Download a dataset, verify its checksum and prepare it in `out`. `address` names another copy of it."""
    source = SOURCES[name]
    address = address or source.address
    settings = load_settings(None, [*overrides, f"task={source.task}"], only_data=True)
    require_free(out)
    with tempfile.TemporaryDirectory() as scratch:
        archive, raw = Path(scratch, "archive"), Path(scratch, "raw")
        _download(address, archive)
        with archive.open("rb") as file:
            if (found := hashlib.file_digest(file, source.algorithm).hexdigest()) != source.digest:
                raise UserError(f"{address} is not {name}: its {source.algorithm} is {found}, not {source.digest}.")
        _unpack(archive, source.files, raw)
        return Raw(raw if len(source.files) > 1 else raw / source.files[0], settings).prepare(out)


def _download(address: str, target: Path) -> None:
    """Copy an archive from an HTTP or FTP server, or from the disk."""
    options = {"progressbar": sys.stderr.isatty(), "chunk_size": 2**16, "timeout": TIMEOUT}
    try:
        with CappedFile(io.FileIO(target, "w")) as file:
            if "://" not in address or address.startswith("file://"):
                with Path(unquote(urlsplit(address).path) if "://" in address else address).open("rb") as local:
                    shutil.copyfileobj(local, file)
            elif address.startswith("ftp://"):
                pooch.FTPDownloader(port=urlsplit(address).port or 21, **options)(address, file, None)
            else:  # the checksum is of the archive as it is stored, so the server must not compress it
                pooch.HTTPDownloader(headers={"Accept-Encoding": "identity"}, **options)(address, file, None)
    except (OSError, ValueError, EOFError, ftplib.Error) as error:
        raise UserError(f"Cannot download {address}: {error}. If you have the archive, pass it with --from.") from None


def _unpack(archive: Path, names: Sequence[str], folder: Path) -> None:
    """Put the files that have these names into `folder`, wherever the archive keeps them."""
    pooch.get_logger().setLevel("WARNING")
    extract = pooch.Unzip() if zipfile.is_zipfile(archive) else pooch.Untar()
    folder.mkdir()
    for path in map(Path, extract(str(archive), "download", None)):
        if path.name in names and not (folder / path.name).exists():  # pooch lists the top of the archive first
            path.rename(folder / path.name)
