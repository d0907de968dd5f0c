"""The worker process: it runs one job of WorkerJobs. Its arguments are JOB_FOLDER PACKAGES use|install [WHEELS].

The job's folder holds request.json (from the application), progress.jsonl, and then answer.json or error.json.
No package is imported before the private folder leads the path, so none of the application's takes its place.
"""

import json
import os
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path


def endWithApplication(folder: Path) -> None:
    """The application holds our input open. If it dies, take the scans off the disk and stop."""
    # Read a duplicate: on Windows, a read that is pending on the standard handle stalls the loading of libraries.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(pipe, 1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Reporter:
    """Writes progress for the application to read."""

    def __init__(self, path: Path) -> None:
        self._path, self._share, self._stage = path, 0.0, "Starting"

    def __call__(self, share: float, stage: str) -> None:
        self._share, self._stage = float(share), stage
        self._write(stage)

    def announceCompiling(self) -> None:
        """Kernels compile when they are first called, after an upgrade, and are kept."""
        from numba.core import event

        class Listener(event.Listener):
            def on_start(_, details: event.Event) -> None:
                self._write(f"{self._stage} (compiling the kernels, on first use only)")

            def on_end(_, details: event.Event) -> None:
                pass

        event.register("numba:compile", Listener())

    def _write(self, stage: str) -> None:
        with self._path.open("a", encoding="ascii") as file:
            file.write(json.dumps([self._share, stage]) + "\n")


def work(folder: Path, packages: Path, mode: str, wheels: str | None = None) -> None:
    from lungreg.progress import Progress
    from LungRegLib.Process import Packages

    reporter = Reporter(folder / "progress.jsonl")
    bar = Progress(reporter)
    if mode == "install":
        Packages.install(packages, folder, wheels, bar.part(0.0, 0.3).report)
        bar.report(0.3, "Starting the engine")
    if packages.is_dir():
        sys.path.insert(0, str(packages))

    from LungRegLib.Process import Handover, WorkerJobs

    if mode == "install":  # whichever job asked for it, so that the first Apply is as quick as the next
        WorkerJobs.answer("warmUp", {}, bar.part(0.3, 0.9).report)
        bar = bar.part(0.9, 1.0)
    reporter.announceCompiling()
    while not (folder / "request.json").exists():  # the application writes it while the engine is imported
        time.sleep(0.005)
    request = Handover.receive(folder / "request.json")
    answer = WorkerJobs.answer(request["job"], request["arguments"], bar.report)
    Handover.send(answer, folder / "answer.json")


def describe(error: Exception) -> tuple[str, str]:
    """The name of a class in lungreg.errors, and one message."""
    from lungreg import errors

    if isinstance(error, errors.LungRegError):
        return next(cls.__name__ for cls in type(error).__mro__ if hasattr(errors, cls.__name__)), str(error)
    if isinstance(error, MemoryError):
        return "LungRegError", "The worker ran out of memory. Close other programs, or crop the scans to the chest."
    if isinstance(error, OSError):
        return "OutputError", f"The worker could not read or write a file. Is the disk full? ({error})"
    traceback.print_exc()
    return "LungRegError", f"The worker failed: {type(error).__name__}: {error}. The application log has the details."


def main(folderName: str, packages: str, *installation: str) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    folder = Path(folderName)
    endWithApplication(folder)
    try:
        work(folder, Path(packages), *installation)
    except Exception as error:
        for array in folder.glob("answer-*.npy"):  # makes room on a full disk
            array.unlink()
        (folder / "error.json").write_text(json.dumps([*describe(error), getattr(error, "option", None)]), "ascii")
    sys.stderr.flush()
    os._exit(0)  # unloading numba's code would only keep the user waiting


if __name__ == "__main__":
    main(*sys.argv[1:])
