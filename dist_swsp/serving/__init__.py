"""Answers a user's questions by name from a stored run, whatever its task."""

from dist_swsp.parallel.group import Group
from dist_swsp.run import Run
from dist_swsp.serving.links import LinkServer
from dist_swsp.serving.server import Server
from dist_swsp.serving.texts import TextServer
from dist_swsp.serving.users import UserServer

SERVERS: dict[str, type[Server]] = {"kg": LinkServer, "rec": UserServer, "text": TextServer}


def serve(run: Run, group: Group | None = None, resident: bool = False) -> Server:
    return SERVERS[run.dataset.task](run, group or Group(), resident)
