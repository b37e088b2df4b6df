"""Reads N-Triples, Turtle and N-Quads as triples of names.

An IRI is named without its angle brackets, and a literal or a labelled blank node as it is written in N-Triples.
A relative IRI in Turtle stays relative unless the file has a `@base`, so no name depends on where the file lies.
The graph of a quad is ignored.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyoxigraph import RdfFormat, Triple, parse

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.location import Location

FORMATS: dict[str, RdfFormat] = {
    ".nt": RdfFormat.N_TRIPLES,
    ".ttl": RdfFormat.TURTLE,
    ".nq": RdfFormat.N_QUADS,
}  # by the name's ending
BLOCK = 2**16  # triples
TRIPLE_TERM = "<<( )>>"  # stands for any triple that RDF 1.2 nests in another
RANDOM_LABEL = re.compile(r"_:[0-9a-f]{16,32}")  # what the parser calls a blank node that has no label
# Dumps are full of IRIs that are not quite valid, so all that is asked of one is a scheme and no white space.
ABSOLUTE_IRI = r"(^|\^\^)<[a-zA-Z][a-zA-Z0-9+.-]*:[^\x00- ]*>$"


def read(path: Location, settings: DataSettings) -> Iterator[tuple[pa.Table, int]]:
    """Yield blocks of triples, each with the number that it left out for a literal or a triple term."""
    syntax = FORMATS[path.ending]
    anonymous, done = _AnonymousNodes(path), 0
    for terms in _terms(path, settings.encoding, syntax):
        if syntax == RdfFormat.TURTLE:
            terms = list(map(anonymous.rename, terms))
        else:
            _require_absolute(path, settings.encoding, pa.array(terms), done)
        columns = [pa.array(terms[place::3]) for place in range(3)]
        left_out = pc.equal(columns[2], TRIPLE_TERM)
        if not settings.literals:
            left_out = pc.or_(left_out, pc.starts_with(columns[2], '"'))
        block = pa.table([_bare(column) for column in columns], ["head", "relation", "tail"])
        done += len(block)
        yield block.filter(pc.invert(left_out)), left_out.true_count


def blank_node_notes(paths: Sequence[Location], settings: DataSettings) -> list[str]:
    """Read the RDF files among `paths` again if there are several, and return what `shared_blank_nodes` says."""
    if len(files := [path for path in paths if path.ending in FORMATS]) < 2:
        return []
    nodes = {str(path): {node for block, _ in read(path, settings) for node in blank_nodes(block)} for path in files}
    return shared_blank_nodes(nodes)


def blank_nodes(block: pa.Table) -> set[str]:
    """Return the names of the blank nodes in a block of triples."""
    names = pa.chunked_array(block["head"].chunks + block["tail"].chunks, pa.string())
    return set(names.filter(pc.starts_with(names, "_:")).unique().to_pylist())


def shared_blank_nodes(nodes_by_file: Mapping[str, set[str]]) -> list[str]:
    """Return a sentence for the summary if two files use the same label for a blank node, or else none."""
    seen: set[str] = set()
    for path, nodes in nodes_by_file.items():
        if label := min(nodes & seen, default=None):
            earlier = next(other for other, some in nodes_by_file.items() if label in some)
            return [
                f"The blank node {label} is in both {earlier} and {path}. Such nodes are read as one entity, which is "
                "right if one dump was cut into these files. If not, give each file's blank nodes labels of their own"
            ]
        seen |= nodes
    return []


class _AnonymousNodes:
    """Names Turtle's `[]` and list nodes by their file and their order in it, so that each run gives the same names."""

    def __init__(self, path: Location) -> None:
        self.path, self.numbers = path, dict[str, int]()

    @cached_property
    def file_id(self) -> str:
        """A hash of the file's name and content, which stays the same when the file is moved."""
        return hashlib.sha256(f"{self.path.path.name} {self.path.version()}".encode()).hexdigest()[:12]

    def rename(self, term: str) -> str:
        """Return a term's lasting name. No label in a file can be the same, as labels have no `#`."""
        if not RANDOM_LABEL.fullmatch(term):
            return term
        return f"_:{self.file_id}#{self.numbers.setdefault(term, len(self.numbers) + 1)}"


def _terms(path: Location, encoding: str, syntax: RdfFormat) -> Iterator[list[str]]:
    """Yield the subject, the predicate and the object of each triple in turn, a block at a time."""
    with path.text(encoding) as text:
        quads = parse(text, syntax, lenient=True)
        try:
            while terms := [
                TRIPLE_TERM if type(term) is Triple else str(term)
                for quad in islice(quads, BLOCK)
                for term in quad.triple
            ]:
                yield terms
        except SyntaxError as error:
            raise UserError(f"{path}, line {error.lineno}: not {syntax.name}. {error.msg}") from None


def _require_absolute(path: Location, encoding: str, terms: pa.Array, done: int) -> None:
    """Refuse a relative IRI, or one with white space, in a file of one triple a line, after `done` triples."""
    has_iri = pc.and_(pc.ends_with(terms, ">"), pc.not_equal(terms, TRIPLE_TERM))
    bad = pc.index(pc.and_not(has_iri, pc.match_substring_regex(terms, ABSOLUTE_IRI)), True).as_py()
    if bad >= 0:
        with path.text(encoding) as text:
            lines = (number for number, line in enumerate(text, 1) if line.strip()[:1] not in ("", "#"))
            line = next(islice(lines, done + bad // 3, None), "?")
        raise UserError(
            f"{path}, line {line}: {terms[bad].as_py()[-200:]} has a space or lacks a scheme such as http:, so it is "
            "not an absolute IRI. Write a space as %20. Relative IRIs are allowed in Turtle, whose files end in .ttl."
        )


def _bare(terms: pa.Array) -> pa.Array:
    """Drop the angle brackets of IRIs. Turtle's `<>`, the document itself, keeps them so that it has a name."""
    bracketed = pc.and_(pc.starts_with(terms, "<"), pc.not_equal(terms, "<>"))
    return pc.if_else(bracketed, pc.utf8_slice_codeunits(terms, 1, -1), terms)
