"""Defines what a task's evidence experts provide. They use only NumPy and SciPy, so a bundle can have them too."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
lazy from scipy.sparse import csr_array

from dist_swsp.core.answers import Reason
from dist_swsp.core.scoring import Pairs

type Arrays = Mapping[str, np.ndarray]  # all that was counted, by name
type Columns = dict[str, np.ndarray]  # features by name, each with a number for each pair
# It applies a function to each of some parts, which the ranks share among them, and returns all results in order.
type Share = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


type Names = Callable[[str, Sequence[int]], list[str]]  # it gives the names of some ids in a vocabulary


@dataclass(frozen=True)
class Findings:
    """What the experts have found for some queries. Nothing in it depends on the other queries."""

    proposed: Callable[[], Sequence[Pairs]]
    features: Callable[[Pairs], Columns]  # of any pairs
    reasons: Callable[[int, int, Names], list[Reason]]  # for one query and one candidate

    def __add__(self, other: Findings) -> Findings:
        return Findings(
            lambda: [*self.proposed(), *other.proposed()],
            lambda pairs: self.features(pairs) | other.features(pairs),
            lambda *pair: self.reasons(*pair) + other.reasons(*pair),
        )


class Experts(ABC):
    """A task's experts, which are counted from the records that a model was trained on.

    Queries reach them as *cases*, in whatever form the task likes.
    """

    breadth: ClassVar[int] = 40  # how many candidates the embeddings propose
    of_documents: ClassVar[bool] = False  # whether the candidates are free texts, and not names
    stand_alone: ClassVar[bool] = False  # whether they get a second gate, for queries that have no vector
    rising: ClassVar[tuple[str, ...]] = ()  # the features that may only raise a score
    prior: ClassVar[Mapping[str, float]] = {}  # the weights of some features before the gate has learned

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    @staticmethod
    @abstractmethod
    def count(dataset: Any, splits: Sequence[str], share: Share) -> Arrays:
        """Count some splits of a dataset. All ranks must call it together."""

    @abstractmethod
    def consult(self, cases: Any, documents: Any = None) -> Findings:
        """Look for evidence on some queries. If the candidates are free texts, `documents` are their cases."""

    def lacks_facts(self, candidates: np.ndarray) -> np.ndarray:
        """Mark the candidates that have only features. Their counts must look like those of one with a single fact."""
        return np.zeros(len(candidates), bool)

    def recognised(self, cases: Any, documents: Any = None) -> np.ndarray | bool:
        """Mark the queries that the experts can answer even if the embeddings know nothing of them."""
        return False

    def known(self, cases: Any) -> csr_array | None:
        """Return a matrix [queries, candidates] of the answers that are known already, and so are not proposed."""
        return None


def alone(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    """The `Share` of a single process."""
    return list(map(function, parts))


def stored(name: str, matrix: csr_array) -> dict[str, np.ndarray]:
    """Take a sparse matrix apart into arrays. `restored` joins them again."""
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": np.array(matrix.shape)}
    return {f"{name}.{part}": values for part, values in parts.items()}


def restored(name: str, arrays: Arrays) -> csr_array:
    data, indices, indptr, shape = (arrays[f"{name}.{part}"] for part in ("data", "indices", "indptr", "shape"))
    return csr_array((data, indices, indptr), tuple(shape))
