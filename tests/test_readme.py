"""The commands and programs of the README and of the first pages run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, about, free_port, write_lines, write_triples

SET_UP = "make ", "source "  # the tests run inside what these make


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the files that the pages speak of."""
    rng = np.random.default_rng(0)
    triples = [(f"city{i}", "near", f"city{(i + hop) % 40}") for i in range(40) for hop in (1, 2, 3)]
    write_triples(tmp_path / "graph.tsv", [*triples, ("Bern", "capital of", "Switzerland")])
    write_triples(tmp_path / "queries.tsv", [("Bern", "capital of", "?")])
    write_lines(
        tmp_path / "ratings.csv", ["user,item", *(f"{u},{rng.integers(30)}" for u in range(50) for _ in range(8))]
    )
    write_lines(tmp_path / "tagged.txt", (f"__label__{i % 3} knife {about(i % 3, rng)}" for i in range(60)))
    for name in "launch", "configs":
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


def test_the_commands(folder):
    lines = "".join(blocks("README.md", "sh") + blocks("docs/prediction.md", "sh")).splitlines()
    script = "\n".join(line for line in lines if not line.startswith(SET_UP))
    script = script.replace("deepspeed launch", f"deepspeed --master_port {free_port()} launch")
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert all(title in done.stdout for title in ("(Bern, capital of, ?)", "For 42", "For 'Which", "run: runs/big"))
    assert "Bern" in (folder / "report.html").read_text()


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_programs(folder, page, capsys):
    exec("".join(blocks(page, "python")), {})
    assert "'head': 'Bern'" in capsys.readouterr().out


def test_the_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], (
                f"{page.name}: {anchor}"
            )
