"""Time per ranked query of some runs, taken in turns so that the machine's drift falls on all alike.

python benchmarks/ranking.py RUN [RUN ...]
"""

import statistics
import sys
import time
from pathlib import Path

from common import hardware, print_table

from dist_swsp.parallel.group import Group
from dist_swsp.runs.run import Run
from dist_swsp.tasks.graph.evaluation import evaluate
from dist_swsp.tasks.graph.triples import Graph

REPEATS = 5


def loaded(run):
    """Return a run's model with its tables in memory, as a training job has them."""
    model = run.problem().new_model(Group())
    model.allocate()
    run.measured().load(model.tables, dict(model.named_parameters()))
    return model


if __name__ == "__main__":
    print(hardware())
    models = {run: loaded(run) for run in (Run(Path(path)) for path in sys.argv[1:])}
    times = {run: [] for run in models}
    for _ in range(REPEATS):
        for run, model in models.items():
            started = time.perf_counter()
            queries = evaluate(model, Graph(run.dataset), "valid")["queries"]
            times[run].append(1e6 * (time.perf_counter() - started) / queries)
    print_table(
        [
            {
                "Spaces": models[run].n,
                "Median µs per query": f"{statistics.median(found):.0f}",
                "Range": f"{min(found):.0f} to {max(found):.0f}",
            }
            for run, found in times.items()
        ]
    )
