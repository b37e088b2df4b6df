"""The files that a flag names."""

from dist_swsp.data.columns import Columns
from dist_swsp.data.location import Location
from dist_swsp.settings import Settings
from dist_swsp.starspace.flags import Flags
from dist_swsp.text.files import LineFile


def files(flags: Flags, flag: str, settings: Settings) -> list[LineFile]:
    names = [f"{flags[flag]}{i:02}.gz" for i in range(flags["numGzFile"])] if flags["compressFile"] else [flags[flag]]
    return [LineFile(Location.parse(name), Columns.of(settings)) for name in names]
