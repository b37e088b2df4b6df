"""Holds the query or the target of each line's pair, and makes bags of them for the model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dist_swsp.config.settings import ModelSettings
from dist_swsp.core.scoring import Lists
from dist_swsp.ranking.history import History
from dist_swsp.tasks.text.examples import Examples


@dataclass(frozen=True)
class Side:
    """Holds one side of each line's pair, the query or the target, as a mask over the line's features."""

    examples: Examples
    chosen: np.ndarray

    @cached_property
    def ids(self) -> np.ndarray:
        """The chosen features of all lines, end to end."""
        return self.examples.features[self.chosen].astype(np.int64)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of chosen features in each line."""
        return self.examples.count(self.chosen)

    def bags(self, model: ModelSettings, shift: int = 0) -> Lists:
        """Return a bag for each line, with weights scaled by its size and with `shift` added to its ids."""
        scales = (self.sizes.clip(1) ** -model.bag_power).astype(np.float32)
        weights = self.examples.weights[self.chosen] * scales.repeat(self.sizes)
        return Lists.ragged(self.ids + shift, self.sizes, weights)

    def history(self, features: int) -> History:
        """Return the features as a set for each line, from which masks of known answers are made."""
        return History.of_lists(self.sizes, self.ids, features)


def query_shift(model: ModelSettings, vocabulary: int) -> int:
    """Return the offset of a query's feature ids, which is 0 if queries and targets share one table."""
    return 0 if model.shared_tables else vocabulary
