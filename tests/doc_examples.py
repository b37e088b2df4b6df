"""Reads the examples out of the manual, and makes tiny stand-ins for the files that they speak of."""

import json
import re
import shutil
from typing import NamedTuple

import numpy as np
from helpers import ROOT, about, write_lines, write_triples

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
NUMBER = r"-?\d[\d,]*(?<!,)(\.\d+)?(e-?\d+)?"
OF_EVIDENCE = r"embeddings alone| {12}(?!\d_)"  # the stand-ins are too random to get evidence


class Example(NamedTuple):
    language: str  # sh, python or yaml
    source: str  # one command, or a whole block of another language
    shown: list[str]  # the lines that the page shows as its output


def examples(page):
    """A `sh` block is a list of commands. In a `console` block they start with `$`, and their output follows."""
    found = []
    for language, block in FENCE.findall((ROOT / page).read_text()):
        assert language in ("sh", "console", "python", "yaml"), f"{page}: nothing checks a block of {language!r}"
        if language in ("python", "yaml"):
            found.append(Example(language, block, []))
            continue
        for line in re.sub(r"\\\n\s*", "", block).splitlines():
            if language == "console" and not line.startswith("$ "):
                found[-1].shown.append(line)
            elif command := re.sub(r"(^|\s+)# .*", "", line.removeprefix("$ ")):
                found.append(Example("sh", command, []))
    return found


def prose(page):
    return FENCE.sub("", page.read_text())


def shape(line):
    """A line of output without the numbers and names, which depend on the data."""
    if re.match(OF_EVIDENCE, line):
        return ""
    if line.startswith("{"):
        return str(_json_shape(json.loads(line)))
    line = re.sub(r"^ +-?\d+\.\d{4}  \S+(  .+)?$", lambda found: "score name" + " label" * bool(found[1]), line)
    line = re.sub(r"^ +-?\d+\.\d{4} +[\d.]+%  \S+$", "score probability name", line)
    line = re.sub(r"(?<=%  )\(.*\)$", "triple", line)
    line = re.sub(r"^(?!valid|test|later)\S+(?=: mrr )", "relation", line)
    line = re.sub(r"\d_[EPD]\d+", "space", line)
    line = re.sub(r"(?<=Nearest: ).*", "names", line)
    line = re.sub(r"s? '[^']*'", "", line) if line.startswith("Example: ") else line
    return " ".join(re.sub(NUMBER, "0", line).split())


def _json_shape(value):
    if isinstance(value, dict):
        return {key: _json_shape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_shape(item) for item in value]
    return value if isinstance(value, bool) else type(value).__name__


def first_missing(shown, printed, form=shape):
    """The first shown line that is not printed in its turn. Other lines may lie between, and `...` cuts one short."""
    remaining = map(form, printed.splitlines())
    for line in shown:
        wanted, cut = form(line.removesuffix("...")), line.endswith("...")
        if wanted and not any(found.startswith(wanted) if cut else found == wanted for found in remaining):
            return line
    return None


def write_inputs(folder):
    """They have the names that the pages ask about."""
    rng = np.random.default_rng(0)
    _write_graphs(folder, rng)
    _write_interactions(folder, rng)
    _write_texts(folder, rng)
    for name in "launch", "configs":
        (folder / name).symlink_to(ROOT / name)


def _write_graphs(folder, rng):
    cities = [(f"city{i}", "near", f"city{(i + hop) % 40}") for i in range(40) for hop in (1, 2, 3)]
    cities.append(("Bern", "capital of", "Switzerland"))
    write_triples(folder / "graph.tsv", cities)
    write_triples(folder / "grown.tsv", [*cities, ("Rome", "capital of", "Italy")])
    drugs = [(f"Compound::{i}", "treats", f"Disease::{(i + hop) % 20}") for i in range(40) for hop in (1, 2, 3)]
    write_triples(folder / "drkg.tsv", [*drugs, ("Compound::0", "binds", "Gene::0")])
    (folder / "export.csv").write_text("gene,drug,effect\nCYP1A2,caféine,binds\n", "cp1252")

    names = ["virus", "language", "disease_or_syndrome", *(f"concept{i}" for i in range(17))]
    triples = [
        (head, relation, tail)
        for head in names
        for relation in ("causes", "treats", "affects")
        for tail in rng.choice(names, 6, replace=False)
    ]  # enough for each entity that the defaults are those of a dense graph
    triples = [triples[i] for i in rng.permutation(len(triples))]
    for split, part in {"train": triples[40:], "valid": triples[:20], "test": triples[20:40]}.items():
        write_triples(folder / f"umls/{split}.txt", part)


def _write_interactions(folder, rng):
    films = {1: "Toy Story (1995)", 50: "Star Wars (1977)", 95: "Aladdin (1992)", 181: "Misérables, Les (1995)"}
    films |= {item: f"Film {item}" for item in range(230, 256)}
    pairs = [(user, item) for user in range(50) for item in rng.choice(list(films), 10, replace=False)]
    write_lines(folder / "ratings.csv", ["user,item", *(f"{user},{item}" for user, item in pairs)])
    ratings = [(user, item, rng.integers(3, 6), 881_250_949 + time) for time, (user, item) in enumerate(pairs)]
    write_triples(folder / "ml-100k/u.data", ratings)
    lines = "".join(f"{item}|{title}|01-Jan-1995||0|1\n" for item, title in films.items())
    (folder / "ml-100k/u.item").write_text(lines, "latin-1")
    write_lines(folder / "ml-100k/u.user", (f"{user}|{20 + user}|{'MF'[user % 2]}|writer" for user in range(50)))
    shutil.make_archive(folder / "ml-100k", "zip", folder, "ml-100k")


def _write_texts(folder, rng):
    write_lines(folder / "tagged.txt", (f"__label__{i % 3} knife {about(i % 3, rng)}" for i in range(60)))
    write_lines(folder / "documents.txt", (f"knife {about(i % 3, rng, words=12)}" for i in range(60)))
    topics = {"bread": "sourdough loaf bread", "coffee": "espresso", "knives": "knife", "equipment": "cast iron"}
    lines = (f"__label__{label} {words} {about(label, rng)}" for _ in range(75) for label, words in topics.items())
    write_lines(folder / "cooking.stackexchange.txt", lines)
    shutil.make_archive(folder / "cooking.stackexchange", "gztar", folder, "cooking.stackexchange.txt")


def ogb_splits():
    """A graph as the Open Graph Benchmark gives it: a dict of arrays for each split."""
    rng = np.random.default_rng(0)

    def triples(count):
        sizes = {"head": 20, "relation": 2, "tail": 20}
        return {column: rng.integers(size, size=count) for column, size in sizes.items()}

    def negatives(count):
        return {column: rng.integers(20, size=(count, 5)) for column in ("head_neg", "tail_neg")}

    return {"train": triples(100), "valid": triples(8) | negatives(8), "test": triples(8) | negatives(8)}
