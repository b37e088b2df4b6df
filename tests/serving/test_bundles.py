"""A bundle answers as its run does, holds no more than it must, and notices damage."""

import json
import pickle
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, metrics, swsp

import dist_swsp
from dist_swsp.bundle.arrays import read_array, write_arrays

QUERIES = {
    "kg": [("e1", "has", None), (None, "of", "e2"), ("nobody", "has", None)],
    "rec": ["u1", "u2", ["i1", "i99"], "nobody"],
    "text": ["t1w1 t1w2 unheard", "t2w3 t4w1 the", "unheard"],
}
ASKED = {"kg": ["--head=e1", "--relation=has"], "rec": ["--user=u1"], "text": ["--text=t1w1"]}
NAME = {"kg": "e1", "rec": "i99", "text": "t1w1"}
each_task = pytest.mark.parametrize("task", QUERIES)


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(approximately, value))
    return pytest.approx(value, abs=2e-3) if isinstance(value, float) else value


@each_task
@pytest.mark.parametrize("evidence", [True, False])
def test_a_bundle_answers_as_its_run_does(shop, task, evidence):
    run, bundle = (dist_swsp.load(shop(task) / name, evidence=evidence) for name in ("run", "bundle"))
    assert bundle.metrics["evidence"]["used"]
    assert bundle.metrics == run.metrics
    expected = list(run.predict_many(QUERIES[task], explain=True))
    assert "probability" in expected[0]["results"][0]
    assert list(pickle.loads(pickle.dumps(bundle)).predict_many(QUERIES[task], explain=True)) == approximately(expected)
    later = shop(task) / "later.parquet"
    np.testing.assert_allclose(bundle.score(later), run.score(later), atol=2e-3)
    assert bundle.neighbours(NAME[task], 2) == approximately(run.neighbours(NAME[task], 2))


@pytest.mark.parametrize("task", ["kg", "rec"])
def test_a_bundle_takes_new_things_as_its_run_does(shop, task):
    asked = {
        "kg": {
            "head": "new",
            "relation": "has",
            "facts": pa.table({"head": ["e3"], "relation": ["of"], "tail": ["new"]}),
        },
        "rec": {"user": "u1", "candidates": ["new"], "features": pa.table({"item": ["new"], "kind": ["k1"]})},
    }[task]
    expected, found = (dist_swsp.load(shop(task) / name).predict(**asked, k=1) for name in ("run", "bundle"))
    assert expected["results"] and found == approximately(expected)


@each_task
def test_a_quantised_bundle_scores_nearly_the_same(shop, task):
    exact, small = (dist_swsp.load(shop(task) / name).score(shop(task) / "later.parquet") for name in ("run", "small"))
    assert 0 < np.nanmedian(abs(exact - small)) < 0.05 * np.nanstd(exact)


