"""Runs one job at a time behind the panel, with a progress bar and Cancel."""

import time
from collections.abc import Callable
from typing import Any

import qt
import slicer

from lungreg.errors import LungRegError
from LungRegLib.Process.Installation import Cancelled
from LungRegLib.Process.Job import Job

_POLL_MS = 40


class Runner:
    def __init__(self, ui: Any, changed: Callable[[], None]) -> None:
        self.ui, self._changed = ui, changed
        self.job: Job | None = None
        self._timer = qt.QTimer(ui.progressBar)
        self._timer.interval = _POLL_MS
        self._timer.connect("timeout()", self.guarded(self._poll))
        ui.cancelButton.connect("clicked()", self.guarded(self.cancel))
        self._show("")

    def guarded(self, action: Callable[[], Any]) -> Callable[[], None]:
        """A slot whose errors reach the user as one message."""

        def slot() -> None:
            try:
                action()
            except Cancelled as error:
                self._show(str(error))
            except (LungRegError, OSError, MemoryError) as error:
                message = str(error) or "Slicer ran out of memory."
                self._show(message)
                slicer.util.errorDisplay(message, "LungRegistration", textFormat=qt.Qt.PlainText)

        return slot

    def run(self, job: Job, done: Callable[[Any], str | None]) -> None:
        """`done` gets the job's result, and may return what to tell the user."""
        self.job, self._done, self._began = job, done, time.monotonic()
        self._timer.start()
        self._show(job.stage)
        self._changed()

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()
            self._poll()

    def _poll(self) -> None:
        job = self.job
        if job is None:
            return
        if not job.poll():
            self._show(job.stage)
            return
        self._timer.stop()
        self.job = None
        self._show("")
        try:
            self._show(self._done(job.wait()) or f"Done in {time.monotonic() - self._began:.1f} s.")
        finally:
            self._changed()

    def _show(self, message: str) -> None:
        self.ui.progressRow.visible = self.job is not None
        self.ui.progressBar.value = round(100 * self.job.share) if self.job else 0
        self.ui.statusLabel.text, self.ui.statusLabel.visible = message, bool(message)
