"""Whether the engine can run, and the question that precedes its installation."""

import functools
import importlib.metadata
from pathlib import Path

import qt
import slicer
from packaging.requirements import Requirement

from lungreg.errors import LungRegError
from LungRegLib.Process import Packages


class Cancelled(LungRegError):
    """The user stopped the job, or closed its scene."""


def packagesFolder() -> Path:
    """In the user's data folder: the extension's own may be read-only, and goes with each upgrade."""
    data = qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)
    return Path(data) / "LungRegistration" / Packages.folderName()


@functools.cache
def _isPresent(requirement: Requirement) -> bool:
    if requirement.marker and not requirement.marker.evaluate():
        return True
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False


def isInstalled() -> bool:
    """Whether the private folder exists, or this Python happens to have all that the engine needs."""
    return packagesFolder().is_dir() or all(_isPresent(Requirement(line)) for line in Packages.requirements())


def askToInstall() -> None:
    names = ", ".join(dict.fromkeys(Requirement(line).name for line in Packages.requirements()))
    question = (
        f"LungRegistration needs these Python packages: {names}.\n\n"
        f"Download and install them now? They take about 0.7 GB in\n{packagesFolder().parent}\n"
        "Slicer's own packages stay as they are. This happens once, and takes a few minutes."
    )
    if not slicer.util.confirmOkCancelDisplay(question, "LungRegistration", textFormat=qt.Qt.PlainText):
        raise Cancelled("The engine's packages were not installed.")
