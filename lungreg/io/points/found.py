"""Points as a file gives them, before their frame is settled."""

from __future__ import annotations

from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Found:
    """`frame` is None if the file names none, and "index" if it does not say from what its indices count."""

    rows: ArrayLike
    labels: list[str]
    frame: str | None
