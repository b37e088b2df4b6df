import json
from pathlib import Path

import pytest
from helpers import INPUTS, ROOT, SMALL, metrics, swsp

from dist_swsp.runs.run import Run
from dist_swsp.tasks.defaults import load_settings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.epoch=3", "Nearest: 'train.epochs'"),
        ("model.spaces=E8*2 model.k=3", "model.k=3 is more than the 2 spaces"),
        ("model.spaces=H8", "'H8' is not a space"),
        ("model.spaces=E8*99999999999", "the limit is"),
        ("model.spaces=P8 model.score=complex", "needs E spaces"),
        ("model.spaces=E6:quate", "whose dimension 4 divides"),
        ("model.spaces=E8:complx", "Nearest: 'complex'"),
        ("model.gate_layer=conv2d", "needs model.gate_input=spaces"),
        ("data.min_rating=4", "does not apply to --task kg"),
        ("--task rec", "needs --data"),
        ("train.lr=.nan", "train.lr=nan"),
        ("train.batch_size=0", "train.batch_size=0"),
        ("train.loss=ranking", "'adversarial'"),
        ("data.encoding=klingon", "not an encoding"),
        ("epochs", "KEY=VALUE"),
        ("--config wn18r", "wn18rr.yaml"),
        ("--data nowhere", "No such file or folder: nowhere"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, arguments, message):
    assert message in swsp("train", "--out", tmp_path / "run", *arguments.split(), fails=True).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "recipe",
    sorted(set(ROOT.glob("configs/**/*.yaml")) - set(ROOT.glob("configs/search/*"))),
    ids=lambda path: path.stem,
)
def test_shipped_recipes_train_from_any_folder(tmp_path, monkeypatch, recipe):
    monkeypatch.chdir(tmp_path)
    settings, lines = load_settings(recipe), Path("lines.txt")
    lines.write_text("__label__a __label__b one two\tthree one\n" * 5)
    data = {"kg": INPUTS / "unseen", "rec": INPUTS / "ratings-header.csv", "text": lines}[settings.task]
    swsp("train", "--config", recipe.relative_to(ROOT), "--data", data, "train.max_steps=2")
    (run,) = Path("runs").iterdir()
    assert metrics(run)["train"]["steps"] == 2


def train_with(folder, engine, *overrides, fails=False):
    (folder / "ds.json").write_text(json.dumps(engine))
    options = ["--deepspeed_config", folder / "ds.json", "--out", folder / "run", "train.max_steps=3"]
    return swsp("train", *options, *SMALL, *overrides, fails=fails)


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ({"zero_optimization": {"stage": 2}}, "zero_optimization.stage=2"),
        ({"bf16": {"enabled": True}}, "bf16.enabled"),
        ({"optimizer": {"type": "Adam"}}, "optimizer: not supported"),
        ({"gradient_clipping": 1.0}, "gradient_clipping"),
        ({"train_batch_size": 64}, "train.batch_size gives 32, but DeepSpeed's train_batch_size gives 64"),
    ],
)
def test_engine_settings_that_cannot_be_honoured_are_refused(tmp_path, engine, message):
    assert message in train_with(tmp_path, engine, "train.batch_size=32", fails=True).stderr


def test_engine_settings_take_effect(tmp_path_factory):
    full, half = tmp_path_factory.mktemp("full"), tmp_path_factory.mktemp("half")
    engine = {"train_batch_size": 77, "tensorboard": {"enabled": False}}
    train_with(full, engine)
    train_with(half, engine | {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}})
    assert Run(full / "run").settings.train.batch_size == 77
    assert not list(full.glob("**/events.*"))
    assert 0 < abs(metrics(full / "run")["train"]["loss"] - metrics(half / "run")["train"]["loss"]) < 0.02
