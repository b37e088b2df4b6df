"""A whole task in one file, to copy from: correcting spelling.

The data has a typo and the word that was meant on each line. A query is the bag of a typo's trigrams, so the model can
also correct typos that it has never seen. A real task has these classes in a package, and an entry in `TASKS`.
"""

import string
from typing import ClassVar

import numpy as np
import pytest
from helpers import swsp, write_lines

import dist_swsp
from dist_swsp.core.batch import Bags, to_device
from dist_swsp.core.scoring import Lists, Pairs
from dist_swsp.data import records
from dist_swsp.data.dataset import SPLITS, Dataset, Facts
from dist_swsp.data.sampling import uniform_negatives
from dist_swsp.data.shards import Records
from dist_swsp.evidence.shortlist import Candidates, Queries
from dist_swsp.ranking.exams import OVERALL, Exam
from dist_swsp.ranking.metrics import rank_metrics, rank_terms
from dist_swsp.ranking.prediction import Posed
from dist_swsp.tasks.problem import Problem
from dist_swsp.tasks.protocol import Task
from dist_swsp.tasks.questions import Questions
from dist_swsp.tasks.registry import TASKS

HITS = 1, 10
HOLD_OUT = "UPDATE raw SET split = CASE md5_number_lower(typo) % 10 WHEN 0 THEN 2 WHEN 1 THEN 1 ELSE 0 END"
TRIGRAMS = "SELECT unnest([typo[i:i + 2] FOR i IN range(1, length(typo) - 1)]) AS name, split FROM raw"


class SpellingFacts(Facts):
    """The size of each vocabulary."""

    typos: int
    words: int
    trigrams: int


class SpellingDataset(Dataset):
    facts_type, noun = SpellingFacts, "corrections"
    columns: ClassVar = {"typo": "typos", "word": "words"}
    vocabularies = "typos", "words", "trigrams"

    def queries(self, typos):
        """Return the bag of each typo's known trigrams."""
        owners = np.array([owner for owner, typo in enumerate(typos) for _ in typo[2:]], np.int64)
        ids = self.find("trigrams", [typo[i : i + 3] for typo in typos for i in range(len(typo) - 2)])
        features = self.facts.words + ids[ids >= 0]  # the trigrams come after the words
        sizes = np.bincount(owners[ids >= 0], minlength=len(typos))
        return Lists.ragged(features, sizes, np.ones(len(features), np.float32))


class SpellingProblem(Problem):
    """The batches and the metrics."""

    def batch(self, samples, step, device):
        typos, words = samples.records.T.copy()
        queries = Bags.of(self.dataset.queries(self.dataset.names("typos", typos)), device)
        drawn = uniform_negatives(step, self.candidates, self.settings)
        targets, negatives, valid = (to_device(part, device) for part in (words, drawn, words[:, None] != drawn))
        return self.new_batch(samples, step, queries, targets=Bags(targets), negatives=Bags(negatives), valid=valid)

    def exams(self, split, samples, known):
        typos, words = np.concatenate(list(Records(self.dataset.ranked(split)).blocks()))[:samples].T
        bags = self.dataset.queries(self.dataset.names("typos", typos))
        yield Exam(
            Queries(bags, relations=np.zeros(len(bags), np.int64), cases=list),  # only evidence experts need cases
            Candidates(self.candidates, trained=self.dataset.known["words"]),
            answers=Pairs(np.arange(len(words)), words),
            hidden=None,
            untrained=bags.lengths == 0,
            totals=lambda ranks: {OVERALL: rank_terms(ranks, HITS).sum(1)},
        )

    def means(self, totals):
        return rank_metrics(totals.tolist(), HITS)


class SpellingQuestions(Questions):
    """How a trained model is asked."""

    kind, roles = "words", ("text", "word")
    forms, usage = ({"text"},), "--text"

    def query(self, parts):
        return parts["text"]

    def pose(self, queries):
        typos = self.names(queries)
        bags, relations = self.dataset.queries(typos), np.zeros(len(typos), np.int64)
        untrained = bags.lengths == 0
        yield Posed([{"text": typo} for typo in typos], bags, relations, untrained, hidden=lambda *_: None)


class SpellingTask(Task):
    dataset = SpellingDataset
    defaults: ClassVar = {"model.spaces": "E32", "model.score": "dot", "train.loss": "softmax", "train.epochs": 10}

    def prepare(self, job):
        records.load(job, SpellingDataset, self.columns(job.settings.data), reused="word")
        if job.splitting:
            job.db.execute(HOLD_OUT)
        records.number(job.db, SpellingDataset, "raw", more={"trigrams": TRIGRAMS})
        return records.write(job, SpellingDataset)

    def problem(self, settings, dataset, splits=SPLITS[:1]):
        return SpellingProblem(settings, dataset, splits, vocabularies=["words", "trigrams"])

    def questions(self):
        return SpellingQuestions


@pytest.fixture
def corrections(tmp_path):
    """Each of 100 made-up words and a real one, with each of its letters left out in turn."""
    rng = np.random.default_rng(0)
    words = ["necessary", *("".join(rng.choice(list(string.ascii_lowercase), 10)) for _ in range(100))]
    lines = (f"{word[:i]}{word[i + 1 :]},{word}" for word in words for i in range(len(word)))
    return write_lines(tmp_path / "corrections.csv", ["typo,word", *lines])


def test_a_new_task_is_prepared_trains_is_measured_and_answers(corrections, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "spelling", SpellingTask())

    dataset = dist_swsp.prepare(corrections, tmp_path / "data", task="spelling")
    assert dataset.counts["words"] == 101

    model = dist_swsp.train(dataset, tmp_path / "run")
    assert model.metrics["test"]["hits@1"] > 0.9  # chance is 0.01
    assert f"mrr {model.metrics['test']['mrr']:.4f}" in swsp("eval", model.path).stdout

    assert model.predict(text="neccessery")["results"][0]["name"] == "necessary"
    assert model.predict(text="?")["untrained"]
    assert swsp("predict", model.path, "--text", "nesessary", "-k", 1).stdout.split()[-1] == "necessary"
