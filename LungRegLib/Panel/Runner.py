"""Runs one job at a time behind the panel, with a progress bar and Cancel."""

import time
from collections.abc import Callable
from typing import Any

import qt
import slicer

from lungreg.errors import LungRegError
from LungRegLib.Panel import Layout, Verdict
from LungRegLib.Process.Installation import Cancelled
from LungRegLib.Process.Job import Job
from LungRegLib.Result import Result

_POLL_MS = 20


class Runner:
    def __init__(self, ui: Layout.Widgets, column: Layout.Widget, changed: Callable[[], None]) -> None:
        self.ui, self._changed = ui, changed
        self.job: Job | None = None
        bar, cancel = (
            ui.add("progressBar", qt.QProgressBar()),
            ui.button("cancel", "Cancel", "Leave the scene as it was."),
        )
        bar.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        column.addWidget(ui.add("progressRow", Layout.row(bar, cancel)))
        column.addWidget(ui.text("statusLabel"))
        ui.statusLabel.setMinimumHeight(cancel.sizeHint.height())  # so that the tabs keep their place
        self._timer = qt.QTimer(bar)
        self._timer.interval = _POLL_MS
        self._timer.connect("timeout()", self.guarded(self._poll))
        cancel.connect("clicked()", self.guarded(self.cancel))
        self.tell("")

    def guarded(self, action: Callable[[], Any]) -> Callable[[], None]:
        """A slot whose errors reach the user as one message."""

        def slot() -> None:
            try:
                action()
            except Cancelled as error:
                self.tell(str(error))
            except (LungRegError, OSError, MemoryError) as error:
                message = str(error) or "Slicer ran out of memory."
                self.tell(message.partition("\n")[0])
                slicer.util.errorDisplay(message, "LungRegistration", textFormat=qt.Qt.PlainText)

        return slot

    def run(self, job: Job, done: Callable[[Any], str | Result]) -> None:
        """`done` gets the job's result, and returns what to tell the user, or the result whose verdict that is."""
        self.job, self._done, self._began = job, done, time.monotonic()
        self._timer.start()
        self._showProgress()
        self._changed()

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()
            self._poll()

    def _poll(self) -> None:
        job = self.job
        if job is None:
            return
        if not job.done:  # if this finishes it, the application gets a turn before the views are drawn
            job.poll()
            self._showProgress()
            return
        self._timer.stop()
        self.job = None
        self.tell("")
        try:
            told = self._done(job.wait())
        finally:
            self._changed()
        if isinstance(told, Result):
            failed = Verdict.countOf(told.checks, "fail")
            outcome = f", but {failed} failed. Do not rely on this result" * bool(failed)
            told = f"Done in {time.monotonic() - self._began:.1f} s{outcome}."
        self.tell(told)

    def tell(self, message: str) -> None:
        self.ui.statusLabel.text = message
        self._showProgress()

    def _showProgress(self) -> None:
        ui, job = self.ui, self.job
        ui.progressRow.visible, ui.statusLabel.visible = bool(job), not job
        ui.progressBar.value, ui.progressBar.format = (round(100 * job.share), job.stage) if job else (0, "")
