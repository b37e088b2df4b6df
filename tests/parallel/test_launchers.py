"""Real launchers, real signals and real lost ranks."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from helpers import ROOT, SMALL, free_port, launch, launcher, metrics, swsp

from dist_swsp.runs import checkpoint
from dist_swsp.runs.run import Run
from dist_swsp.training.plan import plan

ENDLESS = [*SMALL, "train.epochs=9999", "train.patience=9999", "train.checkpoint_every=10"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def running(folder, by, *options):
    """A two-rank job that has made its first checkpoint: the launcher, the ranks, and a function that reads the log."""
    command = [*launcher(2, by), "launch/train.py", "--out", folder / "run", *ENDLESS, *options]
    with (folder / "log").open("w") as log:
        job = psutil.Popen(list(map(str, command)), cwd=ROOT, stdout=log, stderr=log)
    family = [job]
    try:
        wait_for(lambda: checkpoint.steps(folder / "run/checkpoints") or gone(job))
        family += job.children(recursive=True)
        ranks = [process for process in family if "RANK" in process.environ()]
        assert len(ranks) == 2, (folder / "log").read_text()
        yield job, ranks, (folder / "log").read_text
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        job.wait()


def test_ranks_save_and_go_when_the_launcher_is_killed_and_another_layout_resumes(tmp_path):
    with running(tmp_path, "deepspeed") as (job, ranks, log):
        job.kill()
        wait_for(lambda: all(map(gone, ranks)))
    step = checkpoint.steps(tmp_path / "run/checkpoints")[-1]
    assert f"Step {step} is saved" in log()
    assert "Traceback" not in log()
    settings = json.loads((tmp_path / "run/settings.json").read_text())
    settings["settings"]["train"]["max_steps"] = step + 2  # only a longer run can be asked for on the command line
    (tmp_path / "run/settings.json").write_text(json.dumps(settings))
    swsp("train", "--resume", "--out", tmp_path / "run")
    assert (metrics(tmp_path / "run")["train"]["resumed_from"], metrics(tmp_path / "run")["train"]["steps"]) == (
        step,
        step + 2,
    )


def test_a_signal_to_one_rank_saves_all(tmp_path):
    with running(tmp_path, "torchrun") as (job, ranks, log):
        ranks[1].send_signal(signal.SIGTERM)
        assert job.wait(120) != 0
    assert f"Step {checkpoint.steps(tmp_path / 'run/checkpoints')[-1]} is saved" in log()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "stalled"])
def test_a_lost_rank_ends_the_job_with_a_message(tmp_path, number):
    with running(tmp_path, "deepspeed", "--timeout", 4) as (_, ranks, log):
        ranks[1].send_signal(number)
        wait_for(lambda: gone(ranks[0]))
    assert "lost another rank" in log() or "Stopped by SIGTERM" in log()  # the launcher may notice a death first
    assert "lost another rank" in log() or number == signal.SIGKILL


def test_long_work_is_not_a_stall_but_work_without_progress_is(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\n"
        "from dist_swsp.parallel.launch import joined\n"
        "with joined(timeout=3) as group:\n"
        "    group.once(lambda: [time.sleep(0.5) or group.tick() for _ in range(8)])\n"
        "    print('survived', flush=True)\n"
        "    group.once(lambda: time.sleep(999))\n"
    )
    done = launch(2, tmp_path / "slow.py", by="torchrun")
    assert done.returncode
    assert done.stdout.count("survived") == 2
    assert "Rank 0 stalled" in done.stderr


def test_mpirun_continues_a_one_process_run_as_if_unbroken(tmp_path):
    swsp("train", "--out", tmp_path / "whole", *SMALL, "train.max_steps=20")
    swsp("train", "--out", tmp_path / "run", *SMALL, "train.max_steps=10")
    done = launch(2, "launch/train.py", "--resume", "--out", tmp_path / "run", "train.max_steps=20", by="mpirun")
    assert done.returncode == 0, done.stderr
    found = metrics(tmp_path / "run")["train"]
    assert (found["resumed_from"], len(found["parameters_per_rank"])) == (10, 2)
    assert found["loss"] == pytest.approx(metrics(tmp_path / "whole")["train"]["loss"], abs=1e-4)


def test_eval_and_predict_on_several_ranks_agree_with_one_process(trained, tmp_path):
    done = launch(2, "launch/eval.py", trained, "--json", by="torchrun")
    assert json.loads(done.stdout) == pytest.approx(metrics(trained)["test"], rel=1e-4)
    (tmp_path / "queries").write_text("ring1\tring/plus1\t?\n?\ttree/parent\ttree3\ngrid1_1\tgrid/east\t?\n")
    options = [trained, "--queries", tmp_path / "queries", "--json"]
    found, expected = (
        [[result["name"] for result in json.loads(line)["results"]] for line in output.splitlines()]
        for output in (launch(2, "launch/predict.py", *options, by="torchrun").stdout, swsp("predict", *options).stdout)
    )
    assert len(found) == 3
    assert found == expected


def test_a_run_folder_that_is_not_shared_is_refused(tmp_path):
    """A relative --out in two working directories stands for two hosts' own disks."""
    env = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    program = "from dist_swsp import cli; from dist_swsp.training import start; start.STORAGE_WAIT = 0; cli.train()"
    ranks = []
    for rank in "01":
        (tmp_path / rank).mkdir()
        command = [sys.executable, "-c", program, "--out", "run"]
        ranks.append(subprocess.Popen(command, cwd=tmp_path / rank, env=env | {"RANK": rank}, stderr=subprocess.PIPE))
    for process in ranks:
        assert b"--out must be on storage that all hosts share" in process.communicate(timeout=120)[1]
        assert process.returncode


