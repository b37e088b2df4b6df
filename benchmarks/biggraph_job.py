"""Runs in PyTorch-BigGraph's own environment: python biggraph_job.py convert|train|export FOLDER

FOLDER holds config.json and raw/, the splits as text.
"""

import json
import sys
import time
from pathlib import Path

import h5py
import numpy as np
from torchbiggraph.config import parse_config
from torchbiggraph.converters.import_from_tsv import convert_input_data
from torchbiggraph.train import train
from torchbiggraph.util import SubprocessInitializer, setup_logging


def convert(folder, config):
    splits = [folder / f"raw/{split}.txt" for split in ("train", "valid", "test")]
    converted = [str(folder / "data" / path.stem) for path in splits]
    columns = {"lhs_col": 0, "rel_col": 1, "rhs_col": 2}
    convert_input_data(
        config.entities, config.relations, config.entity_path, converted, splits, dynamic_relations=True, **columns
    )


def fit(folder, config):
    setup_logging()
    train(config, subprocess_init=SubprocessInitializer())


def export(folder, config):
    """Write the last checkpoint as plain arrays."""
    model, version = Path(config.checkpoint_path), config.num_epochs
    with h5py.File(model / f"embeddings_all_0.v{version}.h5") as file:
        np.save(folder / "entities.npy", file["embeddings"])
    with h5py.File(model / f"model.v{version}.h5") as file:
        operator = file["model/relations/0/operator"]
        for part in "real", "imag":  # tail queries use the left operator, and head queries the right
            np.save(folder / f"{part}.npy", np.stack([operator[side][part] for side in ("lhs", "rhs")], axis=1))


if __name__ == "__main__":
    stage, path, started = *sys.argv[1:], time.perf_counter()
    settings = parse_config(json.loads(Path(path, "config.json").read_text()))
    {"convert": convert, "train": fit, "export": export}[stage](Path(path), settings)
    print(time.perf_counter() - started)
