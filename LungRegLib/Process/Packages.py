"""The engine's Python packages, and the private folder that holds them for the worker. Standard library only."""

import contextlib
import hashlib
import importlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

from lungreg.errors import LungRegError
from lungreg.io.output import rename
from lungreg.progress import ProgressCallback

ROOT = Path(__file__).resolve().parents[2]
"""The folder that holds LungRegLib, lungreg and pyproject.toml, in a checkout and in an installed extension."""


def requirements() -> list[str]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]


def folderName() -> str:
    """Differs between Pythons and between lists of requirements, so an upgrade never meets stale packages."""
    digest = hashlib.sha256("\n".join(sorted(requirements())).encode()).hexdigest()[:8]
    return f"{_kind()}-{digest}"


def _kind() -> str:
    return f"packages-{sys.implementation.cache_tag}-{sysconfig.get_platform()}"


def stagingFolder(packages: Path, jobFolder: Path) -> Path:
    """Where one job's pip writes, beside the final folder so that a rename completes it."""
    return packages.with_name(f"partial-{jobFolder.name}")


def install(packages: Path, jobFolder: Path, wheels: str | None, progress: ProgressCallback) -> None:
    """Run pip, with wheels only and with no regard to the packages that this Python has. Whole or not at all."""
    staging = stagingFolder(packages, jobFolder)
    temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(jobFolder))  # so that Cancel leaves no download behind
    # Paths go by the environment, since Slicer 5.10's launcher on Windows garbles arguments that are not ASCII.
    paths = {"PIP_TARGET": str(staging)} | ({"PIP_FIND_LINKS": Path(wheels).absolute().as_uri()} if wheels else {})
    options = ["--only-binary", ":all:", "--no-compile", "--no-input", "--no-warn-conflicts", "--progress-bar", "off"]
    command = [sys.executable, "-m", "pip", "install", *options, *["--no-index"] * bool(wheels), *requirements()]
    packages.parent.mkdir(parents=True, exist_ok=True)
    progress(0.0, "Looking for the engine's packages")
    lines, fetched = [], 0
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace",
        env={**os.environ, **temporary, **paths, "PYTHONIOENCODING": "utf-8", "PIP_USER": "0"},
    ) as pip:  # fmt: skip
        for line in pip.stdout or ():
            lines.append(line.strip())
            if found := re.match(r"Collecting ([\w.-]+)", line):
                fetched += 1
                progress(0.7 * fetched / (fetched + 10), f"Fetching {found[1]}")
            elif line.startswith("Installing"):
                progress(0.7, "Installing the engine's packages")
    if pip.returncode:
        raise LungRegError(_failure(next((line for line in reversed(lines) if line.startswith("ERROR")), "")))
    try:
        rename(staging, packages, replacing=False)
    except OSError:
        if not packages.is_dir():  # otherwise another Slicer finished the same installation first
            raise
    importlib.invalidate_caches()
    _removeEarlier(packages, staging)


def _removeEarlier(packages: Path, staging: Path) -> None:
    """This Python's folders for other requirements. One that is in use cannot be renamed on Windows, and stays."""
    for earlier in set(packages.parent.glob(f"{_kind()}-????????")) - {packages}:
        with contextlib.suppress(OSError):
            shutil.rmtree(earlier.rename(staging))


def _platformOption() -> str:
    """On Apple silicon Slicer may be an Intel program, whose wheels are not those that pip would choose."""
    system, _, rest = sysconfig.get_platform().partition("-")
    version = rest.partition("-")[0].replace(".", "_")
    return f" --platform macosx_{version}_{platform.machine()}" * (system == "macosx")


def _failure(cause: str) -> str:
    wanted = " ".join(f'"{requirement}"' for requirement in requirements())
    return (
        f"The engine's packages could not be installed. pip said: {cause or 'nothing'}\n\n"
        "Without a network, install from a folder of wheels. On a connected computer with the same operating system "
        "and processor type, run\n\n"
        f"pip download --only-binary :all: --python-version {sysconfig.get_python_version()}{_platformOption()} "
        f"--dest wheels {wanted}\n\n"
        'Copy the folder "wheels" to this computer, and press "Install from wheels" in the panel, or call '
        "logic.installEngine(wheels=FOLDER)."
    )
