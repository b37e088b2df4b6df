import os
import resource
import shutil
import signal

import pytest
import torch
from helpers import SMALL, metrics, stored_arrays, swsp, write_triples

from dist_swsp.core import storage
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.runs import checkpoint
from dist_swsp.runs.run import Run
from dist_swsp.tasks.graph import synthetic
from dist_swsp.training import start
from dist_swsp.training.learner import Learner

# It has 15 steps an epoch, and each epoch is validated. tests/evidence resumes the work on the evidence.
RECIPE = [*SMALL, "train.epochs=2", "train.batch_size=512", "train.evidence=false"]


def resume(out, *arguments, fails=False):
    return swsp("train", "--resume", "--out", out, *RECIPE, *arguments, fails=fails)


def assert_same_run(found, expected):
    torch.testing.assert_close(stored_arrays(found), stored_arrays(expected), atol=0, rtol=0)
    assert metrics(found)["test"] == metrics(expected)["test"]
    for key in "loss", "steps", "best_step":
        assert metrics(found)["train"][key] == metrics(expected)["train"][key]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "run"
    resume(out)
    return out


@pytest.fixture
def short(tmp_path):
    resume(tmp_path / "run", "train.max_steps=8", "train.checkpoint_every=4")
    return tmp_path / "run"


@pytest.fixture
def signal_in(monkeypatch):
    """Has this process get a real signal during one call of a method."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def arrange(owner, name, call, number=signal.SIGTERM):
        original, calls = getattr(owner, name), []

        def wrapped(*args):
            calls.append(None)
            if len(calls) == call:
                os.kill(os.getpid(), number)
            return original(*args)

        monkeypatch.setattr(owner, name, wrapped)

    yield arrange
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("owner", "name", "call", "number", "step"),
    [
        (Learner, "update", 7, signal.SIGTERM, 7),
        (Learner, "update", 15, signal.SIGINT, 15),
        (Ranker, "ranks_of_several", 1, signal.SIGINT, 15),
        (Ranker, "ranks_of_several", 2, signal.SIGTERM, 30),
        (Ranker, "ranks_of_several", 4, signal.SIGTERM, 30),
    ],
    ids=["in a step", "before validation", "in validation", "in the last validation", "in the test"],
)
def test_a_signal_saves_and_the_same_command_finishes_bit_for_bit(
    tmp_path, unbroken, signal_in, owner, name, call, number, step
):
    signal_in(owner, name, call, number)
    stopped = resume(tmp_path / "run", fails=True)
    assert stopped.exit_code == 128 + number
    assert checkpoint.steps(tmp_path / "run/checkpoints")[-1] == step
    resume(tmp_path / "run")
    assert metrics(tmp_path / "run")["train"]["resumed_from"] == step
    assert_same_run(tmp_path / "run", unbroken)


def test_a_finished_run_is_left_as_it_is(unbroken):
    before = metrics(unbroken)
    assert "test: mrr" in swsp("train", "--resume", "--out", unbroken).stdout
    assert metrics(unbroken) == before


def test_a_run_can_be_made_longer(short, unbroken):
    swsp("train", "--resume", "--out", short, "train.max_steps=null")
    assert metrics(short)["train"]["resumed_from"] == 8
    assert_same_run(short, unbroken)


def test_early_stopping_and_the_refit_are_resumed(tmp_path, signal_in):
    triples = torch.randint(80, (900, 3), generator=torch.Generator().manual_seed(0)) % torch.tensor([80, 2, 80])
    options = [
        "--data",
        write_triples(tmp_path / "all.tsv", triples.tolist()),
        "train.epochs=99",
        "train.valid_every=1",
    ]
    resume(tmp_path / "whole", *options)
    steps = metrics(tmp_path / "whole")["train"]["steps"]
    assert steps < 99 * 4
    for call in steps - 5, 5 + 2:  # two validations before the stop, and then in the refit
        signal_in(Learner, "update", call)
        resume(tmp_path / "run", *options, fails=True)
    assert Run(tmp_path / "run").serving().path.parent.name == "checkpoints"
    resume(tmp_path / "run", *options)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    assert metrics(tmp_path / "run")["refit"]["loss"] == metrics(tmp_path / "whole")["refit"]["loss"]


@pytest.mark.parametrize("change", ["train.lr=0.5", "model.k=1", "seed=1", "train.max_steps=6", "train.batch_size=8"])
def test_changed_settings_are_refused_by_name(unbroken, change):
    before = (unbroken / "settings.json").read_text()
    assert f"{change.split('=')[0]} was" in resume(unbroken, change, fails=True).stderr
    assert (unbroken / "settings.json").read_text() == before


def test_changed_data_is_refused_but_moved_data_is_not(tmp_path):
    edges = list(synthetic.edges())
    resume(tmp_path / "run", "--data", write_triples(tmp_path / "a.tsv", edges), "train.max_steps=1")
    resume(tmp_path / "run", "--data", write_triples(tmp_path / "b.tsv", edges[::-1]), "train.max_steps=2")
    changed = write_triples(tmp_path / "a.tsv", edges[1:])
    assert "a.tsv is not the data" in resume(tmp_path / "run", "--data", changed, fails=True).stderr


def test_checkpoints_are_taken_by_elapsed_time(tmp_path):
    resume(tmp_path / "run", "train.max_steps=3", "train.checkpoint_minutes=1e-9", "train.keep_checkpoints=9")
    assert checkpoint.steps(tmp_path / "run/checkpoints") == [1, 2, 3]


def test_two_jobs_cannot_write_one_run(short, monkeypatch):
    monkeypatch.setattr(start, "LOCK_WAIT", 0)
    with storage.lock(short):
        assert "Another job" in resume(short, "train.max_steps=9", fails=True).stderr
    assert checkpoint.steps(short / "checkpoints") == [4, 8]


def test_what_a_killed_job_left_is_cleared(short, unbroken, tmp_path):
    half_saved = storage.scratch_name(short / "checkpoints/step-12")
    shutil.copytree(short / "checkpoints/step-8", half_saved)
    resume(short, "train.max_steps=null")
    assert not half_saved.exists()
    half_started = tmp_path / "other"
    shutil.copytree(short / "data", half_started / "data")
    assert "never overwritten" in resume(half_started, fails=True).stderr  # with no lock file it may be the user's
    storage.lock(half_started).close()
    resume(half_started)
    assert_same_run(half_started, unbroken)


def test_a_truncated_shard_is_named_and_the_checkpoint_before_still_works(short, unbroken):
    damaged = Run(short).newest(short / "checkpoints").path
    os.truncate(damaged / "space1.entities.vector.squares.0-of-1.npy", 200)
    assert "space1.entities.vector.squares" in resume(short, "train.max_steps=null", fails=True).stderr
    shutil.rmtree(damaged)
    resume(short, "train.max_steps=null")
    assert_same_run(short, unbroken)


@pytest.mark.parametrize("damage", ["cut", "changed"])
def test_a_damaged_data_shard_is_named(short, damage):
    (shard,) = Run(short).dataset.shards(["train"])
    content = shard.read_bytes()
    shard.write_bytes(content[:-9] if damage == "cut" else content[:999] + bytes([content[999] ^ 1]) + content[1000:])
    assert f"{shard} is damaged" in resume(short, "train.max_steps=9", fails=True).stderr


def test_a_save_that_runs_out_of_room_loses_nothing(short, unbroken):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        failed = resume(short, "train.max_steps=null", fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "step-12 could not be saved" in failed.stderr
    assert sorted(path.name for path in (short / "checkpoints").iterdir()) == ["step-4", "step-8"]
    resume(short)
    assert_same_run(short, unbroken)


def test_a_refused_extension_keeps_the_results(short):
    before, file = metrics(short), Run(short).newest(short / "checkpoints").path / "gate.weight.npy"
    file.write_bytes(file.read_bytes()[:-8] + bytes(8))
    assert "gate.weight.npy is missing or damaged" in resume(short, "train.max_steps=99", fails=True).stderr
    assert "checksum" in swsp("eval", short, fails=True).stderr
    assert (metrics(short), Run(short).settings.train.max_steps) == (before, 8)


def test_a_run_goes_on_without_its_best_checkpoint(tmp_path, signal_in):
    signal_in(Learner, "update", 20)
    resume(tmp_path / "run", fails=True)
    shutil.rmtree(tmp_path / "run/checkpoints/step-15")
    assert "was removed" in swsp("eval", tmp_path / "run").stderr
    resume(tmp_path / "run")
    assert metrics(tmp_path / "run")["train"]["best_step"] == 30


def test_changed_precision_is_refused(unbroken, tmp_path):
    (tmp_path / "ds.json").write_text('{"torch_autocast": {"enabled": true}}')
    assert "torch_autocast" in resume(unbroken, "--deepspeed_config", tmp_path / "ds.json", fails=True).stderr
