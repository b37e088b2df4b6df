"""Opens a trained model, which is a run or a bundle. Only a run needs torch."""

from pathlib import Path

from dist_swsp.core.errors import UserError
lazy from dist_swsp.bundle.folder import Bundle
lazy from dist_swsp.runs.run import Run


def is_bundle(path: Path) -> bool:
    """Tell whether a folder has a bundle's manifest, without importing anything."""
    return (path / "bundle.json").is_file()


def open_stored(path: Path) -> Run | Bundle:
    """Open the run or the bundle in a folder."""
    if is_bundle(path):
        return Bundle(path)
    if not (path / "settings.json").is_file():
        raise UserError(f"{path} is not a run: it has no settings.json. Nor is it a bundle, which has a bundle.json.")
    return Run(path)


def open_run(path: Path, purpose: str) -> Run:
    """Open a run, for a `purpose` that a bundle cannot serve."""
    if is_bundle(path):
        raise UserError(f"{path} is a bundle, and {purpose} needs the run itself.")
    return Run(path)
