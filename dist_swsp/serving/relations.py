"""Reads the parameters of a graph's relations as vectors."""

import numpy as np
import torch

from dist_swsp.bundle.writing import sources_of
from dist_swsp.ranking.scorer import torch_model
from dist_swsp.tasks.questions import Questions


@torch.no_grad()
def relation_vectors(questions: Questions) -> tuple[np.ndarray, str]:
    """Return a row for each trained relation, and a sentence that says which parameters the columns are."""
    model, count = torch_model(questions.scorer), questions.trained["relations"]
    ids = torch.arange(count * questions.dataset.samples_per_record, device=model.group.device)
    parameters = {
        name: source.read(part, ids)
        for source in sources_of(model).values()
        if source.of_relations and source.rows == model.n_relations
        for part, name in enumerate(source.names)
    }
    listed = ", ".join(f"{name} ({rows.shape[1]})" for name, rows in parameters.items())
    about = f"The first half of a vector asks for tails, and the second for heads. Each has {listed}."
    return torch.cat(list(parameters.values()), dim=1).view(count, -1).cpu().numpy(), about
