"""Reads N-Triples. An IRI is named without its angle brackets; blank nodes and literals are named as written."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyoxigraph import RdfFormat, parse

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.location import Location

BLOCK = 2**16  # triples


def read(path: Location, settings: DataSettings) -> Iterator[tuple[pa.Table, int]]:
    """Blocks of triples, each with the number that it left out for their literals."""
    with path.text(settings.encoding) as text:
        triples = parse(text, RdfFormat.N_TRIPLES, lenient=True)  # dumps are full of IRIs that are not quite valid
        try:
            while terms := [str(term) for triple in islice(triples, BLOCK) for term in triple.triple]:
                columns = [pa.array(terms[place::3]) for place in range(3)]
                block = pa.table([_bare(column) for column in columns], ["head", "relation", "tail"])
                kept = block if settings.literals else block.filter(pc.invert(pc.starts_with(columns[2], '"')))
                yield kept, len(block) - len(kept)
        except SyntaxError as error:
            raise UserError(f"{path}, line {error.lineno}: not N-Triples. {error.msg}") from None


def _bare(terms: pa.Array) -> pa.Array:
    return pc.if_else(pc.starts_with(terms, "<"), pc.utf8_slice_codeunits(terms, 1, -1), terms)
