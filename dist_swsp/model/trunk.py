"""The trunk holds what all spaces share about a feature: a base vector and two biases."""

from dataclasses import dataclass

from torch import Tensor

from dist_swsp.config.settings import ModelSettings
from dist_swsp.core.batch import Bags
from dist_swsp.model.gate import GateInputs
from dist_swsp.ops.runs import distinct
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.table import Field, Part, Rows, Table


@dataclass(frozen=True)
class Side:
    """Queries or candidates, with their base vectors and biases."""

    bags: Bags
    base: Tensor | None  # each space adds its own rows to the leading columns
    biases: Tensor | None  # as a query, and as an answer

    @property
    def query_bias(self) -> Tensor | None:
        return None if self.biases is None else self.biases[:, 0]

    @property
    def answer_bias(self) -> Tensor | None:
        return None if self.biases is None else self.biases[:, 1]


class Trunk:
    """The table of base vectors and biases, split over all ranks. It also has relation vectors, for the gate only."""

    def __init__(self, settings: ModelSettings, features: int, relations: int, group: Group) -> None:
        gated = settings.gated and settings.gate_input in ("query", "relation")  # the paper's gates read the spaces
        self.settings, self.features, self.relations, self.gated = settings, features, relations, gated
        self.width = max(s.dim for s in settings.signature) if settings.trunk else settings.gate_dim
        fields = {}
        if settings.trunk or gated:
            fields["vector"] = Field(self.width, "entity", settings.init_scale * 3**0.5)
        if settings.biases:
            fields["bias"] = Field(2, "relation")  # as a query, and as a candidate
        everyone = range(group.size)
        parts = [Part("trunk.entities", features, everyone), Part("trunk.relations", relations * gated, everyone)]
        self.table = Table(parts, fields, group)

    def read(self, queries: Bags, relations: Tensor, *candidates: Bags) -> tuple[GateInputs | None, list[Side]]:
        """Look up the gate's inputs, and a Side for the queries and for each set of candidates.

        All ranks must call it together.
        """
        sides = [queries, *candidates]
        if not self.table.fields:
            return None, [self._side(bags, {}) for bags in sides]
        used, relation_B = distinct(relations if self.gated else relations[:0], most=self.relations)
        relation_rows, *rows = self.table.lookup(Bags(used + self.features), *sides)
        gate_inputs = None
        if self.gated:  # base vectors serve the scores, which suffer if the gate moves them to balance its load
            query_vectors = rows[0]["vector"].detach() if self.settings.trunk else rows[0]["vector"]
            gate_inputs = GateInputs(relation_rows["vector"], relation_B, query_vectors)
        return gate_inputs, list(map(self._side, sides, rows))

    def read_candidates(self, bags: Bags) -> Side:
        """Look up candidates without any queries. All ranks must call it together."""
        return self.read(Bags(bags.ids[:0]), bags.ids[:0], bags)[1][1]

    def _side(self, bags: Bags, rows: Rows) -> Side:
        return Side(bags, rows["vector"] if self.settings.trunk else None, rows.get("bias"))
