"""The negatives that all samples of a step share."""

import numpy as np
import torch
from torch import Tensor

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import to_device
from dist_swsp.model.losses import loss_named
from dist_swsp.ops import keyed


def count_negatives(candidates: int, settings: Settings) -> int:
    """Count the negatives of a step."""
    return candidates if loss_named(settings.train.loss).exhaustive else settings.train.negatives


def uniform_negatives(step: int, candidates: int, settings: Settings) -> np.ndarray:
    """Draw a step's negatives uniformly, without holding anything for each candidate."""
    draws = torch.arange(count_negatives(candidates, settings))
    if not loss_named(settings.train.loss).exhaustive:
        draws = keyed.integers(keyed.key(settings.seed, "negatives", step), draws, candidates)
    return draws.numpy()


class Sampler:
    """Draws candidates, on the host, by how often each is a target in training. If they are few, it takes all."""

    def __init__(
        self,
        counts: np.ndarray,
        settings: Settings,
        first: int = 0,
        types: np.ndarray | None = None,
        skipped: np.ndarray | None = None,
    ) -> None:
        """`first` is the id of the first candidate. Their `types` share the draws by the roots of their counts.

        `skipped` is a mask of the candidates that are never drawn.
        """
        self.kept = None if skipped is None else np.flatnonzero(~skipped)
        if self.kept is not None:
            counts, types = counts[self.kept], None if types is None else types[self.kept]
        self.settings, self.first, train = settings, first, settings.train
        self.uniform = not train.popularity and types is None
        self.exhaustive = loss_named(train.loss).exhaustive or (not self.uniform and len(counts) <= train.negatives)
        weights = (counts + 1.0) ** (0 if self.exhaustive else train.popularity)
        if types is not None and not self.exhaustive:
            weights *= (np.bincount(types, counts + 1.0) ** 0.5 / np.bincount(types, weights).clip(1e-30))[types]
        self.bounds, self.log_odds = weights.cumsum() / weights.sum(), np.log(weights / weights.mean(), dtype="f")

    def draw(self, step: int) -> np.ndarray:
        """Draw a step's negatives. The draws by popularity are stratified, so they vary less than independent ones."""
        if self.exhaustive:
            drawn = np.arange(len(self.bounds))
        elif self.uniform:
            drawn = uniform_negatives(step, len(self.bounds), self.settings)
        else:
            strata = np.arange(self.settings.train.negatives)
            within = keyed.fractions(keyed.key(self.settings.seed, "negatives", step), strata)
            drawn = self.bounds[:-1].searchsorted((strata + within) / len(strata))
        return self.first + (drawn if self.kept is None else self.kept[drawn])

    def odds(self, ids: np.ndarray) -> np.ndarray:
        """Return the logarithms of some candidates' odds of being drawn."""
        places = ids - self.first if self.kept is None else self.kept.searchsorted(ids - self.first)
        return self.log_odds.take(places, mode="clip")


def corrections(settings: Settings, device: torch.device, *log_odds: np.ndarray) -> tuple[Tensor, ...]:
    """Return the log odds that a batch needs. Without them, a softmax would learn to avoid popular candidates."""
    needed = loss_named(settings.train.loss).corrected and any(odds.any() for odds in log_odds)
    return tuple(to_device(odds, device) for odds in log_odds) if needed else ()
