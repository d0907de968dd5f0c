"""Progress by stage, for a bar in a terminal or in a panel, and the time that each stage took."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

ProgressCallback = Callable[[float, str], None]
"""Called with the share of the job that is done (0 to 1) and the name of the stage that starts."""


@dataclass(frozen=True)
class Progress:
    """A stretch of a job's progress bar. A job gives each of its steps a `part` of its own stretch."""

    callback: ProgressCallback | None = None
    start: float = 0.0
    stop: float = 1.0
    seconds: dict[str, float] = field(default_factory=dict)

    def part(self, start: float, stop: float) -> Progress:
        width = self.stop - self.start
        return replace(self, start=self.start + start * width, stop=self.start + stop * width)

    def report(self, share: float, stage: str) -> None:
        if self.callback:
            self.callback(self.start + share * (self.stop - self.start), stage)

    @contextmanager
    def stage(self, share: float, name: str) -> Iterator[None]:
        """Announce a stage that starts at `share` of this stretch, and add its time to `seconds`."""
        self.report(share, name)
        began = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - began
