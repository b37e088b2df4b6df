import json

import pytest
from helpers import stored_arrays, swsp

from dist_swsp.runs.run import Run
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.training import estimate
from dist_swsp.training.plan import plan


@pytest.fixture
def huge(graph, tmp_path):
    """Only the description of a dataset, which is all that planning reads."""
    (tmp_path / "huge").mkdir()
    (tmp_path / "huge/dataset.json").write_text(json.dumps(graph.facts.model_dump() | {"entities": 2 * 10**9}))
    return tmp_path / "huge"


@pytest.mark.parametrize("ranks", [1, 2, 7])
def test_the_planned_tables_are_what_is_stored(trained, ranks):
    run = Run(trained)
    stored = sum(array.nbytes for name, array in stored_arrays(trained).items() if not name.startswith("gate"))
    assert sum(share.tables for share in plan(run.settings, run.dataset, ranks)) == stored


def test_a_dry_run_prints_any_layout_and_writes_nothing(huge, tmp_path):
    lines = swsp("train", "--data", huge, "--out", tmp_path / "run", "--dry-run", "--ranks", 64).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:65]] == list(map(str, range(64)))
    assert lines[0].split() == ["rank", "tables", "working", "memory", "sent", "per", "step"]
    assert all("GiB" in line for line in lines[1:65])
    assert not (tmp_path / "run").exists()


def test_a_job_that_cannot_fit_is_refused_with_what_to_change(huge, tmp_path):
    assert "use at least" in swsp("train", "--data", huge, "--out", tmp_path / "run", fails=True).stderr
    refused = swsp("train", "--out", tmp_path / "run", "train.negatives=10000000000", fails=True)
    assert "train.negatives" in refused.stderr
    assert not (tmp_path / "run").exists()


def test_a_gate_that_cannot_fit_is_refused_before_it_is_made(tmp_path):
    settings = "model.spaces=E65536*4096", "model.gate_input=spaces"
    assert "shrink the gate" in swsp("train", "--out", tmp_path / "run", *settings, fails=True).stderr


@pytest.mark.parametrize(("batch", "measured"), [(4096, 2_022_000), (32768, 6_110_000)])
def test_the_estimate_for_the_measured_model_is_what_was_measured(graph, batch, measured):
    five = ["model.spaces=P100*2,D100*2,E100", "model.k=2", "train.negatives=256", f"train.batch_size={batch}"]
    settings = load_settings(None, [*five, "adapt=false"], dataset=graph)
    assert batch / estimate.step(settings, graph, 1).seconds == pytest.approx(measured, rel=1e-3)


def test_the_estimate_states_its_link_and_says_when_more_ranks_will_not_help(huge):
    def printed(batch, *options):
        settings = "model.spaces=P100*4", f"train.batch_size={batch}"
        return swsp("train", "--data", huge, "--dry-run", "--ranks", 4, *settings, *options).stdout

    large, slow = printed(2**18), printed(2**18, "--link-speed", 0.5)
    assert "Estimate for 4 H100s, not a measurement" in large
    assert "100 GB/s" in large
    assert "will not help" not in large
    assert "0.5 GB/s" in slow
    assert "will not help" in slow
    assert "will not help" in printed(256)
    assert "--dry-run" in swsp("train", "--link-speed", 1, fails=True).stderr
