"""One run of the worker process, as the application sees it."""

import contextlib
import functools
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import slicer

from lungreg import errors
from lungreg.io.output import remove_abandoned
from lungreg.jobs import job_class
from lungreg.progress import ProgressCallback
from LungRegLib.Nodes.Scene import allOrNothing
from LungRegLib.Nodes.Voxels import checksumOf, readyForNode
from LungRegLib.Process import Handover, Installation, Packages
from LungRegLib.Process.Installation import Cancelled

WORKER = Path(__file__).with_name("Worker.py")
_DYING_S = 0.4
_TURN_S = 0.05
"""After this long, a poll starts no further step, and the application gets its turn."""
_START = (
    "import json, runpy, sys; sys.argv = json.loads(bytes.fromhex(sys.argv[1])); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


class Job:
    """Starts the job `name` in the worker. Whoever holds the job calls `poll` until it is done, or `wait`.

    `finish` turns the worker's answer into the job's result; nothing touches the scene before it. `output` is what
    the worker will write for the user. `install` skips the question of first use. `checks` raise if an input
    cannot be used. Large volumes take a while to check, write and read, so each of those is a step of its own.
    """

    def __init__(
        self,
        name: str,
        arguments: dict[str, Any],
        finish: Callable[[Any], Any],
        *,
        output: Path | None = None,
        checks: Iterable[Callable[[], object]] = (),
        install: bool = False,
        wheels: Path | None = None,
    ) -> None:
        self.share, self.stage, self.done = 0.0, "Starting", False
        self._name, self._finish = name, finish
        self._value: Any = None
        self._error: Exception | None = None
        installed = Installation.isInstalled()
        if not installed and not install:
            Installation.askToInstall()
        packages = Installation.packagesFolder()
        mode = ["use"] if installed else ["install", *([str(wheels)] if wheels else [])]
        with contextlib.ExitStack() as cleanUp:
            with _startingErrors():
                self._folder = Path(tempfile.mkdtemp(prefix="LungRegistration-", dir=slicer.app.temporaryPath))
                for folder in (self._folder, Packages.stagingFolder(packages, self._folder)):
                    cleanUp.callback(shutil.rmtree, folder, ignore_errors=True)
                for folder in (output, output.parent) if output else ():
                    cleanUp.callback(remove_abandoned, folder.expanduser())
                self.process = _launch(self._folder, [str(packages), *mode])
            cleanUp.callback(_kill, self.process)
            self._steps = cleanUp.enter_context(contextlib.closing(self._run(arguments, checks)))
            self._advance()
            scene = slicer.mrmlScene
            cleanUp.callback(scene.RemoveObserver, scene.AddObserver(scene.StartCloseEvent, lambda *_: self.cancel()))
            self._cleanUp = cleanUp.pop_all()

    def poll(self) -> bool:
        """Bring `share` and `stage` up to date, and finish the job if the worker has ended. Returns `done`."""
        if self.done:
            return True
        with contextlib.suppress(FileNotFoundError, IndexError):  # nothing has been reported yet
            self.share, self.stage = json.loads((self._folder / "progress.jsonl").read_text("ascii").split("\n")[-2])
        try:
            self.done = self._advance()
        except Exception as error:
            self.done, self._error = True, error
        if self.done:
            self._cleanUp.close()
        return self.done

    def cancel(self) -> None:
        if not self.done:
            self.done, self._error = True, Cancelled("Cancelled.")
            self._cleanUp.close()

    def wait(self, progress: ProgressCallback | None = None) -> Any:
        """Return the result, or raise the job's error. The application keeps answering meanwhile."""
        reported = None
        try:
            while not self.poll():
                if progress and reported != (self.share, self.stage):
                    reported = self.share, self.stage
                    progress(*reported)
                slicer.app.processEvents()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(0.02)
        finally:
            self.cancel()  # after Ctrl-C, or an error in `progress`
        if self._error:
            raise self._error
        return self._value

    def _advance(self) -> bool:
        """Take steps until the turn is over, and say whether they were the last."""
        deadline = time.monotonic() + _TURN_S
        return not any(mustPause or time.monotonic() > deadline for mustPause in self._steps)

    def _run(self, arguments: dict[str, Any], checks: Iterable[Callable[[], object]]) -> Generator[bool]:
        """Yields between its steps, and True where the turn must end."""
        for check in checks:
            check()
            yield False
        with _startingErrors():
            for array in Handover.sending({"job": self._name, "arguments": arguments}, self._folder / "request.json"):
                if array is not None:
                    checksumOf(array)  # of what the worker got, should the node be edited meanwhile
                yield False
        yield True
        while self.process.poll() is None:
            yield True
        answer, arrays = self._folder / "answer.json", {}
        if not answer.exists():
            self._raiseError()
        for name, array in Handover.arraysOf(answer):
            yield False
            arrays[name] = readyForNode(array)
            yield False
            checksumOf(arrays[name])
            yield False
        yield True
        with allOrNothing():
            self._value = self._finish(Handover.receive(answer, arrays))

    def _raiseError(self) -> NoReturn:
        if output := (self._folder / "output.log").read_text("utf-8", errors="replace").strip():
            logging.warning("LungRegistration's worker printed:\n%s", output)
        if self.process.returncode == 0:
            kind, message, option = json.loads((self._folder / "error.json").read_text("ascii"))
            raise labelled(getattr(errors, kind)(message, option=option), self._name)
        raise errors.LungRegError(
            f"The worker process was stopped from outside or crashed (exit code {self.process.returncode}) at "
            f'"{self.stage}". The usual cause is too little memory. The scene is unchanged.'
        )


@contextlib.contextmanager
def _startingErrors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = slicer.app.temporaryPath
        raise errors.OutputError(f"The job could not be started in {place}. Is the disk full? ({error})") from None


def labelled(error: errors.LungRegError, job: str) -> errors.LungRegError:
    """The error, with the panel's label for the option that would mend it."""
    for option in job_class(job).options() if error.option else ():
        if option.name == error.option:
            error.args = (f'{error} (See "{option.label}".)',)
    return error


def _launch(folder: Path, arguments: list[str]) -> subprocess.Popen:
    # In Slicer this is PythonSlicer, which needs the application's present environment.
    # Slicer 5.10's launcher on Windows garbles arguments that are not ASCII, so the paths are encoded.
    encoded = json.dumps([str(WORKER), str(folder), *arguments]).encode().hex()
    command = [shutil.which("PythonSlicer") or sys.executable, "-P", "-c", _START, encoded]
    with (folder / "output.log").open("wb") as log:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )


