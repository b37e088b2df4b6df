"""Defines the command that answers questions over HTTP."""

import logging
from pathlib import Path

import click

import dist_swsp
from dist_swsp.cli import options
from dist_swsp.cli.base import main


@main.command()
@click.argument("path", metavar="MODEL", type=options.PATH)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free port.")
@options.labels
def serve(path: Path, host: str, port: int, labels: Path | None) -> None:
    """Answer queries over HTTP, as JSON and on a page, until Ctrl-C or SIGTERM."""
    from dist_swsp.server import listening
    from dist_swsp.server.app import create_app

    with listening.listen(host, port) as listener:
        app = create_app(dist_swsp.load(path, labels), listening.allowed_hosts(host, listener.getsockname()[0]))
        logging.getLogger("dist_swsp").setLevel(logging.ERROR)  # the clients' unknown names would fill the log
        listening.run(app, listener, lambda url: click.echo(f"serving: {url}"))
