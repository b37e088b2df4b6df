"""The scoring functions, by which a space compares queries with candidates.

To add a score, subclass `Score` here and enter an instance in SCORES; `model.score` then accepts its name. Declare a
relation's parameters in `relation_fields`, apply them to the heads in `encode`, and override `compare` unless it is an
inner product. Plain torch will do, and `DistMult` is a short example.

Shapes are as in candidates.py. The biases are added later, to the spaces' combined score.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.config.signature import Space
from dist_swsp.core import geometry
from dist_swsp.core.errors import UserError, suggest
from dist_swsp.core.geometry import dot, square
from dist_swsp.model.candidates import AnyCandidates, Groups
from dist_swsp.ops.distance import shifted_closeness
from dist_swsp.ops.products import squares, unit
from dist_swsp.ops.rotation import multiply
from dist_swsp.ops.rows import pick
from dist_swsp.ops.runs import singles
from dist_swsp.ops.translation import translate
from dist_swsp.parallel.table import Field, Rows

Terms = tuple[Tensor, ...]


class Score:
    """Scores by <h, t>, whatever the relation. It is also the base class of the other scores."""

    curved = False  # whether it also works in P and D spaces
    distance = False  # such scores are never positive, so they need biases
    bilinear = False  # whether one matrix product scores all relations between two entities
    multiple = 1  # a space's dimension must be a multiple of this
    parts = 1  # neighbouring coordinates that make one number
    not_for_gate: tuple[str, ...] = ()  # relation fields that the paper's gates do not read

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        """Declare a relation's parameters in one space. `spread` is the range of an entity's initial values."""
        return {}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        """Apply the relations to the heads, and return all that `compare` needs of the queries.

        `relations_G` has a row for each group, and `groups.runs.members` gives each query's group.
        """
        return (heads_MD,)

    def compare(self, queries: Terms, groups: Groups, candidates: AnyCandidates) -> Tensor:
        """Return the scores [M, C] of encoded queries against candidates. Higher is better."""
        return candidates.inner(queries[0], groups)

    def nearness(self, query_1D: Tensor, vectors_CD: Tensor, k: Tensor) -> Tensor:
        """Return how near [C] some neighbours are: minus the squared distance if it scores by one, else the cosine."""
        if not self.distance:
            return F.cosine_similarity(query_1D, vectors_CD)
        squared = geometry.squared_distance(geometry.expmap0(query_1D, k), geometry.expmap0(vectors_CD, k), k)
        return -squared[:, 0] * geometry.chord_scale(k) / 4  # an `E` distance is half of the flat limit

    def factors(self, relations_G: Rows) -> list[Tensor]:
        """Return the relations' vectors that regularisation shrinks."""
        return []

    def between(self, heads_MD: Tensor, tails_MD: Tensor) -> Tensor:
        """Return the vector whose inner product with a relation's factor is the score. A bilinear score needs it."""
        raise NotImplementedError

    def size(self, vectors: Tensor, power: int) -> Tensor:
        """Return each row's sum of moduli to the power 2 or 3, for regularisation."""
        if power == 2:
            return squares(vectors)
        moduli = vectors.unflatten(1, (-1, self.parts)).square().sum(2).clamp_min(geometry.FLAT)
        return (moduli * moduli.sqrt()).sum(1)


class Cosine(Score):
    """Scores by <h, t> / |h| |t|, which is 0 for an empty bag."""

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        return (unit(heads_MD),)

    def compare(self, queries: Terms, groups: Groups, candidates: AnyCandidates) -> Tensor:
        return candidates.units.inner(queries[0], groups)


