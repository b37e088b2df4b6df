"""What can be shown of the GPU's path on a CPU. `benchmarks/gpu.py` checks it on a real one."""

from dataclasses import replace

import pytest
import torch
from cuda_graph import capture
from helpers import build, random_batch, weights, with_dropout
from torch._dynamo.backends.common import aot_autograd

from dist_swsp.config.engine import EngineSettings
from dist_swsp.core.batch import NOTHING, Bags
from dist_swsp.model.scores import SCORES, Score
from dist_swsp.ops import backend
from dist_swsp.parallel.exchange import Exchange
from dist_swsp.parallel.launch import joined
from dist_swsp.parallel.table import Field, Part, Table
from dist_swsp.training import recording
from dist_swsp.training.learner import Learner

MODELS = [
    "model.spaces=P8*2,D8*2,E8",
    "model.spaces=P8*3 model.k=1 model.trunk=false model.curvature=space train.optimizer=adam train.lr=0.003",
    "model.spaces=P7,D7,E7 model.combine=logsumexp train.loss=logistic",
    "model.spaces=E8 model.score=complex train.loss=softmax",
    "model.spaces=P8 train.self_negative=0.1 train.optimizer=adam train.lr=0.003",
    "model.spaces=E8:complex*3 train.self_negative=0.1 train.relation_loss=1 train.norm=dura train.regularization=0.02",
    "model.spaces=P8 train.focus=3 train.self_negative=0.1 train.optimizer=rmsprop train.lr=0.003",
    "model.spaces=P8,D4*2,E8:complex model.k=1 train.regularization=0.02 train.optimizer=adam train.lr=0.003",
    "model.spaces=P8,D4,E6:dot model.k=3",
]


def trained(group, overrides, ragged=False, **options):
    model, settings = build(*overrides.split(), group=group)
    learner = Learner(model, settings.train, EngineSettings())

    def more(batch):
        return replace(with_dropout(batch) if settings.train.self_negative else batch, focus=settings.train.focus)

    learner.prepare(more(random_batch(ragged=ragged)), **{"compiled": False, "recorded": False} | options)
    sizes = enumerate([24, 24, 5, 24, 24], 1)  # an epoch ends with a short batch
    losses = [learner.step(more(random_batch(size, step, ragged)), step, 1 / step).loss.item() for step, size in sizes]
    assert {size for size, *_ in learner.recordings} == ({5, 24} if options.get("recorded") else set())
    assert learner.device_reads == learner.settle() == 0
    return losses, weights(model)


@pytest.fixture(scope="module")
def group():
    with joined() as group:
        yield group


@pytest.mark.parametrize("overrides", MODELS)
def test_a_recorded_step_never_reads_the_device_and_trains_as_the_kernels_do(group, overrides, monkeypatch):
    monkeypatch.setattr(recording, "capture", capture)
    expected = trained(group, overrides)
    with backend.kernels(False):
        torch.testing.assert_close(trained(group, overrides, recorded=True), expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("overrides", [MODELS[0], MODELS[3], *MODELS[-2:]])
def test_bags_are_recorded_too(group, overrides, monkeypatch):
    monkeypatch.setattr(recording, "capture", capture)
    expected = trained(group, overrides, ragged=True)
    with backend.kernels(False):
        torch.testing.assert_close(trained(group, overrides, True, recorded=True), expected, atol=2e-4, rtol=1e-4)


def test_padding_fits_beside_every_row_of_a_table(group):
    table = Table([Part("rows", 3)], {"w": Field(1, "entity", center=1.0)}, Exchange(group))
    table.initialise(seed=0)
    ids = torch.tensor([0, 1, 2, NOTHING, NOTHING + 3, NOTHING + 6])
    with backend.kernels(False):
        assert table.lookup(Bags.ragged(ids, torch.tensor([2, 4]), torch.ones(6)))[0]["w"].tolist() == [[2], [1]]


def test_a_score_that_reads_the_device_is_counted(group, monkeypatch):
    class Reading(Score):
        def encode(self, heads_MD, relations_G, groups):
            return (heads_MD / heads_MD.abs().max().item(),)

    monkeypatch.setitem(SCORES, "reading", Reading())
    model, settings = build("model.spaces=E4:reading", group=group)
    learner = Learner(model, settings.train, EngineSettings())
    learner.prepare(random_batch(), compiled=False, recorded=False)
    assert learner.device_reads == 1


def test_a_recorded_step_is_given_every_tensor_of_a_batch(monkeypatch):
    def total(batch):
        return batch.weights.sum() + batch.log_odds[0].sum() + batch.targets.ids.sum() + batch.noise_key

    monkeypatch.setattr(recording, "capture", capture)
    first, second = (
        replace(random_batch(step=step), weights=torch.full((24,), step / 2), log_odds=(torch.full((24,), step / 4),))
        for step in (1, 2)
    )
    assert recording.Recording(total, total, first)(second) == total(second)


def test_training_goes_on_if_the_step_cannot_be_recorded(group, monkeypatch):
    def fail(action, warm_up):
        warm_up()
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(recording, "capture", fail)
    model, settings = build(MODELS[0], group=group)
    learner = Learner(model, settings.train, EngineSettings())
    learner.prepare(random_batch(), compiled=False, recorded=True)
    assert learner.step(random_batch(24, 1), 1, 1.0).loss.item() == trained(group, MODELS[0])[0][0]


@pytest.fixture
def fresh_compiler():
    yield
    backend._compiled.cache_clear()
    torch.compiler.reset()


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("failing", ["fw_compiler", "bw_compiler"])
def test_training_goes_on_if_the_compiler_fails_in_a_step_that_is_not_recorded(group, failing, monkeypatch, caplog):
    def fail(graph, inputs):
        raise OSError("no C compiler")

    def compile_or_fail(function, options=None):
        compilers = dict.fromkeys(["fw_compiler", "bw_compiler"], lambda graph, inputs: graph) | {failing: fail}
        return compile(function, backend=aot_autograd(**compilers))

    compile = torch.compile
    monkeypatch.setattr(torch, "compile", compile_or_fail)
    with backend.kernels(False):
        torch.testing.assert_close(trained(group, MODELS[0], compiled=True), trained(group, MODELS[0]))
    assert caplog.text.count("training goes on without it") == 1


@pytest.mark.usefixtures("fresh_compiler")
def test_the_definitions_compile_into_whole_graphs(group, monkeypatch):
    compile, compiled = torch.compile, []

    def noting(function, options=None):  # those are for the real compiler
        compiled.append(function.__name__)
        return compile(function, backend="eager")

    monkeypatch.setattr(torch, "compile", noting)
    expected = trained(group, MODELS[0])
    with backend.kernels(False):
        torch.testing.assert_close(trained(group, MODELS[0], compiled=True), expected, atol=2e-4, rtol=1e-4)
    assert {"closeness", "translate", "mix", "mean_softplus"} <= set(compiled)
    assert not torch._dynamo.utils.counters["graph_break"]


def test_an_exchange_with_itself_changes_nothing(group):
    torch.testing.assert_close(trained(replace(group, looped=True), MODELS[0]), trained(group, MODELS[0]))
