"""Fits the evidence gate and the probabilities to the shortlists of held-out queries."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.core.scoring import Pairs, Scorer
from dist_swsp.evidence.calibration import RIVALS, Calibration
from dist_swsp.evidence.experts import Columns, Experts
from dist_swsp.evidence.gate import FOLDS, Gate, judge
from dist_swsp.evidence.ragged import Array, distinct, is_among, keys_of, pairs_of
from dist_swsp.evidence.shortlist import Shortlist, leading, marked
from dist_swsp.evidence.store import Fitted
from dist_swsp.ranking.exams import Exam

FEWEST, FEWEST_FOR_GATE = 10, 50  # queries with an answer in their shortlist
CALIBRATED = 6000  # queries, at most
HIDDEN = 24
PAIRS = 2**13  # in a step, on average
PASSES, STEPS = 12, range(60, 281)  # over the queries, within these numbers of steps
RATE = 0.02
SHARED_DECAY, RELATION_DECAY = 4.0, 6.0  # against the loss of all queries, so they matter less with more of those
POINTWISE, RARE = (
    0.05,
    -5.0,
)  # the weight of a logistic loss, which makes queries' scores comparable, and its first bias
CREDIT = 0.4  # added to the embeddings' weight, times the share of their training that the gate has not seen
ABSENT = -50.0  # the score of padding, relative to the best


@dataclass(frozen=True)
class Sheet:
    """The shortlists of held-out queries, and which of their candidates are right."""

    pairs: Pairs
    right: Array
    embeddings: Array
    columns: Columns
    relations: Array  # this and the rest are by query
    folds: Array
    sizes: Array  # features
    answers: Array  # also those that are not in the shortlist
    has_rivals: bool

    def apart(self, kinds: Array) -> Sheet:
        """Make two queries of each, so that a candidate competes only with those of its own kind, True or False."""
        order = (2 * self.pairs.queries + kinds).argsort(kind="stable")
        pairs = Pairs((2 * self.pairs.queries + kinds)[order], self.pairs.candidates[order])
        relations, folds, sizes, answers = (v.repeat(2) for v in (self.relations, self.folds, self.sizes, self.answers))
        columns = {name: values[order] for name, values in self.columns.items()}
        return Sheet(
            pairs, self.right[order], self.embeddings[order], columns, relations, folds, sizes, answers, self.has_rivals
        )


def sheet_of(scorer: Scorer, experts: Experts | None, exams: Iterable[Exam]) -> Sheet:
    """Make the shortlists of some exams, without the queries that `predict` would not answer.

    All ranks must call it together.
    """
    parts, features, done = [], [], 0
    for exam in exams:
        queries, answers, columns = exam.queries, keys_of(exam.answers), {}
        if experts:
            shortlist = Shortlist(scorer, experts, queries, exam.candidates)
            keys, embeddings = shortlist.keys, shortlist.embeddings
        else:
            keys, embeddings = _by_embeddings(scorer, exam)
        pairs, right = pairs_of(keys), is_among(np.sort(answers), keys)
        kept = (right | ~marked(exam.hidden, pairs, len(exam.candidates))) & ~exam.untrained[pairs.queries]
        pairs, embeddings = Pairs(pairs.queries[kept], pairs.candidates[kept]), embeddings[kept]
        if experts:
            columns = shortlist.columns(pairs, embeddings)
        counts = np.bincount(exam.answers.queries, minlength=len(exam.untrained)) * ~exam.untrained
        by_query = queries.relations, queries.folds, queries.bags.lengths, counts
        parts.append((done + pairs.queries, pairs.candidates, right[kept], embeddings, *by_query))
        features.append(columns)
        done, has_rivals = done + len(counts), exam.candidates.documents is None
    rows, candidates, right, embeddings, relations, folds, sizes, counts = map(np.concatenate, zip(*parts, strict=True))
    columns = {name: np.concatenate([some[name] for some in features], dtype=np.float32) for name in features[0]}
    return Sheet(Pairs(rows, candidates), right, embeddings, columns, relations, folds, sizes, counts, has_rivals)


def _by_embeddings(scorer: Scorer, exam: Exam) -> tuple[Array, Array]:
    """Return the keys and the scores of the embeddings' best candidates, and of the answers, which may be hidden."""
    asked = exam.queries.bags, exam.queries.relations, exam.candidates.bags
    found = scorer.best(*asked, RIVALS, exam.hidden, exam.answers)
    is_there = found.scores > -np.inf
    keys = np.append(keys_of(Pairs(np.nonzero(is_there)[0], found.ids[is_there])), keys_of(exam.answers))
    keys, first = np.unique(keys, return_index=True)
    is_trained = pairs_of(keys).candidates < exam.candidates.trained
    return keys[is_trained], np.append(found.scores[is_there], found.also)[first[is_trained]]


