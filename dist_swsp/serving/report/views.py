"""Computes what a report shows of the model itself: its routing, its geometry and some answers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from dist_swsp.ranking.scorer import torch_model
from dist_swsp.runs.run import Run
from dist_swsp.serving.catalogue import Catalogue
from dist_swsp.serving.neighbours import neighbours
from dist_swsp.tasks.problem import Problem
from dist_swsp.tasks.questions import Questions

SAMPLES = 2**15  # of train, which are routed and counted
ROUTES = 60  # directed relations
POINTS = 800
EXAMPLES = 6


@torch.no_grad()
def describe_model(run: Run, questions: Questions) -> dict[str, Any]:
    """Return the model's spaces, the routes of its relations, a plot of its vectors and example answers."""
    problem, model = run.problem(), torch_model(questions.scorer)
    samples = next(problem.loader(["train"], SAMPLES).batches())
    batch = problem.batch(samples, 1, model.group.device)
    spaces = [
        {"name": f"{number}_{space}", "curvature": float(curvature)}
        for number, (space, curvature) in enumerate(zip(model.spaces, model.curvatures(), strict=True))
    ]
    routes = []
    if model.gated and not model.router.by_pair:
        routing = model.route(batch.queries, batch.relations)
        cells = (model.n * batch.relations[:, None] + routing.spaces_BK).flatten()
        loads, weights = (
            cells.bincount(values, model.n * model.n_relations).view(-1, model.n).cpu()
            for values in (None, routing.weights_BK.flatten())
        )
        for space, load, weight in zip(spaces, loads.sum(0) / loads.sum(), weights.sum(0) / weights.sum(), strict=True):
            space |= {"load": float(load), "weight": float(weight)}
        routes = _routes(problem, weights) if problem.relation_vocabulary else []
    kind, frequent = questions.plotted(batch.targets.ids.cpu().numpy())
    catalogue = Catalogue(questions, kind)
    disk = _disk(catalogue, frequent[frequent < catalogue.size][:POINTS])
    return {"spaces": spaces, "routes": routes, "disk": disk, "examples": list(_examples(catalogue, samples.records))}


def _routes(problem: Problem, weights_RN: torch.Tensor) -> list[tuple[str, int, list[float]]]:
    """Return the most frequent directed relations, with each space's share of their gate weight."""
    totals = weights_RN.sum(1)
    shown = totals.argsort(descending=True, stable=True)[: min(ROUTES, int(totals.count_nonzero()))].sort().values
    shares = (weights_RN[shown] / totals[shown, None]).tolist()
    return [(*named, row) for named, row in zip(problem.relation_names(shown.numpy()), shares, strict=True)]


def _disk(catalogue: Catalogue, ids: np.ndarray) -> dict[str, Any]:
    """Project vectors of the most hyperbolic space onto a disk.

    A point keeps its radius, and takes its direction from the first two principal components.
    """
    curvatures = catalogue.questions.scorer.curvatures()
    space = int(curvatures.argmin())
    vectors = torch.from_numpy(catalogue.vectors(catalogue.bags(ids))[space])
    root = max(-float(curvatures[space]), 0) ** 0.5
    centred, lengths = F.pad(vectors - vectors.mean(0), (0, 1, 0, 1)), vectors.norm(dim=1, keepdim=True)
    directions = F.normalize((centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:2].T)[:-1])
    places = directions * ((root * lengths).tanh() if root else lengths / lengths.max().clamp_min(1e-9))
    typed, types = catalogue.questions.types(ids)
    points = [
        {"name": name, "x": x, "y": y, "type": kind}
        for name, (x, y), kind in zip(catalogue.dataset.names(catalogue.kind, ids), places.tolist(), types, strict=True)
    ]
    if labels := catalogue.questions.labels:
        labels.add(points)
    named: list[dict[str, Any]] = []
    for point in points:  # the most frequent whose names do not collide
        if len(named) < 20 and all(abs(point["x"] - p["x"]) > 0.5 or abs(point["y"] - p["y"]) > 0.08 for p in named):
            named.append(point)
    return {"space": space, "ball": root > 0, "kind": catalogue.kind, "points": points, "named": named, "types": typed}


def _examples(catalogue: Catalogue, records: Any) -> Iterator[Any]:
    """Give what `predict` says to queries from train. A model that cannot be asked so shows neighbours."""
    questions = catalogue.questions
    if not (queries := questions.examples(records, EXAMPLES)):
        names = catalogue.dataset.names(catalogue.kind, range(min(EXAMPLES, catalogue.size)))
        yield from ({"near": name, "results": neighbours(catalogue, name, 5)} for name in names)
    for answer, new in zip(*(questions.predict(queries, 5, known) for known in (True, False)), strict=True):
        names = [result["name"] for result in new["results"]]
        yield {**answer, "results": [{**result, "known": result["name"] not in names} for result in answer["results"]]}
