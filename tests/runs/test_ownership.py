"""Nothing is removed, replaced or adopted unless it is provably ours, and a kill leaves nothing in the way."""

import gc
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import SMALL, swsp, write_lines, write_triples

import dist_swsp
from dist_swsp.config.settings import Settings
from dist_swsp.core import storage
from dist_swsp.data import cache
from dist_swsp.serving import export
from dist_swsp.tasks.datasets import resolve
from dist_swsp.training.learner import Learner

TRIPLES = [(f"e{i % 37}", f"r{i % 3}", f"e{i % 41}") for i in range(600)]
QUICK = [*SMALL, "train.epochs=1"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != storage.LOCK}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    swsp("train", "--data", write_triples(folder / "all.tsv", TRIPLES), "--out", folder / "run", *QUICK)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished / "run", tmp_path / "run")


@pytest.mark.parametrize("command", [["train"], ["train", "--resume"], ["tune", "--trials", 1]])
@pytest.mark.parametrize("name", ["data/mine.tsv", "refit/mine.tsv", "start/data/mine.tsv", "recipe.yaml"])
def test_a_leftover_lock_is_no_leave_to_overwrite(tmp_path, command, name):
    mine = write_triples(tmp_path / "out" / name, TRIPLES)
    for folder in {tmp_path / "out", mine.parent.parent} - {tmp_path}:
        storage.lock(folder).close()
    before = snapshot(tmp_path)
    assert "never overwritten" in swsp(*command, "--data", mine, "--out", tmp_path / "out", *QUICK, fails=True).stderr
    assert snapshot(tmp_path) == before


def test_another_runs_files_are_not_adopted(run, finished, tmp_path):
    other = write_triples(tmp_path / "other.tsv", [triple[::-1] for triple in TRIPLES])
    swsp("train", "--data", other, "--out", tmp_path / "other", *QUICK)
    for part, message in ("checkpoints", "written by another run"), ("data", "is not the data"):
        shutil.rmtree(run / part)
        shutil.copytree(tmp_path / "other" / part, run / part)
        for command in ["train", "--resume", "--out"], ["eval"]:
            assert message in swsp(*command, run, fails=True).stderr
    for file in run.glob("*.json"):
        file.unlink()
    assert "never overwritten" in swsp("train", "--data", other, "--out", run, *QUICK, fails=True).stderr


def test_a_longer_run_removes_only_its_own_refit(run):
    notes = write_lines(run / "refit/notes.txt", ["mine"])
    swsp("train", "--resume", "--out", run, "train.epochs=2")
    assert notes.read_text() == "mine\n"


def test_damaged_weights_give_no_answers(run):
    (file,) = run.glob("refit/*/space0.entities.vector.0-of-1.npy")
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    assert "checksum" in swsp("predict", run, "--head", "e1", "--relation", "r0", fails=True).stderr


@pytest.mark.parametrize(
    ("command", "name"),
    [(["sweep", "k", "1"], "sweep.csv"), (["sweep", "k", "1"], "sweep.png"), (["paper"], "results.md")],
)
def test_a_study_keeps_the_users_files(tmp_path, command, name, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / name, ["mine"])
    assert name in swsp(*command, "--out", tmp_path, fails=True).stderr
    assert snapshot(tmp_path) == {tmp_path / name: b"mine\n"}


def test_a_search_continues_after_a_kill_and_keeps_a_recipe_of_the_users(finished, tmp_path):
    options = "tune", "--data", finished / "all.tsv", "--out", tmp_path, *QUICK
    swsp(*options, "--trials", 1)
    (tmp_path / "trials.jsonl.lock").symlink_to("nowhere")
    os.truncate(tmp_path / "trials.jsonl", (tmp_path / "trials.jsonl").stat().st_size - 20)
    assert "Trial 2 of 2" in swsp(*options, "--trials", 2).stderr
    write_lines(tmp_path / "recipe.yaml", ["seed: 1"])
    assert "recipe.yaml exists" in swsp(*options, "--trials", 3, fails=True).stderr


