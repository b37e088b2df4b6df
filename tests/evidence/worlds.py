"""Small seeded datasets in which counts know more than briefly trained embeddings, with one way to ask about all."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
from helpers import write_lines

import dist_swsp

BRIEF = {"model.spaces": "E8:dot", "train.epochs": 3, "train.negatives": 32, "train.batch_size": 256}


@dataclass(frozen=True)
class World:
    """Some records by split, or under "all" if dist-swsp is to split them. A record ends with its answer."""

    task: str
    splits: dict[str, list[tuple[str, ...]]]
    settings: dict = field(default_factory=dict)

    @property
    def searches(self):
        return "data.documents" in self.settings

    @property
    def records(self):
        return [record for records in self.splits.values() for record in records]

    def only(self, *splits):
        return replace(self, splits={split: self.splits[split] for split in splits})

    def unsplit(self):
        return replace(self, splits={"all": self.records})

    def changed(self, **splits):
        return replace(self, splits=self.splits | splits)

    def write(self, folder):
        """Write the files, and return what `train` takes as its data."""
        form = "__label__{1} {0}".format if self.task == "text" and not self.searches else lambda *row: "\t".join(row)
        for split, records in self.splits.items():
            write_lines(folder / f"{split}.txt", (form(*record) for record in records))
        return folder / "all.txt" if "all" in self.splits else folder

    def train(self, folder, settings=None):
        data, settings = self.write(folder / "raw"), BRIEF | self.settings | (settings or {})
        return dist_swsp.train(data, folder / "run", task=self.task, settings=settings)

    def arguments(self, folder, out="run"):
        """Return the options with which `swsp train` does the same as `train`."""
        settings = [f"{key}={value}" for key, value in (BRIEF | self.settings).items()]
        return ["--task", self.task, "--data", self.write(folder / "raw"), "--out", folder / out, *settings]

    def answers(self, *splits):
        """Return the right answers of each query in some splits. A graph is asked in both directions."""
        found = defaultdict(list)
        for *query, answer in (record for split in splits for record in self.splits[split]):
            if self.task == "kg":
                found[None, query[1], answer].append(query[0])
            found[(*query, None) if self.task == "kg" else query[0]].append(answer)
        return found

    def sample(self):
        """Return some queries that `score` can be asked too, and the options that `predict` needs for them."""
        records = self.splits.get("test") or self.records
        queries = list(dict.fromkeys((*row[:2], None) if self.task == "kg" else row[0] for row in records))[:12]
        return queries, {"documents": list(dict.fromkeys(row[1] for row in records))[:150]} if self.searches else {}


def divided(task, records, settings=None):
    """Hold out a seventh of the records twice. Where those would bring a new name, they stay in train."""
    records, seen, splits = sorted(set(records)), set(), {"train": [], "valid": [], "test": []}
    for number, place in enumerate(np.random.default_rng(0).permutation(len(records))):
        names = set() if settings else set(records[place][task == "text" :])
        split = {0: "valid", 1: "test"}.get(number % 7, "train") if names <= seen else "train"
        splits[split].append(records[place])
        seen |= names
    return World(task, splits, settings or {})


def graph():
    """People mostly live in the town of their firm, know one another both ways, and often like whom they know."""
    rng, triples = np.random.default_rng(0), []
    towns = rng.integers(25, size=60)
    triples += [(f"firm::{firm}", "is_in", f"town::{town}") for firm, town in enumerate(towns)]
    for number in range(240):
        person, firm = f"person::{number}", rng.integers(60)
        town = towns[firm] if rng.random() < 0.85 else rng.integers(25)
        triples += [(person, "works_at", f"firm::{firm}"), (person, "lives_in", f"town::{town}")]
        for other in (f"person::{other}" for other in rng.integers(240, size=2) if other != number):
            triples += [(person, "knows", other), (other, "knows", person), (person, "likes", other)][: 2 + number % 2]
    return divided("kg", triples)


def log():
    """The items form a ring, and each user has some that are close together."""
    rng = np.random.default_rng(0)
    starts = enumerate(rng.integers(400, size=300))
    return divided(
        "rec", [(f"u{user}", f"i{(at + step) % 400}") for user, at in starts for step in rng.permutation(16)[:9]]
    )


def words(rng, count):
    return ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 6)) for _ in range(count)]


def labels():
    """Each of 60 labels has its own 6 words, of which a text has two among some others."""
    rng = np.random.default_rng(0)
    names, vocabulary = words(rng, 60), np.reshape(words(rng, 360), (60, 6))
    texts = (
        (" ".join([*rng.choice(vocabulary[label], 2), *rng.choice(vocabulary.ravel(), 3)]), names[label])
        for label in rng.integers(60, size=1200)
    )
    return divided("text", texts)


def documents():
    """A query has two words of its document, and two others."""
    rng = np.random.default_rng(0)
    vocabulary = np.array(words(rng, 400))
    texts = (rng.choice(vocabulary, 12) for _ in range(1100))
    return divided("text", [(" ".join(text[:4]), " ".join(text[2:])) for text in texts], {"data.documents": True})


def shuffled(world):
    """Give each record the answer of another, which leaves nothing to learn but how frequent the answers are."""
    answers = np.random.default_rng(1).permutation([record[-1] for record in world.records]).tolist()
    return divided(world.task, [(*row[:-1], a) for row, a in zip(world.records, answers, strict=True)], world.settings)


def results(model, queries, key="score", **options):
    """Return, for each query, a value of each of its results by name, best first."""
    found = model.predict_many(queries, **{"k": 10_000} | options)
    return [{result.get("name", result.get("text")): result[key] for result in one["results"]} for one in found]


WORLDS = {"graph": graph(), "log": log(), "labels": labels(), "documents": documents()}
