"""Writes a model's weights and formulas into a folder, for `BundleScorer` to read. Only an export imports it."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dist_swsp.bundle import formulas
from dist_swsp.bundle.embeddings import FORMAT, MANIFEST
from dist_swsp.bundle.program import Program
from dist_swsp.bundle.tables import write_table
from dist_swsp.core.batch import Bags
from dist_swsp.core.errors import UserError
from dist_swsp.model.spaces import Stack
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.table import Table

BLOCK = 2**20  # numbers read from a table at a time
NARROWEST = 8  # narrower tables are not quantised, since a row's scale takes four bytes
SMALLEST = 0.01  # nor are those that have a smaller share of all the numbers


class Source(NamedTuple):
    """A table that a bundle may need."""

    names: list[str]  # of its parts, as a checkpoint has them
    rows: int
    width: int
    read: Callable[[int, Tensor], Tensor]  # given a part, it returns some rows
    of_relations: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.names), self.rows, self.width


@torch.no_grad()
def write_embeddings(model: SwitchSpaces, folder: Path, quantised: bool = False) -> None:
    """Write a one-process model into a folder, a block at a time. Its tables may be attached to a checkpoint.

    With `quantised`, the large tables hold int8. The caller makes the folder appear atomically.
    """
    if model.group.size > 1:
        raise UserError("A bundle is exported by one process. Run the command without a launcher.")
    if model.router.by_pair:
        raise UserError("A bundle cannot hold a model with model.gate_input=pair. Query the run itself.")
    sources = sources_of(model)
    manifest, used = _manifest(model, sources)
    smallest = SMALLEST * sum(math.prod(sources[name].shape) for name in used)
    folder.mkdir(parents=True, exist_ok=True)
    for name in sorted(used):
        shape = sources[name].shape
        as_bytes = quantised and sources[name].width >= NARROWEST and math.prod(shape) >= smallest
        write_table(folder, name, shape, as_bytes, _blocks(sources[name], model))
        manifest["tables"][name] = {"shape": shape, "quantised": as_bytes}
    (folder / MANIFEST).write_text(json.dumps(manifest, separators=(",", ":")) + "\n")


def _manifest(model: SwitchSpaces, sources: dict[str, Source]) -> tuple[dict[str, Any], set[str]]:
    """Trace the model. Return the manifest with no tables yet, and the names of the tables that it reads."""
    places = {name: (table, part) for table, source in sources.items() for part, name in enumerate(source.names)}
    programs: dict[str, Program] = {"mixture": formulas.mixture(model)}
    spaces: dict[int, dict[str, Any]] = {}
    used, curvatures = {"biases"} & set(sources), model.curvatures()

    def formula(program: str, parts: dict[str, str]) -> dict[str, Any]:
        found: dict[str, Any] = {"program": program, "of_query": {}, "of_relation": {}}
        for name in sorted(programs[program].inputs & set(parts)):
            table, _ = places[parts[name]]
            found["of_relation" if sources[table].of_relations else "of_query"][name] = places[parts[name]]
            used.add(table)
        return found

    for number, stack in enumerate(model.stacks):
        programs[closeness := f"stack{number}.closeness"] = formulas.closeness(model, stack)
        for place, space in enumerate(stack.ids):
            if (name := f"stack{number}.{model.spaces[space].kind}") not in programs:
                programs[name] = formulas.score(model, stack, place)
            parts = {"query": f"space{space}.entities.vector"}
            for table in stack.tables[1:]:
                parts |= {f"relation.{f}": f"{table.parts[place % stack.families].name}.{f}" for f in table.fields}
            score = formula(name, parts)
            spaces[space] = {"score": score, "closeness": closeness, "curvature": float(curvatures[space])}
    manifest = {
        "format": FORMAT,
        "tables": {},
        "spaces": [spaces[space] for space in range(model.n)],
        "mixture": formula("mixture", {name: name for name in places}),
        "pair_width": max(formulas.pair_width(programs[one["score"]["program"]]) for one in spaces.values()),
        "programs": {name: program.to_json() for name, program in programs.items()},
    }
    return manifest, used


def sources_of(model: SwitchSpaces) -> dict[str, Source]:
    """List the model's tables as a bundle stores them."""
    trunk, found = model.trunk.table, {}
    if model.settings.biases:
        found["biases"] = Source(["query_bias", "answer_bias"], model.trunk.features, 1, partial(_biases, model))
    for number, part in enumerate(trunk.parts if "vector" in trunk.fields else []):
        read = partial(_rows, trunk, "vector", first_part=number)
        found[part.name] = Source([f"{part.name}.vector"], part.rows, model.trunk.width, read, of_relations=number > 0)
    for number, stack in enumerate(model.stacks):
        names = [f"{part.name}.vector" for part in stack.entities.parts]
        found[f"stack{number}.vectors"] = Source(names, stack.features, stack.dim, partial(_vectors, model, stack))
        for table in stack.tables[1:]:
            for index, (name, field) in enumerate(table.fields.items()):
                names, read = [f"{part.name}.{name}" for part in table.parts], partial(_rows, table, name)
                kind = "shape" if table is stack.shape else f"relations{index}"
                found[f"stack{number}.{kind}"] = Source(names, table.parts[0].rows, field.width, read, True)
    return found


def _blocks(source: Source, model: SwitchSpaces) -> Iterator[np.ndarray]:
    size, device = max(BLOCK // max(table.width for table in model.tables), 1), model.group.device
    for part in range(len(source.names)):
        for start in range(0, source.rows, size):
            yield source.read(part, torch.arange(start, min(start + size, source.rows), device=device)).cpu().numpy()


def _rows(table: Table, field: str, part: int, ids: Tensor, first_part: int = 0) -> Tensor:
    return table.lookup(Bags(ids + table.first_id[first_part + part]))[0][field]


def _vectors(model: SwitchSpaces, stack: Stack, place: int, ids: Tensor) -> Tensor:
    shared = stack.candidates(ids.new_tensor([place]), model.trunk.request(Bags(ids)))
    model.exchange.fetch()
    return shared().vectors_SCD[0]


def _biases(model: SwitchSpaces, as_answer: int, ids: Tensor) -> Tensor:
    side = model.trunk.request(Bags(ids))
    model.exchange.fetch()
    biases = side.answer_bias if as_answer else side.query_bias
    assert biases is not None
    return biases[:, None]
