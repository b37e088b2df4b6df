"""Evidence is stored as plain arrays, and a run says what is wrong with them."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, swsp
from worlds import results

import dist_swsp


@pytest.fixture
def run(model_of, tmp_path):
    return shutil.copytree(model_of("log").path, tmp_path / "run")


def largest(folder):
    return max(folder.glob("*.npy"), key=lambda file: file.stat().st_size)


def flip(file):
    content = bytearray(file.read_bytes())
    content[-5] ^= 1
    file.write_bytes(content)


def without(key):
    def damage(folder):
        state = json.loads((folder / "state.json").read_text())
        (folder / "state.json").write_text(json.dumps({name: state[name] for name in state if name != key}))

    return damage


DAMAGES = {
    "a flipped bit": lambda folder: flip(largest(folder)),
    "a cut file": lambda folder: largest(folder).write_bytes(b"\x93NUMPY"),
    "a lost file": lambda folder: largest(folder).unlink(),
    "a cut state": lambda folder: (folder / "state.json").write_text("{"),
    "no checksums": without("crc32"),
    "no owner": without("owner"),
    "a lost folder": shutil.rmtree,
}


@pytest.mark.parametrize("part", ["gate", "measured"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_named(run, part, damage):
    DAMAGES[damage](run / "evidence" / part)
    for command in ["predict", run, "--user", "u1"], ["eval", run]:
        assert str(run / "evidence" / part) in swsp(*command, fails=True).stderr


@pytest.mark.parametrize("key", ["gates", "calibrations", "about"])
def test_a_gate_with_an_incomplete_state_is_named(run, key):
    without(key)(run / "evidence/gate")
    assert "state.json is damaged" in swsp("predict", run, "--user", "u1", fails=True).stderr


@pytest.mark.parametrize("part", ["", "gate", "measured"])
def test_the_embeddings_still_answer_without_the_evidence(run, part):
    expected = results(dist_swsp.load(run, evidence=False), ["u1"])
    shutil.rmtree(run / "evidence" / part)
    assert "train.evidence=false" in swsp("predict", run, "--user", "u1", fails=True).stderr
    assert results(dist_swsp.load(run, evidence=False), ["u1"]) == expected
    assert "map" in swsp("eval", run, "train.evidence=false").stdout


@pytest.mark.parametrize("part", ["gate", "measured"])
def test_another_runs_evidence_is_refused(run, model_of, part):
    shutil.rmtree(run / "evidence" / part)
    shutil.copytree(model_of("graph").path / "evidence" / part, run / "evidence" / part)
    assert "another run" in swsp("predict", run, "--user", "u1", fails=True).stderr


def test_a_newer_format_is_refused(run):
    state = run / "evidence/gate/state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"format": 99}))
    assert "has format 99" in swsp("eval", run, fails=True).stderr


def test_nothing_is_pickled(model):
    files = [file for file in (model.path / "evidence").rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".npy", ".json"}
    assert all(np.load(file, allow_pickle=False).dtype.kind in "biuf" for file in files if file.suffix == ".npy")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("task", ["kg", "rec", "text"])
def test_a_run_of_an_older_format_has_only_embeddings(tmp_path, version, task):
    shutil.unpack_archive(ROOT / f"tests/stored/format-{version}.zip", tmp_path)
    run = tmp_path / task
    question = "predict", run, "--queries", run / "question.txt", "--json"
    expected = [pytest.approx(one, abs=1e-5) for one in json.loads((run / "answer.json").read_text())["results"]]
    swsp("train", "--resume", "--out", run)
    for options in [], ["train.evidence=false"]:
        assert json.loads(swsp(*question, *options).stdout)["results"] == expected
    assert not (run / "evidence").exists()
