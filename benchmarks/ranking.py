"""Time per ranked query of some runs, taken in turns so that the machine's drift falls on all alike.

python benchmarks/ranking.py RUN [RUN ...] [--split test] [--ranks 1 2]

With --ranks, it starts a job for each of these numbers of one-core ranks, and compares them with the first.
"""

import argparse
import json
import os
import time
from pathlib import Path
from statistics import median

from common import BIN, hardware, measured, print_table

from dist_swsp.parallel.launch import joined
from dist_swsp.runs.run import Run

REPEATS = 5
MARK = "Timings: "  # starts the line in which a job reports


def timings(paths, split, group):
    """Return each run's spaces, and its µs per query in each repeat: by the clock, and of the busiest rank's CPU."""
    runs = [Run(path) for path in paths]
    models = [run.open_model(run.measured(), group, held=2**62) for run in runs]  # in memory, as in a training job
    found = [{"spaces": model.n, "clock": [], "cpu": []} for model in models]
    for _ in range(REPEATS):
        for run, model, times in zip(runs, models, found, strict=True):
            clock, cpu = time.perf_counter_ns(), time.process_time_ns()
            queries = run.problem().evaluate(model, split)["queries"]
            clock, cpu = group.max(time.perf_counter_ns() - clock, time.process_time_ns() - cpu)
            times["clock"].append(clock / 1e3 / queries)
            times["cpu"].append(cpu / 1e3 / queries)
    return found


def launched(paths, split, ranks):
    """Return the `timings` of a job of one-core ranks."""
    launcher = BIN / "torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", ranks
    output = measured(*launcher, __file__, *paths, "--split", split, OMP_NUM_THREADS="1").output
    return json.loads(output.split(MARK)[1].splitlines()[0])


def row(times):
    return {
        "Spaces": times["spaces"],
        "Median µs per query": f"{median(times['clock']):.1f}",
        "Range": f"{min(times['clock']):.1f} to {max(times['clock']):.1f}",
        "CPU µs per query and rank": f"{median(times['cpu']):.1f}",
    }


def main(runs, split, ranks):
    if ranks:
        jobs = [launched(runs, split, count) for count in ranks]
        rows = [
            {"Ranks": count, **row(times), "Speed-up": f"{median(first['clock']) / median(times['clock']):.2f}"}
            for count, job in zip(ranks, jobs, strict=True)
            for first, times in zip(jobs[0], job, strict=True)
        ]
    else:
        with joined(engine=False) as group:
            found = timings(runs, split, group)
            if "RANK" in os.environ:
                group.once(lambda: print(MARK + json.dumps(found), flush=True))
                return
        rows = list(map(row, found))
    print(hardware())
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--split", default="valid")
    parser.add_argument("--ranks", nargs="+", type=int)
    main(**vars(parser.parse_args()))