def test_an_export_that_is_terminated_leaves_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "joined_numbers", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        assert swsp("export", run, "--out", tmp_path / "v.tsv", fails=True).exit_code == 143
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert list(tmp_path.iterdir()) == [run]


def test_the_next_export_clears_what_a_killed_one_left_and_nothing_else(run, tmp_path):
    program = "import os, sys, pathlib; from dist_swsp.core.storage import new_file\n"
    program += "with new_file(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program, tmp_path / "v.tsv"])
    assert len(list(tmp_path.iterdir())) == 2
    mine = write_lines(tmp_path / ".mine.swsp-partial", ["mine"])
    with storage.new_file(tmp_path / "busy") as busy:
        swsp("export", run, "--out", tmp_path / "v.tsv")
        assert set(tmp_path.iterdir()) == {run, mine, busy, tmp_path / "v.tsv"}


def test_an_unfinished_run_says_so(finished, tmp_path, monkeypatch):
    update, out = Learner.update, tmp_path / "run"
    monkeypatch.setattr(Learner, "update", lambda self, step, rate: 1 / (5 - step) and update(self, step, rate))
    with pytest.raises(ZeroDivisionError):
        swsp("train", "--data", finished / "all.tsv", "--out", out, *SMALL, "train.checkpoint_every=3")
    for command in ["predict", "--head", "e1", "--relation", "r0"], ["eval"], ["export", "--out", tmp_path / "v.tsv"]:
        assert "is unfinished: its training has not ended, and was last saved at step 3" in swsp(*command, out).stderr
    with pytest.raises(dist_swsp.UserError, match=r"unfinished.* step 3"):
        assert dist_swsp.load(out).metrics
    assert "unfinished" not in swsp("eval", finished / "run").stderr


def test_the_cache_is_bounded_and_spares_what_is_in_use_or_not_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("SWSP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "KEPT", 2)
    file, mine = write_triples(tmp_path / "all.tsv", TRIPLES), write_lines(tmp_path / "cache/mine/dataset.json", ["{}"])
    in_use = resolve(file, Settings())
    paths = [(gc.collect(), resolve(file, Settings(seed=seed)).path)[1] for seed in (1, 2, 3, 4)]
    assert set((tmp_path / "cache").iterdir()) == {mine.parent, in_use.path, *paths[-2:]}


def test_a_mended_reader_does_not_get_the_old_result(tmp_path, monkeypatch):
    file = write_triples(tmp_path / "all.tsv", TRIPLES)
    before = resolve(file, Settings()).path
    monkeypatch.setattr(cache, "_code", lambda: "other code")
    assert resolve(file, Settings()).path != before


def test_a_cache_that_cannot_be_written_is_explained(tmp_path, monkeypatch):
    monkeypatch.delenv("SWSP_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(write_lines(tmp_path / "no folder", [])))
    assert "Set SWSP_CACHE" in swsp("train", "--out", tmp_path / "run", fails=True).stderr


def test_format_1_forerunners_are_followed_or_nothing_is_measured(finished, tmp_path):
    """The runs are made to look as the first release left them."""
    write_triples(tmp_path / "part/train.tsv", TRIPLES[:300])
    first = shutil.copytree(finished / "run", tmp_path / "first")
    swsp("train", "--data", tmp_path / "part", "--warm-start", first, "--out", tmp_path / "second")
    shutil.rmtree(tmp_path / "second/inherited")
    for file in [*tmp_path.glob("*/settings.json"), *tmp_path.glob("*/*/step-*/state.json")]:
        old = {key: value for key, value in json.loads(file.read_text()).items() if key not in ("id", "data", "owner")}
        file.write_text(json.dumps(old | {"format": 1}))
    options = "train", "--data", finished / "all.tsv", "--warm-start", tmp_path / "second"
    assert "Too little of the data is new" in (done := swsp(*options, "--out", tmp_path / "third")).stderr
    assert "test:" not in done.stdout
    shutil.rmtree(first / "refit")  # as when it is resumed for longer
    assert "test:" not in swsp(*options, "--out", tmp_path / "other").stdout
    shutil.rmtree(first)
    assert "is not known" in (done := swsp(*options, "--out", tmp_path / "fourth")).stderr
    assert "test:" not in done.stdout
