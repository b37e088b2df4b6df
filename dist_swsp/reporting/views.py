"""What a report shows of the model itself: its routing, its geometry and some answers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from dist_swsp.data.graph import DIRECTIONS
from dist_swsp.data.loader import Loader
from dist_swsp.serving.labels import Labels
from dist_swsp.serving.server import Server
from dist_swsp.tasks import task_for
from dist_swsp.text.examples import Examples
from dist_swsp.vectors.catalogue import Catalogue
from dist_swsp.vectors.neighbours import neighbours

SAMPLES = 2**15  # of train, which are routed and counted
ROUTES = 60  # directed relations
POINTS = 800
EXAMPLES = 6


@torch.no_grad()
def of(server: Server, labels: Labels | None) -> dict[str, Any]:
    task, model = task_for(server.run.settings, server.dataset), server.model
    loader = Loader(server.dataset.shards(["train"]), task.variants, SAMPLES, server.run.settings.seed)
    samples = next(loader.batches())
    batch = task.batch(samples, 1, model.group.device)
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
        routes = _routes(server, weights) if server.dataset.task == "kg" else []
    catalogue = Catalogue(server.run, None if server.dataset.task != "text" else _text_kind(server), model)
    ids, counts = batch.targets.ids.cpu().unique(return_counts=True)
    frequent = ids[counts.argsort(descending=True, stable=True)].numpy()
    frequent = (np.arange(catalogue.size) if server.dataset.task == "text" else frequent[frequent < catalogue.size])[
        :POINTS
    ]
    examples = list(_examples(server, samples.records, catalogue))
    return {
        "spaces": spaces,
        "routes": routes,
        "disk": _disk(catalogue, frequent, labels),
        "examples": list(labels.on(examples)) if labels else examples,
    }


def _text_kind(server: Server) -> str:
    return server.kind if server.trained[server.kind] else "words"


def _routes(server: Server, weights_RN: torch.Tensor) -> list[tuple[str, int, list[float]]]:
    """The most frequent directed relations, with each space's share of their weight."""
    totals = weights_RN.sum(1)
    shown = totals.argsort(descending=True, stable=True)[: min(ROUTES, int(totals.count_nonzero()))].sort().values
    names = server.dataset.names("relations", (shown // DIRECTIONS).numpy())
    return [
        (name, row % DIRECTIONS, (weights_RN[row] / totals[row]).tolist())
        for name, row in zip(names, shown.tolist(), strict=True)
    ]


def _disk(catalogue: Catalogue, ids: np.ndarray, labels: Labels | None) -> dict[str, Any]:
    """The most hyperbolic space. A point keeps its radius, and takes its direction from two principal components."""
    curvatures = torch.stack(catalogue.model.curvatures())
    space = int(curvatures.argmin())
    vectors, root = catalogue.vectors(catalogue.bags(ids))[space].cpu(), float(-curvatures[space].clamp_max(0)) ** 0.5
    centred, lengths = F.pad(vectors - vectors.mean(0), (0, 1, 0, 1)), vectors.norm(dim=1, keepdim=True)
    directions = F.normalize((centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:2].T)[:-1])
    places = directions * ((root * lengths).tanh() if root else lengths / lengths.max().clamp_min(1e-9))
    dataset, typed = catalogue.dataset, list(catalogue.dataset.info.get("types", []))
    types = dataset.column("entities", "type").take(ids).to_pylist() if typed else [None] * len(ids)
    points = [
        {"name": name, "x": x, "y": y, "type": typed.index(kind) if typed else 0}
        for name, (x, y), kind in zip(dataset.names(catalogue.kind, ids), places.tolist(), types, strict=True)
    ]
    if labels:
        labels.add(points)
    named: list[dict[str, Any]] = []
    for point in points:  # the most frequent whose names do not collide
        if len(named) < 20 and all(abs(point["x"] - p["x"]) > 0.5 or abs(point["y"] - p["y"]) > 0.08 for p in named):
            named.append(point)
    return {"space": space, "ball": root > 0, "kind": catalogue.kind, "points": points, "named": named, "types": typed}


def _examples(server: Server, records: Any, catalogue: Catalogue) -> Iterator[Any]:
    """What `predict` says to queries from train. A model that cannot be asked so shows neighbours."""
    dataset = server.dataset
    queries: list[Any]
    if dataset.task == "kg":
        first = np.sort(np.unique(records[:, 1], return_index=True)[1])[:EXAMPLES]
        heads, relations = dataset.names("entities", records[first, 0]), dataset.names("relations", records[first, 1])
        queries = [(head, relation, None) for head, relation in zip(heads, relations, strict=True)]
    elif dataset.task == "rec":
        queries = dataset.names("users", list(dict.fromkeys(records[:, 0].tolist()))[:EXAMPLES])
    elif dataset.settings.pairing == "input" and dataset.settings.single_targets and not dataset.info["width"]:
        lines, first = Examples.of(records[:EXAMPLES]), dataset.info["labels"]
        words = lines.keep(lines.among(range(first, first + dataset.info["words"])))
        queries = [" ".join(dataset.names("words", words.features[words.line == i] - first)) for i in range(len(lines))]
    else:
        for name in dataset.names(catalogue.kind, range(min(EXAMPLES, catalogue.size))):
            yield {"near": name, "results": neighbours(catalogue, name, 5)}
        return
    for answer, new in zip(*(server.predict(queries, 5, known) for known in (True, False)), strict=True):
        names = [result["name"] for result in new["results"]]
        yield {**answer, "results": [{**result, "known": result["name"] not in names} for result in answer["results"]]}