SCRIPT = """
import os, sys
import dist_swsp
from dist_swsp.parallel import launch

def train(out, **settings):
    try:
        model = dist_swsp.train(out=out, settings={"model.spaces": "E8,E8", "train.max_steps": 2} | settings)
        print(len(model.metrics["train"]["parameters_per_rank"]), len(model.predict("ring1", "ring/plus1")["results"]))
    except dist_swsp.UserError as error:
        print(error.message.splitlines()[0])

train("first")
train("mistaken", **{"train.epoch": 1})
train("second")
if os.environ["RANK"] == "1":
    sys.exit(7)
launch.TIMEOUT = 2
train("abandoned")
"""


def test_a_script_goes_on_after_training_on_several_ranks(tmp_path):
    env = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen([sys.executable, "-c", SCRIPT], env=env | {"RANK": rank}, **options) for rank in "01"]
    try:
        printed = [process.communicate(timeout=200)[0].splitlines() for process in ranks]
    finally:
        for process in ranks:
            process.kill()
    assert [process.returncode for process in ranks] == [0, 7]
    for first, mistaken, second, *_ in printed:
        assert first == second == "2 10"
        assert "train.epoch" in mistaken
    assert "lost another rank" in printed[0][3]


def test_the_launcher_command_on_three_ranks_matches_one_process(tmp_path, graph):
    options = [*SMALL, "train.max_steps=20", "train.batch_size=100", "train.log_every=7"]
    done = launch(3, "launch/train.py", "--deepspeed_config", "configs/ds.json", "--out", tmp_path / "three", *options)
    assert done.returncode == 0, done.stderr
    swsp("train", "--out", tmp_path / "one", *options)
    three, one = metrics(tmp_path / "three"), metrics(tmp_path / "one")
    assert three["train"]["loss"] == pytest.approx(one["train"]["loss"], abs=1e-4)
    assert three["test"]["mean_rank"] == pytest.approx(one["test"]["mean_rank"], rel=1e-2)
    assert max(three["train"]["parameters_per_rank"]) < 0.35 * one["train"]["parameters_per_rank"][0]
    planned = plan(Run(tmp_path / "three").settings, graph, 3)
    assert sum(share.sent for share in planned) == pytest.approx(three["train"]["bytes_exchanged_per_step"], rel=0.15)
    assert f"mrr {three['test']['mrr']:.4f}" in swsp("eval", tmp_path / "three").stdout


def test_a_mistake_found_by_one_rank_stops_all_without_a_traceback(tmp_path):
    done = launch(2, "launch/train.py", "--data", "tests/inputs/short-row.tsv", "--out", tmp_path / "run")
    assert done.returncode != 0
    assert "short-row.tsv, line 3" in done.stderr
    assert "Traceback" not in done.stderr