class Additive(Score):
    """Scores by <h + r, t>, as StarSpace does with a bag of an entity and a relation."""

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        return {"shift": Field(dim, "relation", spread)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        return (heads_MD + pick(relations_G["shift"], groups.runs.members),)


class DistMult(Score):
    """Scores by <h r, t>, where h r is the elementwise product."""

    bilinear = True

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        # From near the identity, a symmetric relation would learn to rank the query itself first.
        return {"factor": Field(dim, "relation", 1.0)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        return (heads_MD * pick(relations_G["factor"], groups.runs.members),)

    def factors(self, relations_G: Rows) -> list[Tensor]:
        return [relations_G["factor"]]

    def between(self, heads_MD: Tensor, tails_MD: Tensor) -> Tensor:
        return heads_MD * tails_MD


class ComplEx(Score):
    """Scores by Re <h r, conj t>, with a vector's neighbouring coordinates as real and imaginary parts."""

    bilinear, multiple, parts = True, 2, 2

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        return {"real": Field(dim // 2, "relation", 1.0), "imag": Field(dim // 2, "relation", 1.0)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        return (multiply(heads_MD, relations_G["real"], relations_G["imag"], groups.runs),)

    def factors(self, relations_G: Rows) -> list[Tensor]:
        return [torch.stack([relations_G["real"], relations_G["imag"]], dim=2).flatten(1)]

    def between(self, heads_MD: Tensor, tails_MD: Tensor) -> Tensor:
        heads, tails = (torch.view_as_complex(rows.unflatten(1, (-1, 2))) for rows in (heads_MD, tails_MD))
        return torch.view_as_real(heads.conj() * tails).flatten(1)


class QuatE(DistMult):
    """Scores by <h ⊗ r / |r|, t>, with a vector's quarters as the parts of quaternions."""

    bilinear, multiple = False, 4

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        units_G = F.normalize(relations_G["factor"].unflatten(1, (4, -1)), dim=1).flatten(1)
        (a, b, c, d), (p, q, u, v) = heads_MD.chunk(4, dim=1), pick(units_G, groups.runs.members).chunk(4, dim=1)
        real, i = a * p - b * q - c * u - d * v, a * q + b * p + c * v - d * u
        j, k = a * u - b * v + c * p + d * q, a * v + b * u - c * q + d * p
        return (torch.cat([real, i, j, k], dim=1),)

    def factors(self, relations_G: Rows) -> list[Tensor]:
        return []


class Distance(Score):
    """Scores by -d²(exp h, exp t), whatever the relation. This is equation 15 of the paper."""

    curved = distance = True

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        no_shift = heads_MD.new_zeros(len(groups.space_G), heads_MD.shape[1])
        return translate(heads_MD, no_shift, no_shift, groups.curvature_G1, groups.runs)

    def compare(self, queries: Terms, groups: Groups, candidates: AnyCandidates) -> Tensor:
        vectors, constant, slope = queries
        return candidates.closeness(vectors, constant, slope, groups)


class SwisE(Distance):
    """Scores by -d²(Rot(exp h ⊕ exp alpha) ⊕ exp beta, exp t), the paper's equations 12 and 13.

    In an E space it is RotE, and in a P space RotH.
    """

    not_for_gate = ("angle",)

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        shift = Field(dim, "relation", spread)
        return {"alpha": shift, "beta": shift, "angle": Field(max(dim // 2, 1), "relation", math.pi)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        turn = relations_G["angle"].cos(), relations_G["angle"].sin()
        # Rotations commute with exp and ⊕, so the head and alpha can be rotated first.
        heads = multiply(heads_MD, *turn, groups.runs)
        alpha = multiply(relations_G["alpha"], *turn, singles(groups.space_G))
        return translate(heads, alpha, relations_G["beta"], groups.curvature_G1, groups.runs)


class MuR(Score):
    """Scores by -d²(exp(h r), exp t ⊕ exp shift). In an E space it is MuRE, and in a P space MuRP."""

    curved = distance = True

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        return {"factor": Field(dim, "relation", 1.0), "shift": Field(dim, "relation", spread)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        k, members = groups.runs.spread(groups.curvature_G1), groups.runs.members
        query = geometry.expmap0(heads_MD * pick(relations_G["factor"], members), k)
        shift = pick(geometry.expmap0(relations_G["shift"], groups.curvature_G1), members)
        return query, shift, square(query), dot(query, shift), square(shift), k

    def compare(self, queries: Terms, groups: Groups, candidates: AnyCandidates) -> Tensor:
        query, shift, *scalars = queries
        by_pair = candidates.inner(query, groups), candidates.inner(shift, groups), candidates.squares(groups)
        return shifted_closeness(*torch.broadcast_tensors(*by_pair, *scalars))[0]


class TransE(Additive):
    """Scores by -|h + r - t|, in the L1 norm."""

    distance = True

    def compare(self, queries: Terms, groups: Groups, candidates: AnyCandidates) -> Tensor:
        return -candidates.separations(queries[0], groups, paired=False)


class RotatE(Score):
    """Scores by minus the summed moduli of h exp(i angle) - t. A vector's halves are its real and imaginary parts."""

    distance, multiple = True, 2

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        return {"angle": Field(dim // 2, "relation", math.pi)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> Terms:
        paired, angle = torch.stack(heads_MD.chunk(2, dim=1), dim=2).flatten(1), relations_G["angle"]
        return (multiply(paired, angle.cos(), angle.sin(), groups.runs).unflatten(1, (-1, 2)).mT.flatten(1),)

    def compare(self, queries: Terms, groups: Groups, candidates: AnyCandidates) -> Tensor:
        return -candidates.separations(queries[0], groups, paired=True)


SCORES: dict[str, Score] = {
    "swise": SwisE(),
    "mur": MuR(),
    "distance": Distance(),
    "transe": TransE(),
    "rotate": RotatE(),
    "dot": Score(),
    "cosine": Cosine(),
    "additive": Additive(),
    "distmult": DistMult(),
    "complex": ComplEx(),
    "quate": QuatE(),
}


def score_named(name: object) -> Score:
    """Return the score of this name, or raise a UserError that lists the known ones."""
    if not isinstance(name, str) or name not in SCORES:
        known = f"{', '.join(map(repr, SCORES))}.{suggest(str(name), SCORES)}"
        raise UserError(f"Invalid setting: the score {name!r} is not one of {known}")
    return SCORES[name]


def score_of(space: Space) -> Score:
    """Return a space's score, after checking that it works in that kind of space and in that dimension."""
    score = score_named(space.score)
    if (space.kind != "E" and not score.curved) or space.dim % score.multiple:
        size = {1: "", 2: " of even dimension"}.get(score.multiple, f" whose dimension {score.multiple} divides")
        raise UserError(f"Invalid setting: the score {space.score} needs E spaces{size}, but model.spaces has {space}.")
    return score
