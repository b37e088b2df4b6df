from functools import cache

import pytest
from worlds import WORLDS


@pytest.fixture(scope="session")
def model_of(tmp_path_factory):
    """Gives the model of a world by name, and trains it only once."""
    return cache(lambda name: WORLDS[name].train(tmp_path_factory.mktemp(name)))


@pytest.fixture(params=WORLDS)
def name(request):
    return request.param


@pytest.fixture
def world(name):
    return WORLDS[name]


@pytest.fixture
def model(model_of, name):
    return model_of(name)
