import json
import random
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from click.testing import CliRunner

from dist_swsp.cli import main
from dist_swsp.core.batch import Bags, Batch
from dist_swsp.model.grown import GrownSpaces
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.parallel.group import Group
from dist_swsp.runs.run import Run
from dist_swsp.tasks.defaults import load_settings

ROOT = Path(__file__).parent.parent
INPUTS = ROOT / "tests" / "inputs"
SMALL = ["model.spaces=P16,D16,E16", "train.negatives=32"]
ENTITIES, RELATIONS = 50, 6
CPU = torch.device("cpu")


def swsp(*args, fails=False, typed=None):
    """Run a command in this process. A failure must be a message, not an exception."""
    result = CliRunner().invoke(main, list(map(str, args)), typed, catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result


def free_port():
    """A port below those that the system hands out, which another test's ranks could be given in the meantime."""
    for port in random.SystemRandom().sample(range(20_000, 32_000), 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("No port is free.")


def launcher(ranks, name="deepspeed"):
    """The start of a command line that runs a script on real processes."""
    program = Path(sys.executable).with_name(name)
    return {
        "deepspeed": [program, "--num_gpus", ranks, "--master_port", free_port()],
        "torchrun": [program, "--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", free_port()],
        "mpirun": [program, "-n", ranks, sys.executable],
    }[name]


def launch(ranks, script, *args, by="deepspeed"):
    command = list(map(str, [*launcher(ranks, by), script, *args]))
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def write_triples(path, triples):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, triple)) + "\n" for triple in triples))
    return path


def id_triples(dataset, splits=("train", "valid", "test")):
    rows = [list(row.values()) for shard in dataset.shards(splits) for row in pq.read_table(shard).to_pylist()]
    return torch.tensor(rows, dtype=torch.int64).view(-1, 3)


def named_triples(dataset, splits=("train", "valid", "test")):
    ids = id_triples(dataset, splits).T.tolist()
    columns = map(dataset.names, ["entities", "relations", "entities"], ids, strict=False)
    return list(zip(*columns, strict=True))


def build(*overrides, group=None, entities=ENTITIES, relations=RELATIONS):
    """A model and its settings. Every parameter is moved off its starting value, in the same way on any layout."""
    settings = load_settings(None, ["model.init_scale=0.2", "model.initial_curvature=0.5", *overrides])
    kind = GrownSpaces if settings.model.grown else SwitchSpaces
    model = kind(settings.model, entities, relations, group or Group(device=CPU), settings.seed)
    model.initialise()
    with torch.no_grad():
        for table in model.tables:
            from_zero = {"vector"} if settings.model.grown and table is model.stacks[0].entities else set()
            for name in ({"bias", "log_curvature"} | from_zero) & set(table.fields):
                for part, values in table.shards(name):
                    rows = torch.tensor(part.held_by(model.group), dtype=torch.int64)
                    values += (0.1 if name == "vector" else 0.5) * keyed.uniform(
                        keyed.key(part.name), rows, values.shape[1]
                    )
        model.gate.weight += torch.randn(model.gate.weight.shape, generator=torch.Generator().manual_seed(0))
    return model, settings


def random_bags(count, ragged, generator, entities=ENTITIES):
    if not ragged:
        return Bags(torch.randint(entities, (count,), generator=generator))
    lengths = torch.randint(4, (count,), generator=generator)  # some are empty
    ids = torch.randint(entities, (int(lengths.sum()),), generator=generator)
    return Bags.ragged(ids, lengths, torch.rand(len(ids), generator=generator))


def random_batch(size=24, step=0, ragged=False, rank=0, ranks=1, entities=ENTITIES, relations=RELATIONS):
    """One rank's share of a seeded global batch."""
    generator = torch.Generator().manual_seed(step)
    queries, targets, negatives = (random_bags(count, ragged, generator, entities) for count in (size, size, 9))
    relation = torch.randint(relations, (size,), generator=generator)
    valid = torch.rand(size, 9, generator=generator) < 0.8
    valid[0] = False
    mine = torch.arange(size)[rank::ranks]
    return Batch(queries.take(mine), relation[mine], targets.take(mine), negatives, valid[mine], mine, size, step)


def with_dropout(batch):
    """And with each query as its own negative, and its relation asked for."""
    return replace(batch, dropout=0.25, irreflexive=batch.queries.ids != batch.targets.ids, asks_relations=True)


def gradients(model):
    """After backward: this rank's gradients by name, in full-size arrays that are zero elsewhere."""
    found = {name: torch.zeros_like(p) if p.grad is None else p.grad.clone() for name, p in model.named_parameters()}
    for table in model.tables:
        slots, rows = table.take_gradients()
        for name, field in table.fields.items():
            local = torch.zeros_like(table.arrays[name])
            if len(slots):
                local.index_add_(0, slots, torch.cat(rows[name]))
            for part, values in table.shards(local):
                found[f"{part.name}.{name}"] = torch.zeros(part.rows, field.width)
                found[f"{part.name}.{name}"][list(part.held_by(model.group))] = values
    return found


def weights(model):
    """A one-rank model's parameters by name, as views."""
    tables = {f"{p.name}.{name}": values for t in model.tables for name in t.fields for p, values in t.shards(name)}
    return tables | {name: parameter.detach() for name, parameter in model.named_parameters()}


def stored_arrays(out):
    """Every array of a run's last checkpoint, optimizer state included."""
    return {
        file.name: torch.from_numpy(np.load(file)) for file in Run(out).newest(out / "checkpoints").path.glob("*.npy")
    }


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def about(topic, rng, words=6):
    """A text on one of some topics, each of which has its own 15 words."""
    return " ".join(f"t{topic}w{word}" if word < 15 else "the" for word in rng.integers(20, size=words))


def named_records(dataset, splits=("train", "valid", "test")):
    """A graph's triples or a log's pairs, as a set."""
    columns = dataset.columns
    tables = map(pq.read_table, dataset.shards(splits))
    named = ([dataset.names(columns[name], table[name].to_numpy()) for name in columns] for table in tables)
    return {record for table in named for record in zip(*table, strict=True)}
