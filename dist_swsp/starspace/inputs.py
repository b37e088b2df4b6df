"""Finds and opens the files that StarSpace's flags name."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.location import Location
from dist_swsp.starspace.flags import Flags
from dist_swsp.tasks.text import TextTask
from dist_swsp.tasks.text.files import LineFile

log = logging.getLogger(__name__)


def paths(flags: Flags, flag: str) -> list[str]:
    """Return the file that a flag names, or its first -numGzFile shards."""
    return [_shard(flags[flag], i) for i in range(flags["numGzFile"])] if flags["compressFile"] else [flags[flag]]


def files(flags: Flags, flag: str, settings: Settings) -> list[LineFile]:
    """Return a reader for each of a flag's files, and warn of further shards that are not read."""
    read = present = flags["numGzFile"]
    while flags["compressFile"] and Location.parse(_shard(flags[flag], present)).is_file():
        present += 1
    if present > read:
        skipped = Location.parse(_shard(flags[flag], read))
        log.warning("%s is not read, since -numGzFile is %d. To read all, give -numGzFile %d.", skipped, read, present)
    return [LineFile(Location.parse(name), TextTask().columns(settings.data)) for name in paths(flags, flag)]


def require_apart(flag: str, outputs: Sequence[str], inputs: Mapping[str, Sequence[str]]) -> None:
    """Refuse if a file that `flag` writes is one that another flag reads, under whatever name."""
    for output in filter(Path.is_file, map(Path, outputs)):
        for other, names in inputs.items():
            read = (Path(found.path) for name in names if not (found := Location.parse(name)).scheme)
            if any(path.is_file() and path.samefile(output) for path in read):
                raise UserError(f"-{flag} would overwrite {output}, which belongs to -{other}. Choose another -{flag}.")


def _shard(prefix: str, number: int) -> str:
    return f"{prefix}{number:02}.gz"
