"""A bundle's scores against those of the torch model that it was written from."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ENTITIES, RELATIONS, ROOT, build, random_bags
from torch.nn import functional as F

from dist_swsp.bundle import scorer as tiling
from dist_swsp.bundle import tables, writing
from dist_swsp.bundle.leaders import Leaders
from dist_swsp.bundle.scorer import BundleScorer
from dist_swsp.bundle.writing import write_embeddings
from dist_swsp.core.batch import Bags
from dist_swsp.core.errors import UserError
from dist_swsp.core.geometry import dot, square
from dist_swsp.core.scoring import Lists, Mask, Pairs
from dist_swsp.model import combination
from dist_swsp.model.scores import SCORES, Score, score_of
from dist_swsp.ops import backend
from dist_swsp.ops.rows import pick
from dist_swsp.parallel.table import Field
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.runs import checkpoint

MIXED = "model.spaces=P6,D6,E6,P6"
VARIANTS = [
    *(f"model.spaces=E8 model.score={score}" for score in SCORES),
    *(f"model.spaces=E8,E4*2 model.score={score} model.biases=true" for score in SCORES),
    *(
        f"{MIXED} model.score={score} model.curvature={curvature}"
        for score in ("swise", "mur", "distance")
        for curvature in ("fixed", "space", "relation")
    ),
    f"{MIXED} model.gate_input=relation",
    f"{MIXED} model.combine=logsumexp model.trunk=false",
    f"{MIXED} model.combine=logsumexp model.gate_weights=false model.k=3",
    f"{MIXED} model.gate_weights=false model.biases=false",
    f"{MIXED} model.k=1",
    f"{MIXED} model.k=4",
    f"{MIXED} model.k=4 model.combine=logsumexp",
    f"{MIXED} model.k=4 model.gate_weights=true model.trunk=true",
    "model.spaces=D8,P3,E4,P8,E1,D4",
    "model.spaces=P7",
    "model.spaces=P8,E8:complex,D8:mur,E5:transe,E8:rotate",
    "model.spaces=E6*6 model.score=complex model.grown=true model.gate_dim=4",
    "model.spaces=P6,D6,P6,D6,P6 model.grown=true",
    "model.spaces=P6*4 model.grown=true model.k=1 model.curvature=space",
    "model.spaces=E6*4 model.score=dot model.grown=true",
    "model.spaces=P6,E6:complex,E4:distmult model.gate_input=spaces",
    f"{MIXED},D11 model.gate_input=spaces model.gate_layer=conv2d model.trunk=false model.combine=logsumexp",
    f"{MIXED} model.gate_input=spaces model.gate_layer=conv1d",
]
QUERIES = 23


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    """Cut even these models into several blocks and tiles, and spare torch from compiling kernels."""
    monkeypatch.setattr(tiling, "PAIRS", 160)
    monkeypatch.setattr(tiling, "QUERIES", 8)
    monkeypatch.setattr(tiling, "LONGEST", 20)
    monkeypatch.setattr(tables, "GATHERED", 16)
    monkeypatch.setattr(writing, "BLOCK", 500)
    with backend.kernels(False), torch.no_grad():
        yield


def bundled(folder, variant, quantised=False, **sizes):
    model, _ = build(*variant.split(), **sizes)
    write_embeddings(model, folder, quantised)
    return model, BundleScorer(folder)


def lists(bags):
    return Lists(*(None if values is None else values.numpy() for values in (bags.ids, bags.offsets, bags.weights)))


def sample(ragged=False, entities=ENTITIES):
    generator = torch.Generator().manual_seed(1)
    queries, others = (random_bags(QUERIES, ragged, generator, entities) for _ in range(2))
    return queries, torch.randint(RELATIONS, (QUERIES,), generator=generator), others


def all_scores(model, queries, relations, candidates):
    encoded = model.encode(queries, relations)
    return model.compare(encoded, model.candidates(candidates, [encoded])).numpy()


def close(found, expected):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5)


def check(model, scorer, ragged):
    queries, relations, others = sample(ragged)
    asked = lists(queries), relations.numpy()
    candidates = others if ragged else ENTITIES
    expected = all_scores(model, queries, relations, others if ragged else Bags(torch.arange(ENTITIES)))
    every = Pairs(*np.indices(expected.shape).reshape(2, -1))
    found = scorer.best(*asked, lists(others) if ragged else ENTITIES, 5, also=every)
    close(found.also.reshape(expected.shape), expected)
    close(np.take_along_axis(expected, found.ids, 1), found.scores)
    ranker = Ranker(model, queries, relations, candidates)
    close(found.scores, ranker.best(5, None)[0])
    close(scorer.scores(*asked, lists(others)), ranker.scores(others))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_bundle_answers_as_its_model_does(tmp_path, variant):
    model, scorer = bundled(tmp_path, variant)
    check(model, scorer, ragged=False)
    check(model, scorer, ragged=True)
    close(scorer.curvatures(), torch.stack(model.curvatures()))

    queries, relations, others = sample(ragged=True)
    for found, expected in zip(scorer.vectors(lists(others)), model.vectors(others), strict=True):
        close(found, expected)

    sides = list(zip(model.spaces, model.vectors(queries), model.vectors(others), model.curvatures(), strict=True))
    near = [[score_of(s).nearness(q[i, None], rows, k) for s, q, rows, k in sides] for i in range(QUERIES)]
    close(scorer.closeness(lists(queries), lists(others)), np.mean(near, axis=1))

    query = Bags(torch.tensor([3]))
    parts, encoded = (
        scorer.parts(lists(query), relations[:1].numpy(), lists(others)),
        model.encode(query, relations[:1]),
    )
    candidates = model.candidates(others, [encoded])
    scores_MC, routing = model.by_space(encoded, candidates)
    assert (parts.spaces_CK == routing.spaces_BK.numpy()).all()
    close(parts.weights_CK, combination.factors(routing, model.settings).expand(QUERIES, -1))
    close(parts.scores_CK, encoded.dispatch.unsort(scores_MC).T)
    close(parts.biases_C, 0 if encoded.bias is None else encoded.bias + candidates.bias)


def test_hidden_candidates_are_left_out_but_can_be_scored(tmp_path):
    model, scorer = bundled(tmp_path, MIXED)
    queries, relations, _ = sample()
    expected, random = all_scores(model, queries, relations, Bags(torch.arange(ENTITIES))), np.random.default_rng(0)
    rows, index = random.random((4, ENTITIES)) < np.array([[0], [0.5], [0.9], [1]]), random.integers(4, size=QUERIES)
    also = Pairs(np.sort(random.integers(QUERIES, size=30)), random.integers(ENTITIES, size=30))

    found = scorer.best(lists(queries), relations.numpy(), ENTITIES, 60, lambda ids: Mask(rows[:, ids], index), also)
    close(found.also, expected[also])
    expected[rows[index]] = -np.inf
    close(found.scores, np.pad(-np.sort(-expected), [(0, 0), (0, 10)], constant_values=-np.inf))
    assert not np.take_along_axis(rows[index], found.ids, 1)[found.scores > -np.inf].any()


@pytest.mark.parametrize("k", [1, 3, 40])
def test_of_candidates_that_tie_the_lower_id_comes_first(k):
    scores, leaders = np.random.default_rng(k).integers(6, size=(9, 100)).astype(np.float32), Leaders(9, k)
    for start in range(0, 100, 30):
        leaders.add(scores[:, start : start + 30], start)
    assert (leaders.ids == (-scores).argsort(kind="stable")[:, :k]).all()


def test_nothing_may_be_asked(tmp_path):
    _, scorer = bundled(tmp_path, MIXED)
    none, one = np.zeros(0, np.int64), np.zeros(1, np.int64)
    assert scorer.best(Lists(none), none, ENTITIES, 3).ids.shape == (0, 3)
    assert scorer.best(Lists(one), one, ENTITIES, 0).ids.shape == (1, 0)
    assert (scorer.best(Lists(one), one, Lists(none), 3).scores == -np.inf).all()
    assert scorer.scores(Lists(none), none, Lists(none)).shape == (0,)
    assert scorer.parts(Lists(one), one, Lists(none)).scores_CK.shape == (0, 2)


class Rescal(Score):
    def relation_fields(self, dim, spread):
        return {"matrix": Field(dim * dim, "relation", dim**-0.5)}

    def encode(self, heads_MD, relations_G, groups):
        matrices_MDD = pick(relations_G["matrix"], groups.runs.members).unflatten(1, (heads_MD.shape[1], -1))
        return (torch.einsum("md,mde->me", heads_MD, matrices_MDD),)


class TransH(Score):
    distance = True

    def relation_fields(self, dim, spread):
        return {"normal": Field(dim, "relation", 1.0), "shift": Field(dim, "relation", spread)}

    def encode(self, heads_MD, relations_G, groups):
        normal = pick(F.normalize(relations_G["normal"], dim=1), groups.runs.members)
        return heads_MD - dot(heads_MD, normal) * normal + pick(relations_G["shift"], groups.runs.members), normal

    def compare(self, queries, groups, candidates):
        query, normal = queries
        along = candidates.inner(normal, groups)
        inner = candidates.inner(query, groups) - along * dot(query, normal)
        return 2 * inner - square(query) - (candidates.squares(groups) - along**2)


class Changed(Score):
    def __init__(self, change):
        self.change = change

    def encode(self, heads_MD, relations_G, groups):
        return (self.change(heads_MD),)


@pytest.mark.parametrize(
    "score",
    [Rescal(), TransH(), Changed(lambda x: F.softplus(x).roll(1, 1) + F.silu(x).flip(1) - x.relu().mean(1, True))],
)
def test_a_new_score_needs_no_more_code_and_its_bundle_opens_without_it(tmp_path, monkeypatch, score):
    monkeypatch.setitem(SCORES, "new", score)
    model, _ = bundled(tmp_path, "model.spaces=E6*3 model.score=new")
    monkeypatch.delitem(SCORES, "new")
    check(model, BundleScorer(tmp_path), ragged=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [(torch.lgamma, "the score new: it uses lgamma"), (lambda x: x / float(x.abs().max()), "must not branch")],
)
def test_a_score_that_cannot_be_traced_is_refused(tmp_path, monkeypatch, change, message):
    monkeypatch.setitem(SCORES, "new", Changed(change))
    with pytest.raises(UserError, match=message):
        bundled(tmp_path, "model.spaces=E6 model.score=new")
    assert not list(tmp_path.iterdir())


def test_a_gate_that_reads_pairs_is_refused(tmp_path):
    with pytest.raises(UserError, match="gate_input=pair"):
        bundled(tmp_path, f"{MIXED} model.gate_input=pair")


def test_weights_that_are_not_finite_are_refused(tmp_path):
    model, _ = build(MIXED)
    model.stacks[0].entities.arrays["vector"][7, 0] = torch.nan
    with pytest.raises(UserError, match="NaN"):
        write_embeddings(model, tmp_path)


def test_a_model_that_stays_in_its_checkpoint_gives_the_same_files(tmp_path):
    model, _ = bundled(tmp_path / "held", MIXED)
    checkpoint.save(tmp_path / "step-1", model.tables, {}, {}, model.group)
    checkpoint.Checkpoint(tmp_path / "step-1").attach(model.tables, {})
    for table in model.tables:
        table.arrays.clear()
    write_embeddings(model, tmp_path / "attached")
    for file in (tmp_path / "held").glob("*.npy"):
        assert file.read_bytes() == (tmp_path / "attached" / file.name).read_bytes()


@pytest.mark.parametrize("ragged", [False, True])
def test_a_quantised_bundle_is_a_third_of_the_size_and_scores_alike(tmp_path, ragged):
    variant = "model.spaces=P32,D32,E32 model.init_scale=0.05"
    scorers = [bundled(tmp_path / str(small), variant, small, entities=600)[1] for small in (False, True)]
    exact, small = (sum(f.stat().st_size for f in (tmp_path / name).glob("*.npy")) for name in ("False", "True"))
    assert small < exact / 3
    queries, relations, _ = sample(ragged, 600)
    exact, small = (scorer.best(lists(queries), relations.numpy(), 600, 10).scores for scorer in scorers)
    assert 0 < np.median(abs(exact - small)) < 0.005


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("stack0.vectors.npy", lambda content: content[:-4], "stack0.vectors.npy is missing or damaged"),
        ("biases.npy", lambda content: content.replace(b"(2, 50", b"(2, 40"), "biases.npy is missing or damaged"),
        ("embeddings.json", lambda content: content[:99], "is damaged"),
        ("embeddings.json", lambda content: content.replace(b'"format":1', b'"format":9'), "Upgrade"),
        ("embeddings.json", lambda content: content.replace(b'"tanh"', b'"save"'), "unknown operations"),
        ("embeddings.json", lambda content: content.replace(b'"biases"', b'"../biases"'), "not in the folder"),
    ],
)
def test_a_damaged_bundle_is_refused(tmp_path, name, damage, message):
    bundled(tmp_path, "model.spaces=P4")
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(UserError, match=message):
        BundleScorer(tmp_path)


def test_a_bundle_answers_without_the_trainer(tmp_path):
    _, scorer = bundled(tmp_path, MIXED)
    script = """
import pathlib, sys
import numpy as np
from dist_swsp.bundle.scorer import BundleScorer, Lists
scorer, ids = BundleScorer(pathlib.Path(sys.argv[1])), np.arange(3)
scorer.closeness(Lists(ids), Lists(ids))
print(scorer.best(Lists(ids), ids, 50, 4).ids.tolist())
assert not {"torch", "numba", "deepspeed", "scipy"} & set(sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-W", "error", "-c", script, tmp_path], cwd=ROOT)
    assert json.loads(printed) == scorer.best(Lists(np.arange(3)), np.arange(3), ENTITIES, 4).ids.tolist()
