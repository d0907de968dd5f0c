"""In Slicer: the longest that the application stands still at each step, on two scans of your own."""

import time

import numpy as np
import qt
import slicer

from Testing.Application.user import User, settle


class Stopwatch:
    """The gaps between the ticks of a timer: by the clock, and in CPU time of the application's main thread."""

    def __init__(self):
        self._ticks = []
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", lambda: self._ticks.append((time.perf_counter(), time.thread_time())))
        self._timer.start(5)

    def report(self, name):
        settle(0.3)
        clock, cpu = np.diff(self._ticks, axis=0).max(axis=0)
        print(f"{name:24} {clock:.2f} s ({cpu:.2f} s of CPU)", flush=True)
        del self._ticks[:-1]


def main(folder, *files):
    user = User(folder)
    panel = user.open("LungMRFReg")
    first, second = map(slicer.util.loadVolume, files)
    settle(1)
    watch = Stopwatch()
    user.apply(first, second)
    watch.report("Apply")
    user.click("functionalButton")
    watch.report("Find functional lung")
    for button in panel.results.viewButtons.values():
        if not button.isHidden():
            user.click(button.text)
            watch.report(button.text)
    user.path = user.folder / "report.html"
    user.click("reportButton")
    watch.report("Save report")
    user.click("Apply", wait=False)
    user.wait(until=lambda: panel.runner.job.share > 0.3)
    user.click("Cancel")
    watch.report("Cancel")
