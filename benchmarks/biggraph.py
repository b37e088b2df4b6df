"""Trains the model of configs/complex.yaml with PyTorch-BigGraph, and ranks with our evaluator."""

import json
import re
import shutil
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from common import TUNED_ALLOCATOR, measured

from dist_swsp.parallel.group import Group
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.registry import problem_for

RECIPE = load_settings(Path("complex"))


class Result(NamedTuple):
    rate: float  # samples a second
    seconds: float  # from the raw files to the trained model, with one start of Python and no ranking
    peak: int
    valid: float  # MRR
    test: float


class BigGraph:
    def __init__(self, python, raw, folder):
        self.python, self.folder, self.converting = python, folder, 0.0
        folder.mkdir()
        (folder / "raw").symlink_to(raw.resolve())

    def train(self, epochs, dataset, **changes):
        """Train and measure a model. The files are converted only once, but that time is added to every run's."""
        shutil.rmtree(self.folder / "model", ignore_errors=True)
        config = {
            "entity_path": str(self.folder / "data"),
            "edge_paths": [str(self.folder / "data/train")],
            "checkpoint_path": str(self.folder / "model"),
            "entities": {"all": {"num_partitions": 1}},
            "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}],
            "dynamic_relations": True,
            "dimension": RECIPE.model.signature[0].dim,
            "global_emb": False,
            "comparator": "dot",
            "loss_fn": "softmax",
            "batch_size": RECIPE.train.batch_size // 2,  # an edge is two samples
            "num_uniform_negs": RECIPE.train.negatives,
            "num_batch_negs": 0,
            "lr": 0.1,
            "num_epochs": epochs,
            "workers": torch.get_num_threads(),
            "hogwild_delay": 0,
            "eval_fraction": 0,
        }
        (self.folder / "config.json").write_text(json.dumps(config | changes))
        if not self.converting:
            self.converting = float(self._job("convert").output.split()[-1])
        done = self._job("train")
        # Its own timing of each epoch's training, which leaves out loading and the checkpoint.
        seconds = median(map(float, re.findall(r"Processed \d+ edges in ([\d.]+) s", done.output)))
        model = self._model(dataset)
        mrrs = (problem_for(RECIPE, dataset).evaluate(model, split)["mrr"] for split in ("valid", "test"))
        return Result(2 * dataset.sizes["train"] / seconds, self.converting + done.seconds, done.peak, *mrrs)

    def _model(self, dataset):
        self._job("export")
        model = problem_for(RECIPE, dataset).new_model(Group(device=torch.device("cpu")))
        model.initialise()
        entities, relations = model.stacks[0].entities.arrays, model.stacks[0].relations.arrays
        halves = np.load(self.folder / "entities.npy").reshape(dataset.entities, 2, -1)  # real, then imaginary
        paired = entities["vector"][:-1].numpy().reshape(dataset.entities, -1, 2)
        paired[self._ids(dataset, "entities", "entity_names_all_0")] = halves.swapaxes(1, 2)
        for part in "real", "imag":
            directed = relations[part][:-1].numpy().reshape(dataset.relations, 2, -1)
            directed[self._ids(dataset, "relations", "dynamic_rel_names")] = np.load(self.folder / f"{part}.npy")
        return model

    def _ids(self, dataset, vocabulary, file):
        return dataset.ids(vocabulary, json.loads((self.folder / f"data/{file}.json").read_text()))

    def _job(self, stage):
        script = Path(__file__).with_name("biggraph_job.py")
        return measured(self.python, script, stage, self.folder, **TUNED_ALLOCATOR)