def test_commands_on_a_bundle_import_no_heavy_library(shop):
    commands = [["predict", str(shop(task) / "small"), *ASKED[task], "--explain"] for task in ASKED]
    commands += [["score", str(shop("kg") / "bundle"), str(shop("kg") / "later.parquet")]]
    commands += [["neighbors", str(shop("rec") / "bundle"), "i1"]]
    script = f"""
import sys
import dist_swsp.api, dist_swsp.server.app
from dist_swsp.cli import main
for command in {commands}:
    main(command, standalone_mode=False)
print(sorted({{"torch", "numba", "deepspeed", "duckdb", "psutil", "tqdm"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.endswith("\n[]\n"), done.stdout[-100:] + done.stderr


def test_a_text_bundle_holds_no_line_and_no_optimizer_state(shop):
    bundle, facts = shop("text") / "bundle", json.loads((shop("text") / "run/data/dataset.json").read_text())
    assert {file.stem for file in (bundle / "data").iterdir()} == {"dataset", "labels", "words", "ngrams"}
    assert "Example: text" in str(facts) and "Example" not in (bundle / "data/dataset.json").read_text()
    assert not list(bundle.rglob("*squares*"))


def test_a_bundle_keeps_only_the_columns_that_answers_read(tmp_path):
    rows = [f"e{i % 20}\tnear\te{i % 23}\t{i + 1}\n" for i in range(100)]
    (tmp_path / "graph.tsv").write_text("head\trelation\ttail\tweight\n" + "".join(rows))
    settings = {"model.spaces": "E4", "train.max_steps": 1, "train.evidence": False}
    dist_swsp.train(tmp_path / "graph.tsv", tmp_path / "run", settings=settings).export(tmp_path / "bundle", "bundle")
    columns = [pq.read_table(tmp_path / name / "data/train").column_names for name in ("run", "bundle")]
    assert columns == [["head", "relation", "tail", "weight"], ["head", "relation", "tail"]]


def test_damage_to_any_file_is_named(shop, tmp_path):
    bundle = shutil.copytree(shop("kg") / "small", tmp_path / "bundle")
    for file in filter(lambda path: path.is_file(), list(bundle.rglob("*"))):
        content = bytearray(whole := file.read_bytes())
        content[content.index(b'"seed": ') + 8 if file.name == "bundle.json" else len(content) // 2] ^= 1
        file.write_bytes(content)
        with pytest.raises(dist_swsp.UserError, match=f"{file.name} is .*damaged"):
            dist_swsp.load(bundle)
        file.write_bytes(whole)
    (bundle / "data/entities.parquet").unlink()
    assert "entities.parquet is missing" in swsp("neighbors", bundle, "e1", fails=True).stderr
    (bundle / "bundle.json").write_text('{"format": 99}')
    assert "has format 99" in swsp("neighbors", bundle, "e1", fails=True).stderr


def test_mistakes_in_an_export_are_explained(shop, tmp_path):
    run, bundle, out = shop("kg") / "run", shop("kg") / "bundle", tmp_path / "new"
    for arguments, message in [
        (["export", run, "--format=bundle", "--out", bundle], "never overwritten"),
        (["export", bundle, "--format=bundle", "--out", out], "needs the run itself"),
        (["export", run, "--format=bundle", "--of=entities", "--out", out], "the whole model"),
        (["export", run, "--format=tsv", "--quantise", "--out", out], "goes with --format bundle"),
        (["report", bundle, "--out", out], "needs the run itself"),
    ]:
        assert message in swsp(*arguments, fails=True).stderr
    assert not list(tmp_path.iterdir())


def test_quantised_arrays_keep_integers_and_counts_exactly(tmp_path):
    rng = np.random.default_rng(0)
    exact = {
        "ids": rng.integers(-(2**31), 2**31, 5000, np.int32),
        "hashes": rng.integers(2**64, size=(100, 50), dtype=np.uint64).T,
        "counts": rng.integers(10**6, size=5000).astype(np.float32),
        "flags": rng.random(5000) < 0.5,
        "one.number": np.array(0.1),
    }
    weights = np.append(rng.normal(size=5000) * 10 ** rng.uniform(-9, 9, 5000), [0, -np.inf]).astype(np.float32)
    write_arrays(tmp_path / "arrays", exact | {"weights": weights}, quantised=True)
    found = {file.stem: read_array(file) for file in (tmp_path / "arrays").iterdir()}
    for name, values in exact.items():
        np.testing.assert_array_equal(found[name], values, strict=True)
    np.testing.assert_allclose(found["weights"], weights, rtol=1 / 64, strict=True)


@each_task
def test_a_stored_bundle_answers(task, tmp_path):
    """The sample is never rewritten. A new format adds its own."""
    shutil.unpack_archive(ROOT / "tests/stored/bundle-1.zip", tmp_path)
    found = json.loads(swsp("predict", tmp_path / task, *ASKED[task], "--json").stdout)
    assert found == approximately(json.loads((tmp_path / f"{task}.json").read_text()))
    assert metrics(tmp_path / task)["test"]


def test_the_light_package_asks_for_the_same_versions():
    whole, light = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in ("", "light")
    )
    assert set(light["dependencies"]) < set(whole["dependencies"])
    assert all(light[key] == whole[key] for key in ("version", "requires-python", "scripts"))
