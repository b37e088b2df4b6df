"""Traces the model's own functions into the programs that a bundle holds. Only an export imports it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from dist_swsp.bundle.program import Program, names_in
from dist_swsp.bundle.tracing import Tensors, trace
from dist_swsp.core.batch import Bags
from dist_swsp.model import combination
from dist_swsp.model.candidates import Targets
from dist_swsp.model.dispatch import Share
from dist_swsp.model.paper_gate import PaperGate
from dist_swsp.model.spaces import Stack, Wanted
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.model.trunk import Side
from dist_swsp.ops.runs import singles
from dist_swsp.parallel.table import Table


def score(model: SwitchSpaces, stack: Stack, place: int) -> Program:
    """Trace the `score` in one space of a stack. The inputs are the two vectors and a relation's fields."""
    fields = {**stack.relations.fields, **(stack.shape.fields if stack.shape else {})}
    settings = model.settings.model_copy(update={"trunk": False})  # a bundle's vectors include their base

    def function(inputs: Tensors) -> Tensors:
        first = torch.zeros(1, dtype=torch.int64, device=model.group.device)
        keys, relation = first + place * stack.n_relations, {name: inputs[f"relation.{name}"] for name in fields}
        shape = relation if stack.signs_S1[place].any() else {}  # a flat space ignores the curvature that it learns
        groups = singles(first + place), singles(keys)
        wanted = Wanted(Share(keys, first, 1), *groups, None, {"vector": inputs["query"]}, relation, shape)
        queries = stack.encode(wanted, Side(Bags(first), {}, settings))
        assert queries
        return {"score": stack.compare(queries, Targets(inputs["candidate"]))}

    widths = {"query": stack.dim, "candidate": stack.dim} | {f"relation.{n}": f.width for n, f in fields.items()}
    return trace(function, widths, model.group.device, f"the score {model.spaces[stack.ids[place]].score}")


def closeness(model: SwitchSpaces, stack: Stack) -> Program:
    """Trace the `closeness` of two neighbours in a stack's spaces."""

    def function(inputs: Tensors) -> Tensors:
        return {"closeness": stack.score.nearness(inputs["query"], inputs["candidate"], inputs["curvature"][0, 0])}

    widths = {"query": stack.dim, "candidate": stack.dim, "curvature": 1}
    return trace(function, widths, model.group.device, "the closeness of neighbours")


def mixture(model: SwitchSpaces) -> Program:
    """Trace the gate's `spaces` and `weights`, and the `combined` score of the K `scores` in those spaces.

    The other inputs are the query's or the relation's row in each part of a table, named as in a checkpoint.
    """

    def function(inputs: Tensors) -> Tensors:
        first = torch.zeros(1, dtype=torch.int64, device=model.group.device)
        with _reading(model, inputs):
            routing = model.route(Bags(first), first)
        combined = combination.combined(inputs["scores"][:, :, None], routing, model.settings)
        weights = combination.factors(routing, model.settings)
        return {"spaces": routing.spaces_BK, "weights": weights, "combined": combined}

    widths = {f"{p.name}.{n}": f.width for table in model.tables for p in table.parts for n, f in table.fields.items()}
    return trace(function, widths | {"scores": model.k}, model.group.device, "this gate")


def pair_width(program: Program) -> int:
    """Count the numbers in the largest value that a program makes for each pair of a query and a candidate."""
    of_candidate, of_query, widest = {"candidate"}, program.inputs - {"candidate"}, 1
    for step in program.steps:
        for dependent in of_candidate, of_query:
            if not dependent.isdisjoint(names_in(step.args)):
                dependent.add(step.name)
        if step.name in of_candidate and step.name in of_query:
            widest = max(widest, math.prod(step.shape))
    return widest


@contextmanager
def _reading(model: SwitchSpaces, inputs: Tensors) -> Iterator[None]:
    """Have the model's tables give the inputs in place of their rows."""

    def read(table: Table, field: str, ids: Tensor) -> Tensor:
        rows = torch.cat([inputs[f"{table.parts[part].name}.{field}"] for part in table.locate(ids)[0].tolist()])
        included = table is model.trunk.table and isinstance(model.gate, PaperGate)  # in a bundle's vectors
        return torch.zeros_like(rows) if included else rows

    before = [table.read for table in model.tables]
    try:
        for table in model.tables:
            table.read = partial(read, table)
        yield
    finally:
        for table, reader in zip(model.tables, before, strict=True):
            table.read = reader
