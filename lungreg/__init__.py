"""Deformable registration of lung CT, and ventilation maps from the motion.

The public names load on first use, so that importing the package needs neither numba nor SimpleITK.
"""

from importlib import import_module
from typing import Any

from lungreg.jobs import JOBS, job_class
from lungreg.version import VERSION as __version__

_HOMES = {
    "Field": "geometry.field",
    "Grid": "geometry.grid",
    "InputError": "errors",
    "LungRegError": "errors",
    "Volume": "geometry.volume",
    "Motion": "geometry.field",
    "load": "results.loading",
    "load_settings": "settings",
}
__all__ = ["__version__", *_HOMES, *JOBS]


def __getattr__(name: str) -> Any:
    if name in JOBS:
        return globals().setdefault(name, job_class(name).function(name))
    if name not in _HOMES:
        raise AttributeError(f"module 'lungreg' has no attribute {name!r}")
    return getattr(import_module(f"lungreg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
