"""Starts a model from an earlier run's, on data that has grown. Rows are matched by name."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from dist_swsp.core.batch import to_device
from dist_swsp.core.errors import UserError
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.table import Part, Table
from dist_swsp.runs.checkpoint import BLOCK, Checkpoint
from dist_swsp.runs.inheritance import dropped_names
from dist_swsp.runs.run import Run
from dist_swsp.tasks.layout import Layout
from dist_swsp.training.learner import Learner

log = logging.getLogger(__name__)


class WarmStart:
    """Copies the earlier run's rows into a new model.

    A refit continues the earlier refit. A model that will be measured must not, as that has seen held-out data.
    """

    def __init__(self, run: Run, refit: bool) -> None:
        self.run, self.earlier = run, Run(Path(run.settings.train.warm_start or ""))
        if self.earlier.identity != run.origin["run"]:
            raise UserError(f"{self.earlier.path} is no longer the run that {run.path} started from. Put that back.")
        from_refit = run.origin["from_refit"] and (refit or not run.dataset.holds_out)
        self.source: Checkpoint = self.earlier.serving() if from_refit else self.earlier.measured()
        problem, relations = run.problem(), np.zeros(1, np.int64)
        features, directions = self._match_rows(problem.layout), run.dataset.samples_per_record
        if problem.relation_vocabulary:
            named = self._match_names([problem.relation_vocabulary]).repeat(directions)
            relations = np.where(named < 0, -1, directions * named + np.arange(len(named)) % directions)
        self.old_rows = {"entities": features, "relations": relations, "shape": np.zeros(1, np.int64)}

    def apply(self, learner: Learner, resumed: bool) -> None:
        """Load the earlier rows unless the model is resumed, and freeze them if that was asked for."""
        if not resumed:
            self._load(learner)
        if self.run.settings.train.freeze:
            self._freeze(learner)

    def _load(self, learner: Learner) -> None:
        """Replace this rank's rows of known names, with their optimizer state unless they are frozen."""
        model, before, now = learner.model, self.earlier.settings.train, self.run.settings.train
        with_state = before.optimizer == now.optimizer and not now.freeze
        self.earlier.warn_if_unfinished(self.source)
        if model.group.rank == 0:
            self.source.verify(Group(device=model.group.device))
        old = self.earlier.problem().new_model(model.group)
        old_parts = {part.name: part for table in old.tables for part in table.parts}
        self.source.load([], learner.replicated() if with_state else dict(model.named_parameters()))
        for table in model.tables:
            for array in table.arrays if with_state else table.fields:
                for part, values in table.shards(array):
                    old_rows, step = self._earlier_rows(part, table), max(BLOCK // values.shape[1], 1)
                    for start in range(0, len(old_rows), step):
                        known = start + np.flatnonzero(old_rows[start : start + step] >= 0)
                        rows = self.source.rows(old_parts[part.name], array, values.shape[1], old_rows[known])
                        values[to_device(known, values.device)] = to_device(rows, values.device)
                        model.group.tick()
        new = self.old_rows["entities"] < 0
        log.info("Starting from %s: %d rows are kept, and %d are new.", self.source.path, (~new).sum(), new.sum())
        for vocabulary, count in dropped_names(self.earlier.dataset, self.run.dataset).items():
            log.warning("%d of its %s are not in the data, and are dropped.", count, vocabulary)

    def _freeze(self, learner: Learner) -> None:
        learner.dense.defaults["lr"] = 0.0
        for table in learner.model.tables:
            learner.rows.learning[table] = table.zeros(1)
            for part, learns in table.shards(learner.rows.learning[table]):
                learns[:, 0] = to_device(self._earlier_rows(part, table) < 0, table.group.device)

    def _earlier_rows(self, part: Part, table: Table) -> np.ndarray:
        """Return the earlier model's row number for each row that this rank holds, or -1 for a new row."""
        held = part.held_by(table.group)
        return self.old_rows[part.name.partition(".")[2]][held.start : held.stop : held.step]

    def _match_rows(self, layout: Layout) -> np.ndarray:
        """Return the earlier model's number for each row of a table of entities, or -1 for a new row."""
        old = self.earlier.problem().layout
        found = [self._match_names(layout.vocabularies), [old.stand_ins.get(block, -1) for block in layout.stand_ins]]
        for name in layout.first_tokens:
            tokens = old.dataset.encoding(name).tokens if name in old.first_tokens else []
            rows = {token: old.first_tokens[name] + i for i, token in enumerate(tokens)}
            found.append([rows.get(token, -1) for token in layout.dataset.encoding(name).tokens])
        return np.concatenate([np.array(rows, np.int64) for rows in found])

    def _match_names(self, vocabularies: Sequence[str]) -> np.ndarray:
        """Return the earlier model's row number for each name in the vocabularies, or -1 if it was never trained."""
        found, first, trained = [], 0, self.earlier.trained(self.source)
        for vocabulary in vocabularies:
            old = self.earlier.dataset.column(vocabulary, "name")
            places = pc.index_in(self.run.dataset.column(vocabulary, "name"), old[: trained[vocabulary]])
            rows = places.cast("int64").fill_null(-1).to_numpy()
            unused = self.earlier.dataset.only_described(vocabulary, self.earlier.splits(self.source))
            found.append(np.where((rows < 0) | unused[rows] if unused.any() else rows < 0, -1, first + rows))
            first += len(old)
        return np.concatenate(found)