def fitted(sheet: Sheet, experts: Experts | None, relations: int, by_answer: bool, seed: int, trained: float) -> Fitted:
    """Fit the gate and the probabilities. Each answer counts the same if `by_answer`, and otherwise each query.

    The sheet's embeddings have had the share `trained` of the training of those that the gate will be used with.
    """
    gate, answerable = None, distinct(sheet.pairs.queries[sheet.right])
    if experts and len(answerable) >= FEWEST_FOR_GATE and len(set(sheet.folds[answerable])) == FOLDS:
        # A split may hold out all facts of some things. The gate must not learn that having none makes an answer.
        is_new = experts.lacks_facts(sheet.pairs.candidates)
        gate = _helpful_gate(sheet.apart(is_new) if is_new.any() else sheet, experts, relations, by_answer, seed)
    if gate:
        credit = np.float32(CREDIT * (1 - trained)) * np.equal(gate.features, "embeddings")
        gate = replace(gate, arrays={**gate.arrays, "linear": gate.arrays["linear"] + credit})
    scores = {"embeddings": sheet.embeddings} | ({"gate": _crossed(gate, sheet)} if gate else {})
    calibrations = {name: _calibration(sheet, values) for name, values in scores.items() if len(answerable) >= FEWEST}
    if by_answer:  # for triples, which belong to two queries and are compared across them
        apart = replace(sheet, has_rivals=False)
        calibrations = {
            name: replace(one, alone=_calibration(apart, scores[name])) for name, one in calibrations.items()
        }
    return Fitted(gate, calibrations, {"queries": int(np.count_nonzero(sheet.answers)), "used": bool(gate)})


def _helpful_gate(sheet: Sheet, experts: Experts, relations: int, by_answer: bool, seed: int) -> Gate | None:
    """Fit the gate, and return it if it ranks better than the embeddings where it has not seen the queries."""
    weights = np.ones(len(sheet.answers)) if by_answer else 1 / sheet.answers.clip(1)
    gate = _gate(sheet, experts, relations, weights, seed)
    alone, combined = (
        _reciprocal_ranks(_rivals(sheet, s)[1]) @ weights for s in (sheet.embeddings, _crossed(gate, sheet))
    )
    if combined <= alone:
        return None
    counted = replace(
        sheet, columns={n: values for n, values in sheet.columns.items() if not n.startswith("embeddings")}
    )
    return replace(gate, alone=_gate(counted, experts, relations, weights, seed)) if experts.stand_alone else gate


def _crossed(gate: Gate, sheet: Sheet) -> Array:
    return gate.scores(sheet.columns, sheet.relations[sheet.pairs.queries], sheet.folds[sheet.pairs.queries])