def _kill(process: subprocess.Popen) -> None:
    """End the worker's whole tree: PythonSlicer is a launcher whose child does the work, and pip is a child too."""
    if sys.platform == "win32":
        if process.poll() is None:
            command = ["taskkill", "/F", "/T", "/PID", str(process.pid)]
            subprocess.run(command, capture_output=True, check=False, creationflags=subprocess.CREATE_NO_WINDOW)
    elif process.returncode != 0:
        deadline = time.monotonic() + _DYING_S
        with contextlib.suppress(ProcessLookupError, PermissionError):  # raised once the last of them has ended
            while time.monotonic() < deadline:
                os.killpg(process.pid, signal.SIGKILL)
                process.poll()
                time.sleep(0.005)
    process.wait()
    if process.stdin:
        process.stdin.close()


class blocking:
    """Makes a method that returns a Job into a call that waits for it, and takes `progress=`.

    `logic.register(a, b)` gives the result, and `logic.register.start(a, b)` the Job.
    """

    def __init__(self, method: Callable[..., Job]) -> None:
        self._method = method

    def __get__(self, logic: Any, owner: type | None = None) -> Any:
        start = self._method.__get__(logic, owner)

        @functools.wraps(start)
        def call(*arguments: Any, progress: ProgressCallback | None = None, **options: Any) -> Any:
            return start(*arguments, **options).wait(progress)

        vars(call)["start"] = start
        return call
