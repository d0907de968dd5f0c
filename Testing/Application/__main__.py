"""Installs the archive into a temporary folder with Slicer's Extensions Manager, and runs a script on it.

The Slicer is the one that LUNGREG_SLICER names. Its settings and its extensions stay as they are.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from Packaging.archive import ROOT, write_archive
from Testing.Application.scans import write_scans

KEPT = ROOT / "build" / "application"


def run_in_slicer(script, folder, arguments, *options):
    """Call `main(*arguments)` of one of this package's modules, and give its exit status."""
    (folder / "call.json").write_text(json.dumps([script, *map(str, arguments)]))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment |= {"LUNGREG_CALL": str(folder / "call.json"), "XDG_DATA_HOME": str(KEPT)}
    environment.setdefault("NUMBA_CACHE_DIR", str(KEPT / "kernels"))
    screen = ["xvfb-run", "-a", "-s", "-screen 0 1600x1000x24"] * (
        sys.platform == "linux" and "DISPLAY" not in os.environ
    )
    start = [
        "--no-splash",
        "--disable-settings",
        "--ignore-slicerrc",
        "--python-script",
        ROOT / "Testing/Application/start.py",
    ]
    return subprocess.run(
        [*screen, os.environ["LUNGREG_SLICER"], *start, *options], env=environment, check=False
    ).returncode


def main():
    parser = argparse.ArgumentParser(prog="python -m Testing.Application", description=__doc__)
    parser.add_argument("script", nargs="?", default="checks", choices=("checks", "screenshots", "stalls"))
    parser.add_argument("arguments", nargs="*", help="for checks, parts of tests' names; for stalls, two scans")
    parser.add_argument("--archive", type=Path, help="an archive to test, in place of this checkout's")
    parser.add_argument("--first-use", action="store_true", help="install the engine's packages anew")
    given = parser.parse_args()
    if not shutil.which(os.environ.get("LUNGREG_SLICER", "")):
        parser.error("Set LUNGREG_SLICER to the program that starts Slicer.")
    if given.first_use:
        shutil.rmtree(KEPT, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="Slicer é 肺 ") as name:
        folder = Path(name)
        write_scans(folder)
        status = run_in_slicer("install", folder, [(given.archive or write_archive(folder)).absolute(), folder])
        if not status:
            modules = (folder / "modules.txt").read_text("utf-8")
            status = run_in_slicer(
                given.script, folder, [folder, *given.arguments], "--additional-module-paths", modules
            )
    sys.exit(status)


if __name__ == "__main__":
    main()
