import json
import shutil

from helpers import INPUTS, swsp, write_triples

from dist_swsp.studies.paper import exhibits, published
from dist_swsp.training import job


def test_the_command_makes_every_exhibit_and_continues_where_it_stopped(tmp_path, monkeypatch):
    for name in exhibits.GRAPHS:
        shutil.copytree(INPUTS / "unseen", tmp_path / "data" / name)
    for name in exhibits.RATINGS:
        write_triples(tmp_path / "data" / name / "u.data", [(u, (u + i) % 9, 5, 0) for u in range(4) for i in range(6)])
    for table, kept in ("TABLE_2", ["BoxE", "RotatE", "SwisE"]), ("TABLE_3", ["D100*4,E100"]), ("TABLE_4", ["E20*5"]):
        monkeypatch.setattr(published, table, {name: getattr(published, table)[name] for name in kept})
    monkeypatch.setattr(published, "SINGLES_4", dict(list(published.SINGLES_4.items())[:1]))
    monkeypatch.setattr(exhibits, "SPACES", [3])
    monkeypatch.setattr(exhibits, "ACTIVE", [1, 2])
    out = tmp_path / "out"
    command = "paper", "--data", tmp_path / "data", "--out", out, "train.max_steps=1"
    text = swsp(*command).stdout
    assert [line.split(":")[0] for line in text.splitlines() if line.startswith("## ")] == [
        *(f"## Table {number}" for number in (2, 3, 4)),
        *(f"## Figure {number}" for number in (2, 3, 4, 5)),
    ]
    assert "| BoxE | (.451) |" in text
    assert all((out / f"figure{number}.png").read_bytes().startswith(b"\x89PNG") for number in (2, 3, 4, 5))
    results = [json.loads(path.read_text()) for path in (out / "results").iterdir()]
    rotate = next(result for result in results if result["settings"]["model"]["score"] == "rotate")
    assert f"| RotatE | {rotate['test']['mrr']:.3f} (.476)".replace(" 0.", " .") in text

    train, trained = job.train, []
    monkeypatch.setattr(
        job, "train", lambda request, group: trained.append(request.overrides[-1]) or train(request, group)
    )
    assert swsp(*command).stdout == text
    swsp(*command, "--seeds", 2, "--only", "figure3")
    assert trained == ["seed=1"]
