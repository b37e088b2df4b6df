"""Which settings have no effect in a run, given its other settings and its data."""

import logging
from collections.abc import Iterable

from dist_swsp.config.settings import Settings
from dist_swsp.data.dataset import Dataset
from dist_swsp.tasks.registry import task_named

log = logging.getLogger(__name__)

Needs = dict[str, tuple[object, str]]  # for some keys: whether this run has what they need, and what that is

# What these need. Each task says which of them it `uses`.
FOR_SOME_TASKS = {
    "data.split": "--task rec and one file, which is split for you",
    "data.time_column": "--task rec",
    "data.date_order": "--task rec and a column of times",
    "model.user": "--task rec",
    "model.recency": "--task rec with model.user=bag, and a split by time",
    "model.bag_power": "--task text, or --task rec with model.user=bag",
    "train.history": "--task rec with model.user=bag",
}


def warn_of_unused(given: Iterable[str], settings: Settings, dataset: Dataset) -> None:
    """Name each of the settings that the user gave and that changes nothing."""
    keys = list(given)
    needs = _data_needs(dataset) | (
        {} if all(key.startswith("data.") for key in keys) else _model_needs(settings, dataset)
    )
    unused = {key: need for some, (met, need) in needs.items() if not met for key in some.split()}
    used = set(task_named(settings.task).uses(settings, dataset))
    unused |= {key: need for key, need in FOR_SOME_TASKS.items() if key not in used}
    for key in keys:
        if key in unused:
            log.warning("%s has no effect here: it needs %s.", key, unused[key])


def _data_needs(dataset: Dataset) -> Needs:
    data, ours = dataset.settings, dataset.facts.split_by_us
    return {
        "data.holdout data.holdout_limit": (ours, "one file, which is split for you"),
        "data.adjacency data.truth_column": (dataset.facts.task != "text", "a graph, or --task rec"),
        "data.rating_column": (data.min_rating is not None, "--task rec and data.min_rating"),
        "data.feature_columns": (data.features, "--features"),
        "data.user_feature_columns": (data.user_features, "--user-features"),
        "data.buckets": (data.ngrams > 1, "data.ngrams of 2 or more"),
        "data.keywords": (data.pairing == "keywords", "data.pairing=keywords"),
        "data.window": (data.pairing == "words" or data.word_weight, "data.pairing=words or data.word_weight"),
        "data.min_label_count data.label_separator": (data.pairs_bags and not data.documents, "labels"),
    }


def _model_needs(settings: Settings, dataset: Dataset) -> Needs:
    from dist_swsp.model import losses, scores  # they import torch, which preparing data does without

    data, model, train, spaces = dataset.settings, settings.model, settings.train, settings.model.signature
    curved, validates, loss = (
        any(s.kind != "E" for s in spaces),
        dataset.measured.get("valid"),
        losses.loss_named(train.loss),
    )
    by_relation, sampled = any(scores.score_of(s).relation_fields(s.dim, 0) for s in spaces), not loss.exhaustive
    return {
        "model.score": (any(":" not in term for term in model.spaces.split(",")), "a space that names no score"),
        "model.curvature model.initial_curvature": (curved, "a P or D space"),
        "model.combine model.gate_weights": (model.k != 1, "model.k of 2 or more"),
        "model.gate_input model.gate_layer train.gate_lr": (model.gated, "a gate among several spaces"),
        "train.balance": (model.gated and not model.grown, "a gate among several spaces, and no model.grown"),
        "model.gate_dim": (
            model.grown or (model.gated and not model.trunk and model.gate_input in ("query", "relation")),
            "model.grown, or the default gate and model.trunk=false",
        ),
        "train.margin": ("margin" in loss.reads, "train.loss=hinge or margin"),
        "train.temperature": ("temperature" in loss.reads, "train.loss=adversarial"),
        "train.scale": ("scale" in loss.reads, "train.loss=softmax or full_softmax"),
        "train.negatives": (sampled, "a train.loss other than full_softmax"),
        "train.focus": (losses.can_focus(settings), "a softmax or adversarial loss, and no gate that reads pairs"),
        "train.popularity": (sampled and data.single_targets, "negatives that are drawn from a vocabulary"),
        "train.norm": (train.regularization, "train.regularization"),
        "train.space_lr_share": (model.trunk, "model.trunk"),
        "train.relation_lr": (
            by_relation or model.biases or (curved and model.curvature != "fixed"),
            "relation parameters, biases or a learned curvature",
        ),
        "train.target_dropout": (not data.single_targets, "targets that are bags"),
        "train.own_dropout model.own_weight": (dataset.facts.features, "--features or --user-features"),
        "train.valid_samples": (validates, "a validation split"),
        "train.patience": (validates and not train.max_steps, "a validation split, and no train.max_steps"),
        "train.earlier_data": (train.warm_start, "a warm start"),
    }
