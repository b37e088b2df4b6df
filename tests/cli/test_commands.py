import json
import shutil
import subprocess
import sys

import pytest
from helpers import INPUTS, SMALL, metrics, named_triples, swsp

from dist_swsp.runs.run import Run


def answers(*arguments):
    return [json.loads(line) for line in swsp("predict", *arguments, "--json").stdout.splitlines()]


def names(line):
    return [result["name"] for result in line["results"]]


def test_eval_repeats_the_metrics_of_a_moved_run(trained, tmp_path):
    moved = shutil.copytree(trained, tmp_path / "moved")
    for split in "valid", "test":
        assert json.loads(swsp("eval", moved, "--split", split, "--json").stdout) == metrics(trained)[split]


def test_predict_finds_facts_in_both_directions_and_hides_known_ones(trained, tmp_path):
    facts = [fact for fact in named_triples(Run(trained).dataset, ["test"]) if fact[1].startswith("ring")]
    (tmp_path / "queries").write_text("".join(f"{h}\t{r}\t?\r\n?\t{r}\t{t}\r\n \r\n" for h, r, t in facts))
    expected = [name for h, _, t in facts for name in (t, h)]
    for flags, least, most in (["--include-known"], 0.9, 1), ([], 0, 0):
        lines = answers(trained, "--queries", tmp_path / "queries", *flags)
        assert (
            least <= sum(name in names(line) for name, line in zip(expected, lines, strict=True)) / len(lines) <= most
        )
    assert names(answers(trained, "--relation", facts[0][1], "--tail", facts[0][2])[0]) == names(lines[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--head", "rign12", "--relation", "ring/plus1"], "Nearest: 'ring12'"),
        (["--head", "ring12", "--relation", "parent"], "'tree/parent'"),
        (["--head", "\udcff", "--relation", "ring/plus1"], "not among the entities"),
        (["--head", "ring12"], "ask it with --relation"),
        (["--relation", "ring/plus1"], "Give --head and --relation"),
        (["--queries", INPUTS / "places.tsv"], "line 1: expected"),
        (["--queries", "absent.tsv"], "absent.tsv"),
    ],
)
def test_a_bad_query_is_explained(trained, arguments, message):
    assert message in swsp("predict", trained, *arguments, fails=True).stderr


def test_names_come_back_unchanged(tmp_path):
    swsp("train", "--data", INPUTS / "names.tsv", "--out", tmp_path / "run", *SMALL, "train.max_steps=1")
    (line,) = answers(tmp_path / "run", "--head", "007", "--relation", "next", "-k", 99, "--include-known")
    rows = [row.split("\t") for row in (INPUTS / "names.tsv").read_text().splitlines()]
    assert sorted(names(line)) == sorted({name for head, _, tail in rows for name in (head, tail)})


def test_unseen_names_are_ranked_in_evaluation_and_flagged_in_prediction(tmp_path):
    swsp("train", "--data", INPUTS / "unseen", "--out", tmp_path / "run", *SMALL, "train.max_steps=1")
    assert metrics(tmp_path / "run")["test"]["queries"] == 6
    assert answers(tmp_path / "run", "--head", "z", "--relation", "parent")[0]["untrained"]


def test_a_damaged_checkpoint_is_named(trained, tmp_path):
    run = Run(shutil.copytree(trained, tmp_path / "run"))
    file = run.measured().path / "space0.entities.vector.0-of-1.npy"
    file.write_bytes(file.read_bytes()[:1000])
    assert file.name in swsp("eval", run.path, fails=True).stderr


def test_standard_output_holds_only_results(tmp_path):
    command = [sys.executable, "-m", "dist_swsp", "train", "--out", tmp_path / "run", *SMALL, "train.max_steps=2"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    titles = ["valid", "embeddings alone, valid", "test", "embeddings alone, test", "popularity alone, test", "run"]
    assert [line.split(":")[0] for line in done.stdout.splitlines()] == titles
