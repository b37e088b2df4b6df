import gc
import os

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the tests start more ranks than a machine has GPUs
os.environ["OMP_WAIT_POLICY"] = "passive"  # threads that spin are many times slower when other tests share the cores

import pytest
import torch
from helpers import SMALL, swsp

from dist_swsp.config.settings import Settings
from dist_swsp.ops import backend
from dist_swsp.tasks.datasets import resolve

torch.jit.script = lambda function: function  # geoopt, our oracle for the geometry, still uses this removed compiler

SLOWEST = "test_ranks.py", "test_docs.py", "test_launchers.py"


def pytest_collection_modifyitems(items):
    """Start with the slowest files, so that the workers of `make test`, which take a file at a time, end together."""
    place = {name: number for number, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: place.get(item.path.name, len(SLOWEST)))


def pytest_unconfigure():
    gc.unfreeze()  # else Triton reports its objects as leaks


@pytest.fixture(scope="module", autouse=True)
def _quick_garbage_collection():
    """Training collects garbage between models. Spare it from searching all the libraries' objects each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    torch.set_num_threads(1)  # the models here are too small to gain from more
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWSP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def graph(_isolated):
    """The generated graph, prepared."""
    return resolve(None, Settings())


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of a short run on the generated graph."""
    out = tmp_path_factory.mktemp("trained") / "run"
    swsp("train", "--out", out, *SMALL, "train.epochs=24", "train.valid_every=12", "train.negatives=128")
    return out


@pytest.fixture(params=["kernels", "definitions"])
def either_form(request):
    """Runs a test on the CPU's kernels, and again on the code that a GPU runs."""
    with backend.kernels(request.param == "kernels"):
        yield
