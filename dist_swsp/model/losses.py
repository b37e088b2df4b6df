"""The losses of a target against its negatives.

To add a loss, write a function here and enter it in LOSSES; `train.loss` then accepts its name. The function takes the
targets' scores [B], the negatives' scores [B, C], the mask of valid negatives [B, C] and the training settings. It
returns each sample's loss [B]. Plain torch will do.

Wrap the entry in `Loss` if it reads a setting, or differs from the defaults there in another way.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from dist_swsp.config.settings import Settings, TrainSettings
from dist_swsp.core.errors import UserError
from dist_swsp.ops.negatives import MASKED, logsumexp, mean_excess, mean_softplus

LossFunction = Callable[[Tensor, Tensor, Tensor, TrainSettings], Tensor]
# It takes the targets' scores, the drawn negatives' scores [B, H], how far their logits are above those by which they
# were drawn, and the logsumexp [B] of all the logits in that draw.
FocusedFunction = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Loss:
    """A loss function, with what the trainer needs to know about it."""

    function: LossFunction
    reads: tuple[str, ...] = ()  # the `train` settings that it uses; with "scale", the scores are multiplied by that
    pointwise: bool = False  # whether it compares scores with zero, and not with the target's score
    exhaustive: bool = False  # whether its negatives are all candidates, and not a sample of them
    corrected: bool = False  # whether the log odds of being drawn are subtracted from the scores
    focused: FocusedFunction | None = None  # its form for `train.focus`, if it weighs the negatives by a softmax

    def __call__(self, target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
        return self.function(target_B, negatives_BC, valid_BC, settings)

    def of_self(self, target_B: Tensor, self_score_B: Tensor) -> Tensor:
        """Return the loss of scoring each query highly as its own answer."""
        return F.softplus(self_score_B if self.pointwise else self_score_B - target_B)


def logistic(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Return the logistic loss (equation 14 of the paper), averaged over the target and its negatives."""
    count_B = valid_BC.sum(1)
    return (F.softplus(-target_B) + count_B * mean_softplus(negatives_BC, valid_BC, 0.0)) / (1 + count_B)


def adversarial(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Return the self-adversarial loss (Sun et al. 2019), in which harder negatives weigh more."""
    return F.softplus(-target_B) + mean_softplus(negatives_BC, valid_BC, settings.temperature)


def softmax(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Return the cross-entropy. It is the full softmax when the negatives are all candidates."""
    return F.softplus(logsumexp(negatives_BC, valid_BC) - target_B)


def focused_adversarial(target_B: Tensor, drawn_BH: Tensor, rises_BH: Tensor, logsumexp_B: Tensor) -> Tensor:
    """Estimate `adversarial` from negatives that were drawn by their weights in it."""
    of_drawn_B = (rises_BH.detach().softmax(1) * F.softplus(drawn_BH)).sum(1)
    return F.softplus(-target_B) + of_drawn_B * (logsumexp_B > MASKED)


def focused_softmax(target_B: Tensor, drawn_BH: Tensor, rises_BH: Tensor, logsumexp_B: Tensor) -> Tensor:
    """Estimate `softmax` from negatives that were drawn by their weights in it."""
    return F.softplus(logsumexp_B + rises_BH.logsumexp(1) - math.log(rises_BH.shape[1]) - target_B)


def hinge(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Return the hinge loss (equation 16 of the paper, with its sign corrected), averaged over the negatives."""
    excess_BC = (negatives_BC + (settings.margin - target_B)[:, None]).relu()
    return (excess_BC * valid_BC).sum(1) / valid_BC.sum(1).clamp_min(1)


def margin(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Return StarSpace's loss: the hinge averaged over the negatives that violate it, so the last few still count."""
    return mean_excess(negatives_BC, target_B - settings.margin, valid_BC)


def bpr(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Return the loss of Bayesian personalised ranking (Rendle et al. 2009), averaged over the negatives."""
    return mean_softplus(negatives_BC - target_B[:, None], valid_BC, 0.0)


LOSSES: dict[str, LossFunction] = {
    "logistic": Loss(logistic, pointwise=True),
    "adversarial": Loss(adversarial, reads=("temperature",), pointwise=True, focused=focused_adversarial),
    "hinge": Loss(hinge, reads=("margin",)),
    "margin": Loss(margin, reads=("margin",)),
    "bpr": bpr,
    "softmax": Loss(softmax, reads=("scale",), corrected=True, focused=focused_softmax),
    "full_softmax": Loss(softmax, reads=("scale",), exhaustive=True, focused=focused_softmax),
}


def loss_named(name: str) -> Loss:
    """Return the loss of this name, or raise a UserError that lists the known ones."""
    if name not in LOSSES:
        raise UserError(f"Invalid setting: train.loss={name!r} is not one of {', '.join(map(repr, LOSSES))}.")
    loss = LOSSES[name]
    return loss if isinstance(loss, Loss) else Loss(loss)


def can_focus(settings: Settings) -> bool:
    """Tell whether `train.focus` works with a run's loss and gate."""
    by_pair = settings.model.gated and settings.model.gate_input == "pair"
    return bool(loss_named(settings.train.loss).focused) and not by_pair
