"""The defaults that follow a graph. docs/training.md gives the reasons for them."""

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import Settings
from dist_swsp.tasks.graph.dataset import GraphDataset
from dist_swsp.tasks.rules import LARGE, default_focus, default_optimizer

DENSE = 12  # triples an entity, from which a bilinear score beats a distance
REPETITIVE = 0.6  # the share of triples whose pair is linked again, from which remembering the pairs pays
SMALL = 1024  # entities, up to which a step is cheap whatever it computes
RATES = {"rmsprop": (0.005, 0.015), "adam": (0.005, 0.01), "adagrad": (0.07, 0.14)}  # by distance, and bilinear

BY_DISTANCE: Values = {
    "model.initial_curvature": 0.5,
    "train.temperature": 2.0,
    "train.popularity": 0.75,
    "train.dropout": 0.1,
    "train.self_negative": 0.01,
    "train.negatives": 512,
}
BILINEAR: Values = {
    "train.loss": "softmax",
    "train.norm": "dura",
    "train.regularization": 0.03,
    "train.popularity": 0.6,
    "train.relation_lr": 0.02,
    "train.negatives": 1024,
}
REMEMBERING: Values = {"train.regularization": 0.003, "train.negatives": 2048}


def is_dense(dataset: GraphDataset) -> bool:
    return dataset.sizes["train"] >= DENSE * dataset.facts.in_train.get("entities", dataset.entities)


def repeats(dataset: GraphDataset) -> bool:
    """Tell whether a graph links most of its pairs several times, and has the data to learn them by heart."""
    repetitive = dataset.facts.linked_again >= REPETITIVE * dataset.sizes["train"]
    return repetitive and is_dense(dataset) and dataset.entities > SMALL


def spaces_for(dataset: GraphDataset) -> Values:
    """Choose ComplEx for a dense graph and a ball for a sparse one. The generated graph shows several spaces."""
    spaces = f"E{200 if dataset.entities >= LARGE else 400}:complex" if is_dense(dataset) else "P200"
    return {} if dataset.facts.generated else {"model.spaces": spaces}


def training_for(settings: Settings, dataset: GraphDataset, given: Values) -> Values:
    """Choose the loss, the optimizer and the epochs that suit the spaces' scores."""
    from dist_swsp.model.scores import score_of

    scores, train = list(map(score_of, settings.model.signature)), settings.train
    bilinear = all(score.bilinear for score in scores)
    if not (bilinear or all(score.curved for score in scores)):
        return {}
    optimizer = default_optimizer(settings, given, dataset.entities)
    rates = RATES.get(optimizer, (train.lr, 2 * train.lr))
    small = dataset.entities <= SMALL
    found: Values = {
        "train.optimizer": optimizer,
        "train.lr": rates[bilinear],
        "train.focus": 0 if small else default_focus(settings),
    }
    if dataset.samples < 1.5e6:  # more steps pay until an epoch has some hundreds
        found["train.batch_size"] = 1024 if dataset.samples < 4e5 else 2048
    if not bilinear:
        found |= BY_DISTANCE
        if dataset.facts.features and not is_dense(dataset):  # own rows would memorise their few triples
            found["model.own_weight"] = 0.25
        if settings.model.gate_input == "pair":  # such a gate cannot score a query as its own answer
            del found["train.self_negative"]
        return found | {"train.epochs": min(max(round(2.8e6 / dataset.samples), 6), 50)}
    repetitive = repeats(dataset)
    samples = max(2.5e6, (450 if repetitive else 220) * dataset.entities)
    found["train.epochs"] = min(max(round(samples / dataset.samples), 2), 30)
    found["train.relation_loss"] = float(1 < dataset.relations <= (2048 if small else 64))  # it scores all relations
    return found | BILINEAR | (REMEMBERING if repetitive else {})
