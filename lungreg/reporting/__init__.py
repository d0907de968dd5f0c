"""Pictures and the printable report."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module


def while_loading[Answer](work: Callable[[], Answer]) -> Answer:
    """Do work that a report will follow. Matplotlib takes a second to load, which a registration leaves a core for."""
    from lungreg.kernels.threads import side_by_side

    return side_by_side(work, lambda: import_module("matplotlib.figure"))[0]
