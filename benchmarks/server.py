"""Loads `swsp serve` with many clients, and checks every answer against the Python interface.

python benchmarks/server.py RUN [--seconds 60] [--clients 32]

The run is a graph, a recommender or a text classifier. The status is 1 if an answer is wrong or lost, or if the server
does not stop cleanly.
"""

import argparse
import http.client
import json
import math
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from common import hardware, mib, print_table

import dist_swsp
from dist_swsp.server.schema import MAX_BODY
from dist_swsp.tasks.datasets import open_dataset

QUERIES, BATCH, PERIODS = 200, 16, 6
SHARES = {"predict": 60, "explain": 10, "batch": 5, "score": 10, "neighbours": 5, "bad": 10}


class Case(NamedTuple):
    """Holds a request and what the server must answer. For a bad request, only the status is checked."""

    path: str
    body: bytes
    expected: Any = None
    status: int = 200


class Sample(NamedTuple):
    """Records one request. Its outcome is "right", "wrong" or "lost"."""

    kind: str
    ended: float
    seconds: float
    outcome: str


def case(path, body, expected=None, status=200):
    return Case(path, json.dumps(body).encode(), expected, status)


def random_queries(model):
    """Return queries of trained names, and the key of the answer in a record."""
    dataset, rng = open_dataset(model.path / "data"), np.random.default_rng(0)

    def names(kind):
        return dataset.names(kind, rng.integers(dataset.facts.in_train[kind], size=QUERIES))

    if model.settings.task == "kg":
        return [{"head": h, "relation": r} for h, r in zip(names("entities"), names("relations"), strict=True)], "tail"
    if model.settings.task == "rec":
        return [{"user": user} for user in names("users")], "item"
    return [{"text": " ".join(words)} for words in zip(*(names("words") for _ in range(8)), strict=True)], "label"


def make_cases(model):
    """Return the requests of each kind, with the answers that the Python interface gives."""
    (queries, target), cases = random_queries(model), {kind: [] for kind in SHARES}
    for query in queries:
        cases["predict"].append(case("/predict", query, answer := model.predict(**query)))
        cases["explain"].append(case("/predict", query | {"explain": True}, model.predict(**query, explain=True)))
        for name in (result["name"] for result in answer["results"][:1]):
            record, of = query | {target: name}, "labels" if target == "label" else None
            scored = record | {"untrained": False, "score": model.score([tuple(record.values())]).item()}
            near = {"name": name, "results": model.neighbours(name, of=of)}
            cases["score"].append(case("/score", {"records": [record]}, {"results": [scored]}))
            cases["neighbours"].append(case("/neighbours", {"name": name, "of": of}, near))
    for batch in (queries[start : start + BATCH] for start in range(0, QUERIES, BATCH)):
        answers = model.predict_many((*q.values(), None) if target == "tail" else next(iter(q.values())) for q in batch)
        cases["batch"].append(case("/predict/batch", {"queries": batch}, {"answers": list(answers)}))
    cases["bad"] = [
        case("/neighbours", {"name": "no such name"}, status=400),
        case("/predict", {}, status=400),
        case("/predict", queries[0] | {"k": 0}, status=422),
        case("/predict", queries[0] | {"candidates": "candidates.txt"}, status=422),
        case("/predict/batch", {"queries": queries[:2], "k": 100_000}, status=422),
        case("/absent", {}, status=404),
        Case("/predict", b'{"k": ', status=400),
        Case("/predict", b" " * (MAX_BODY + 1), status=413),
    ]
    return cases


def agrees(found, expected):
    """Compare JSON values. Numbers may differ by rounding, and the server may add keys."""
    if isinstance(expected, dict):
        return isinstance(found, dict) and all(key in found and agrees(found[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        same_length = isinstance(found, list) and len(found) == len(expected)
        return same_length and all(map(agrees, found, expected, strict=True))
    if isinstance(expected, float):
        return isinstance(found, float) and math.isclose(found, expected, rel_tol=1e-5, abs_tol=1e-5)
    return found == expected


def client(port, cases, seed, until):
    """Send one request after another on one connection, and return a sample for each."""
    rng, samples = random.Random(seed), []
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        while (started := time.perf_counter()) < until:
            (kind,) = rng.choices(list(SHARES), list(SHARES.values()))
            path, body, expected, status = rng.choice(cases[kind])
            try:
                connection.request("POST", path, body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                content, ended = response.read(), time.perf_counter()
                right = response.status == status and (status != 200 or agrees(json.loads(content), expected))
                outcome = "right" if right else "wrong"
            except OSError, http.client.HTTPException:
                connection.close()
                outcome, ended = "lost", time.perf_counter()
            samples.append(Sample(kind, ended, ended - started, outcome))
    return samples


def summary(samples, seconds):
    times = [1e3 * sample.seconds for sample in samples] or [math.nan]
    return {
        "Requests a second": f"{len(samples) / seconds:,.0f}",
        "Median, ms": f"{np.median(times):.0f}",
        "99%, ms": f"{np.quantile(times, 0.99):.0f}",
        "Wrong": sum(sample.outcome == "wrong" for sample in samples),
        "Lost": sum(sample.outcome == "lost" for sample in samples),
    }


def load(server, port, cases, clients, seconds):
    """Run the clients, print the figures over time and by kind of request, and tell whether all answers were right."""
    started, period, memory = time.perf_counter(), seconds / PERIODS, []
    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, port, cases, seed, started + seconds) for seed in range(clients)]
        for number in range(1, PERIODS + 1):
            time.sleep(max(started + number * period - time.perf_counter(), 0))
            memory.append(psutil.Process(server.pid).memory_info().rss)
    samples, elapsed = [sample for done in running for sample in done.result()], time.perf_counter() - started
    print_table(
        [
            {"Until, s": f"{(number + 1) * period:.0f}", "Memory, MiB": mib(size)}
            | summary([s for s in samples if (s.ended - started) // period == number], period)
            for number, size in enumerate(memory)
        ]
    )
    groups = {kind: [sample for sample in samples if sample.kind == kind] for kind in SHARES} | {"all": samples}
    print_table([{"Kind": kind, "Requests": len(group)} | summary(group, elapsed) for kind, group in groups.items()])
    return all(sample.outcome == "right" for sample in samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=32)
    given = parser.parse_args()
    print(hardware())
    cases = make_cases(dist_swsp.load(given.run))
    command = [sys.executable, "-m", "dist_swsp", "serve", given.run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            right = load(server, port, cases, given.clients, given.seconds)
        finally:
            server.terminate()
    sys.exit(not right or server.returncode != 0)


if __name__ == "__main__":
    main()
