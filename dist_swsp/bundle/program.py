"""A formula as a list of primitive steps, which is stored as JSON and run on NumPy.

It was traced for one query and one candidate, and runs for many by broadcasting. primitives.py describes the axes.
"""

import binascii
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dist_swsp.bundle.primitives import PRIMITIVES, Array

type Values = Mapping[str, Array]


class Step(NamedTuple):
    """One call of a primitive. A string among its arguments names an earlier value."""

    name: str
    operation: str
    args: list[Any]
    shape: Sequence[int]
    dtype: str
    item: int | None = None  # which result it keeps, if the operation has several

    def run(self, values: Values) -> Array:
        result = PRIMITIVES[self.operation](*_filled(self.args, values))
        result = result if self.item is None else result[self.item]
        return result.reshape(*self.shape, *result.shape[-2:]).astype(self.dtype, copy=False)


@dataclass(frozen=True)
class Program:
    """Computes named outputs from named inputs. It never changes, so threads can share it."""

    steps: list[Step]
    known: Values  # the constants, and whatever `given` has computed
    outputs: Mapping[str, str]  # the name of each output's value

    @classmethod
    def pruned(cls, steps: Sequence[Step], known: Values, outputs: Mapping[str, str]) -> Self:
        """Make a program of only the steps and the values that the outputs need."""
        needed, kept = set(outputs.values()), []
        for step in reversed(steps):
            if step.name in needed:
                kept.append(step)
                needed.update(names_in(step.args))
        return cls(kept[::-1], {name: value for name, value in known.items() if name in needed}, outputs)

    @property
    def inputs(self) -> set[str]:
        """The names of the values that are still to be given."""
        used = {name for step in self.steps for name in names_in(step.args)} | set(self.outputs.values())
        return used - {step.name for step in self.steps} - set(self.known)

    def given(self, inputs: Values) -> Program:
        """Compute all that these inputs decide, and return the program that is left.

        A `where` whose condition is the same everywhere loses its other branch, such as the sphere's in a ball.
        """
        values, left = {**self.known, **inputs}, []
        for step in self.steps:
            if all(name in values for name in names_in(step.args)):
                values[step.name] = step.run(values)
                continue
            condition = values.get(step.args[0]) if step.operation == "where" else None
            if condition is not None and condition.all() == condition.any():
                step = step._replace(operation="expand", args=[step.args[1 if condition.any() else 2], step.shape])
            left.append(step)
        return Program.pruned(left, values, self.outputs)

    def output(self, name: str) -> Array:
        """Return an output that the inputs given so far have decided."""
        return self.known[self.outputs[name]]

    def run(self, inputs: Values, output: str) -> Array:
        """Compute an output from the remaining inputs. Each value is freed after its last use."""
        values = {**self.known, **inputs}
        for step, finished in zip(self.steps, self._finished, strict=True):
            values[step.name] = step.run(values)
            for name in finished:
                del values[name]
        return values[self.outputs[output]]

    def to_json(self) -> dict[str, Any]:
        known = {
            name: [value.dtype.str, value.shape, binascii.b2a_base64(value.tobytes(), newline=False).decode()]
            for name, value in self.known.items()
        }
        return {"steps": self.steps, "constants": known, "outputs": self.outputs}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read what `to_json` gave. Anything that is not a primitive raises a ValueError."""
        steps = [Step(*step) for step in stored["steps"]]
        if unknown := {step.operation for step in steps} - set(PRIMITIVES):
            raise ValueError(f"unknown operations {sorted(unknown)}")
        known = {
            name: np.frombuffer(binascii.a2b_base64(text), dtype).reshape(shape)
            for name, (dtype, shape, text) in stored["constants"].items()
        }
        return cls(steps, known, stored["outputs"])

    @cached_property
    def _finished(self) -> list[set[str]]:
        """The values that each step is the last to use."""
        later, found = set(self.outputs.values()), []
        for step in reversed(self.steps):
            found.append(set(names_in(step.args)) - later)
            later |= found[-1]
        return found[::-1]


def down(rows: Array) -> Array:
    """Turn rows [queries, width] into a program's input. It was traced as [1, width]."""
    return rows.T[None, :, :, None]


def across(rows: Array) -> Array:
    """Turn rows [candidates, width] into a program's input, so that each meets every query."""
    return rows.T[None, :, None, :]


def names_in(args: Sequence[Any]) -> Iterator[str]:
    """Yield the names of the values among a step's arguments."""
    for arg in args:
        if isinstance(arg, str):
            yield arg
        elif isinstance(arg, list):
            yield from names_in(arg)


def _filled(args: Sequence[Any], values: Values) -> list[Any]:
    return [values[a] if isinstance(a, str) else _filled(a, values) if isinstance(a, list) else a for a in args]
