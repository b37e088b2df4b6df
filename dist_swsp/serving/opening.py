"""Opens a stored run for questions."""

from dist_swsp.parallel.group import Group
from dist_swsp.runs.run import Run
from dist_swsp.tasks.questions import Questions

RESIDENT = 2**28  # numbers in the tables of a model that is held in memory, where they take three times the room


def questions_for(run: Run, group: Group | None = None, resident: bool = False) -> Questions:
    """Open a run's model for queries. A `resident` model is held in memory if it is small, so it answers faster."""
    group = group or Group()
    source = group.once(run.serving)
    model = run.open_model(source, group, RESIDENT * resident)
    held = resident and not model.tables[0].read
    return run.task.questions()(run.path, run.settings, run.dataset, model, run.trained(source), held)
