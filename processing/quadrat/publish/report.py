"""The documented entry point for rebuilding a run's report."""

from os import PathLike
from pathlib import Path

from quadrat.report import page


def write_report(folder: str | PathLike[str]) -> None:
    """Write report.html from the files of a run.

    Args:
        folder: A local copy of a run's public or private directory.

    Example:
        >>> import shutil
        >>> from quadrat.publish.report import write_report
        >>> write_report(shutil.copytree(quadrat.run("recipe.yaml"), "copy-of-run"))
    """
    page.write_report(Path(folder))
