from html.parser import HTMLParser

import pytest
from helpers import INPUTS, SMALL, metrics, swsp, write_triples

HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(1)">'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_runs_are_compared_on_one_page_in_which_names_are_text(trained, tmp_path):
    rows = [line.split("\t") for line in (INPUTS / "names.tsv").read_text().splitlines()] + [[HOSTILE] * 3]
    for split in "train", "test":
        write_triples(tmp_path / f"data/{split}.tsv", rows)
    swsp("train", "--data", tmp_path / "data", "--out", tmp_path / "<i>", *SMALL, "train.max_steps=2")
    labels = write_triples(tmp_path / "labels.tsv", [("007", "<u>Bond"), ("ring1", "One")])
    swsp("report", trained, tmp_path / "<i>", "--out", tmp_path / "report.html", "--labels", labels)
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "i", "u"}
    assert len(page.addresses) == 3
    assert all(address.startswith("data:image/svg") for address in page.addresses)
    figures = (
        f"{metrics(trained)['test']['mrr']:.4g}",
        f"{metrics(trained)['by_relation']['test']['grid/east']['mrr']:.3f}",
    )
    parts = "Poincaré disk", "tree/parent (inverse)", "cannot be compared", "<u>Bond", *figures
    assert all(text in page.text for text in [*parts, *(name for row in rows for name in row)])


@pytest.mark.parametrize(
    ("name", "options", "shown"),
    [
        ("ratings-header.csv", ["--task=rec", "model.gate_input=pair"], "For 1"),
        ("labels.txt", ["--task=text"], "no hyperbolic space"),
        ("labels.txt", ["--config=starspace/words", "data.min_count=1"], "Near "),
    ],
)
def test_every_task_has_a_report_and_only_a_report_is_overwritten(tmp_path, name, options, shown):
    swsp("train", "--data", INPUTS / name, "--out", tmp_path / "run", *options, "train.max_steps=2")
    for _ in range(2):
        swsp("report", tmp_path / "run", "--out", tmp_path / "report.html")
    assert shown in Page(tmp_path / "report.html").text
    assert (
        "not an earlier report"
        in swsp("report", tmp_path / "run", "--out", tmp_path / "run/metrics.json", fails=True).stderr
    )