def _calibration(sheet: Sheet, scores: Array) -> Calibration:
    rivals, right = _rivals(sheet, scores)
    asked = np.flatnonzero(rivals[:, 0] > -np.inf)
    asked = asked[:: -(-len(asked) // CALIBRATED)]
    return Calibration.fit(
        rivals[asked], right[asked], sheet.sizes[asked], int(sheet.answers[asked].sum()), sheet.has_rivals
    )


def _rivals(sheet: Sheet, scores: Array) -> tuple[Array, Array]:
    """Return each query's best scores, and whether each is that of an answer."""
    top, places = leading(Pairs(sheet.pairs.queries, np.arange(len(scores))), scores, len(sheet.answers), RIVALS)
    return top, np.append(sheet.right, False)[places] & (top > -np.inf)


def _reciprocal_ranks(right_QR: Array) -> Array:
    return (right_QR / (1 + (~right_QR).cumsum(1))).sum(1)


def _gate(sheet: Sheet, experts: Experts, relations: int, weights: Array, seed: int) -> Gate:
    names = [name for name in sheet.columns if name not in experts.rising]
    means, spreads = (np.array([how(sheet.columns[name]) for name in names], np.float32) for how in (np.mean, np.std))
    gate = Gate(names, experts.rising, {"mean": means, "spread": np.where(spreads > 1e-5, spreads, np.float32(1e9))})
    prior = torch.tensor([({"embeddings": 1.0} | dict(experts.prior)).get(name, 0.0) for name in names])
    inputs, random = gate.inputs(sheet.columns), np.random.default_rng(seed)
    # A network would not carry over to texts of other lengths, and a search is often asked about those.
    shape = relations, HIDDEN * sheet.has_rivals, len(experts.rising)
    folds = [
        _fit(_batches(sheet, inputs, weights, fold, random), prior.float(), *shape, random) for fold in range(FOLDS)
    ]
    return replace(gate, arrays=dict(gate.arrays) | {name: np.stack([one[name] for one in folds]) for name in folds[0]})


def _batches(
    sheet: Sheet, inputs: tuple[Array, Array], weights: Array, fold: int, random: np.random.Generator
) -> list[list[Tensor]]:
    """Put a fold's queries into padded batches. Those of one batch have about as many candidates."""
    starts = sheet.pairs.queries.searchsorted(np.arange(len(sheet.answers) + 1))
    queries, lengths = distinct(sheet.pairs.queries[sheet.right]), np.diff(starts)
    queries = queries[sheet.folds[queries] == fold]
    queries = queries[np.argsort(lengths[queries] * random.uniform(0.8, 1.2, len(queries)))]
    batches = []
    for some in np.array_split(queries, min(-(-lengths[queries].sum() // PAIRS), len(queries))):
        columns = np.arange(lengths[some].max())
        present = columns < lengths[some, None]
        places = (starts[some, None] + columns) * present
        right = sheet.right[places] & present
        parts = *(values[places] for values in inputs), sheet.relations[some, None], present & ~right
        batches.append([*map(torch.from_numpy, parts), torch.from_numpy(right * weights[some, None]).float()])
    return batches


@torch.enable_grad()
def _fit(
    batches: list[list[Tensor]], prior: Tensor, relations: int, hidden: int, rising: int, random: np.random.Generator
) -> dict[str, Array]:
    """Fit one gate, so that each answer beats the wrong candidates of its query, and less so those of others."""
    shapes = {"output": [hidden], "bias": [hidden], "shift": [relations, hidden], "rising": [rising], "level": []}
    shapes |= {"shared": [len(prior)], "linear": [relations, len(prior)]}
    learned = {name: prior.new_zeros(shape) for name, shape in shapes.items()}
    learned["hidden"] = torch.from_numpy(random.normal(0, len(prior) ** -0.5, (len(prior), hidden))).float()
    learned["rising"] += 0.25
    decays = dict.fromkeys(["hidden", "output"], SHARED_DECAY) | dict.fromkeys(["shift", "linear"], RELATION_DECAY)
    queries = sum(len(batch[0]) for batch in batches)
    groups = [
        {"params": [p.requires_grad_()], "weight_decay": 2 * decays.get(n, 0.5) / queries} for n, p in learned.items()
    ]
    optimizer = torch.optim.Adam(groups, RATE, (0.9, 0.99), fused=True)

    def weights() -> dict[str, Tensor]:
        linear = prior + learned["shared"] + learned["linear"]
        return learned | {
            "shift": learned["bias"] + learned["shift"],
            "linear": linear,
            "rising": 4 * learned["rising"],
        }

    steps, scale = (
        min(max(PASSES * len(batches), STEPS.start), STEPS[-1]),
        len(batches) / sum(b[-1].sum() for b in batches),
    )
    order = np.concatenate([random.permutation(len(batches)) for _ in range(-(-steps // len(batches)))])
    for step, number in enumerate(order[:steps]):
        *inputs, is_wrong, right = batches[number]
        scores = judge(weights(), *inputs)
        odds = scores + RARE + 4 * learned["level"]
        alone = (right * F.softplus(-odds)).sum() + (right.amax(1) * (is_wrong * F.softplus(odds)).sum(1)).sum()
        scores = (scores - scores.detach().amax(1, keepdim=True)).clamp_min(ABSENT)
        rivals = scores.masked_fill(~is_wrong, ABSENT).logsumexp(1, keepdim=True)
        optimizer.zero_grad()
        (scale * ((right * F.softplus(rivals - scores)).sum() + POINTWISE * alone)).backward()
        for group in optimizer.param_groups:
            group["lr"] = RATE * (1 - step / steps)
        optimizer.step()
    return {
        name: values.detach().numpy() for name, values in weights().items() if name not in ("bias", "shared", "level")
    }
