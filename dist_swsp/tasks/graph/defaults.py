"""The defaults that follow a graph. docs/training.md gives the reasons for them."""

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import Settings
from dist_swsp.tasks.graph.dataset import GraphDataset

DENSE = 12  # triples an entity, from which a bilinear score beats a distance
LARGE = 2**18  # entities, from which Adam's moments and a wide space cost too much memory
ADAM_RATE = 0.03  # a higher one is meant for Adagrad
RELATIONS = 2048  # up to which all are scored for each sample

BY_DISTANCE: Values = {
    "model.initial_curvature": 0.5,
    "train.temperature": 1.0,
    "train.popularity": 0.75,
    "train.dropout": 0.2,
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


def spaces_for(dataset: GraphDataset) -> Values:
    """Choose ComplEx for a dense graph and a ball for a sparse one. The generated graph shows several spaces."""
    dense = dataset.sizes["train"] >= DENSE * dataset.facts.in_train.get("entities", dataset.entities)
    spaces = f"E{200 if dataset.entities >= LARGE else 400}:complex" if dense else "P200"
    return {} if dataset.facts.generated else {"model.spaces": spaces}


def training_for(settings: Settings, dataset: GraphDataset, given: Values) -> Values:
    """Choose the loss, the optimizer and the epochs that suit the spaces' scores."""
    from dist_swsp.model.scores import score_of

    scores, train = list(map(score_of, settings.model.signature)), settings.train
    bilinear = all(score.bilinear for score in scores)
    if not (bilinear or all(score.curved for score in scores)):
        return {}
    too_fast = "train.lr" in given and train.lr > ADAM_RATE
    optimizer = train.optimizer if "train.optimizer" in given or too_fast or dataset.entities >= LARGE else "adam"
    rate = {"adam": 0.005, "adagrad": 0.07}.get(optimizer, train.lr)
    if bilinear:
        found = BILINEAR | {"train.lr": 2 * rate, "train.epochs": min(max(round(5e6 / dataset.samples), 8), 30)}
        found["train.relation_loss"] = float(1 < dataset.relations <= RELATIONS)
    else:
        found = BY_DISTANCE | {"train.lr": rate, "train.epochs": min(max(round(8e6 / dataset.samples), 10), 50)}
    return found | {"train.optimizer": optimizer}
