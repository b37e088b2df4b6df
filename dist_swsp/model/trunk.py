"""The trunk holds what all spaces share about a feature: a base vector and two biases."""

from dataclasses import dataclass

from torch import Tensor

from dist_swsp.config.settings import ModelSettings
from dist_swsp.core.batch import Bags
from dist_swsp.model.gate import GateInputs
from dist_swsp.ops.runs import distinct
from dist_swsp.parallel.exchange import Exchange
from dist_swsp.parallel.table import Field, Part, Rows, Table


@dataclass(frozen=True)
class Side:
    """Queries or candidates, with their base vectors and biases."""

    bags: Bags
    rows: Rows  # of the trunk's table; they may not have been fetched yet
    settings: ModelSettings

    @property
    def base(self) -> Tensor | None:
        """The base vectors. Each space adds its own rows to their leading columns, or to its family's slice."""
        return self.rows["vector"] if self.settings.trunk else None

    @property
    def biases(self) -> Tensor | None:
        """Two biases for each bag: as a query, and as an answer."""
        return self.rows["bias"] if self.settings.biases else None

    @property
    def query_bias(self) -> Tensor | None:
        return None if self.biases is None else self.biases[:, 0]

    @property
    def answer_bias(self) -> Tensor | None:
        return None if self.biases is None else self.biases[:, 1]


class Trunk:
    """The table of base vectors and biases, split over all ranks. It also has relation vectors, for the gate only."""

    def __init__(self, settings: ModelSettings, features: int, relations: int, exchange: Exchange) -> None:
        # Other gates read the spaces' rows or their relations.
        gated = settings.gated and settings.gate_input in ("query", "relation") and not settings.grown
        self.slices = (settings.k or 1) if settings.grown else 1  # each family of a grown model has its own columns
        self.settings, self.features, self.relations, self.gated = settings, features, relations, gated
        self.width = self.slices * max(s.dim for s in settings.signature) if settings.trunk else settings.gate_dim
        fields = {}
        if settings.trunk or gated:
            fields["vector"] = Field(self.width, "entity", settings.init_scale * 3**0.5)
        if settings.biases:
            fields["bias"] = Field(2, "relation")  # as a query, and as a candidate
        parts = [Part("trunk.entities", features), Part("trunk.relations", relations * gated)]
        self.table = Table(parts, fields, exchange)

    def read(self, queries: Bags, relations: Tensor, *candidates: Bags) -> tuple[GateInputs | None, list[Side]]:
        """Return the gate's inputs, and a Side for the queries and for each set of candidates.

        All ranks must call it together. The rows are fetched at once only if the gate needs them. Otherwise they travel
        with the spaces' rows.
        """
        sides = [self.request(bags) for bags in (queries, *candidates)]
        if not self.gated:
            return None, sides
        used, relation_B = distinct(relations, most=self.relations)
        (relation_rows,) = self.table.lookup(Bags(used + self.features))
        # Base vectors serve the scores, which suffer if the gate moves them to balance its load.
        vectors = sides[0].rows["vector"].detach() if self.settings.trunk else sides[0].rows["vector"]
        return GateInputs(relation_rows["vector"], relation_B, vectors), sides

    def request(self, bags: Bags, local: bool = False) -> Side:
        """Ask for some bags' rows, as `Table.request` does."""
        (rows,) = self.table.request(bags, local=local)
        return Side(bags, rows, self.settings)
