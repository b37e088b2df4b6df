"""Puts a graph's evidence into sentences."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dist_swsp.core.answers import Reason
from dist_swsp.evidence.experts import Names
from dist_swsp.evidence.ragged import Array
from dist_swsp.tasks.graph.dataset import DIRECTIONS
from dist_swsp.tasks.graph.evidence.constants import Applied
from dist_swsp.tasks.graph.evidence.paths import Paths, Walks

SHOWN = 2  # paths


@dataclass(frozen=True)
class Reasons:
    """Says which rules lead from some queries to their candidates."""

    paths: Paths
    cases: Array
    followed: list[tuple[Walks, Array]]
    own: Applied
    theirs: Applied

    def __call__(self, query: int, candidate: int, names: Names) -> list[Reason]:
        graph, (entity, relation) = self.paths.graph, self.cases[query].tolist()
        rules = [("paths", text) for text in self._paths(query, candidate, names)]
        for applied, member, effect in (
            (self.own, entity, _question(candidate, relation ^ 1, names)),
            (self.theirs, candidate, _question(entity, relation, names)),
        ):
            found = _places(applied.queries, applied.candidates, query, candidate)
            for rule in found[np.argsort(-applied.confidence[found])[:1]]:
                owner, by = divmod(int(graph.keys[applied.causes[rule]]), graph.relations)
                cause = _question(owner, by, names)
                size, (name,) = graph.sizes(applied.causes[rule]), names("entities", [member])
                hits = f"about {applied.hits[rule]:,.0f} answer {effect}"
                text = f"{name} answers {cause}. Of the {size:,} that do, {hits}."
                rules.append(("rules", text))
        uses, (name,) = (
            graph.answers(np.array([candidate]), np.array([relation ^ 1]))[0],
            names("entities", [candidate]),
        )
        role = f"the {('tail', 'head')[relation % DIRECTIONS]} of {names('relations', [relation // DIRECTIONS])[0]}"
        rules.append(
            ("counts", f"{name} is {role} in {uses:,.0f} of its {graph.degrees(np.array(candidate)):,} triples.")
        )
        return [{"expert": expert, "text": text} for expert, text in rules]

    def _paths(self, query: int, candidate: int, names: Names) -> Iterator[str]:
        found = {
            int(rules[place]): ([int(entities[place]) for entities in walks.trail], int(walks.codes[place]))
            for walks, rules in self.followed
            for place in _places(walks.queries, walks.trail[-1], query, candidate)
        }
        for rule in sorted(found, key=lambda rule: -self.paths.confidence[rule])[:SHOWN]:
            (start, *rest), steps = names("entities", found[rule][0]), self.paths.relations_of(found[rule][1])
            arrows = (
                ("-[{}]->", "<-[{}]-")[step % DIRECTIONS].format(*names("relations", [step // DIRECTIONS]))
                for step in steps
            )
            path = " ".join([start, *(f"{arrow} {name}" for arrow, name in zip(arrows, rest, strict=True))])
            hits, tries = self.paths.hits[rule], self.paths.tries[rule]
            yield f"{path}. Such a path ends in an answer {hits:,.0f} times in {tries:,.0f}."


def _places(queries: Array, candidates: Array, query: int, candidate: int) -> Array:
    first, stop = queries.searchsorted([query, query + 1])
    return first + np.flatnonzero(candidates[first:stop] == candidate)


def _question(entity: int, relation: int, names: Names) -> str:
    """Write a query as `predict` heads it."""
    parts = [*names("entities", [entity]), *names("relations", [relation // DIRECTIONS]), "?"]
    return f"({', '.join(parts[::-1] if relation % DIRECTIONS else parts)})"
