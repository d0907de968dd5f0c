"""Deformable registration of lung CT, and ventilation maps from the motion.

The public names load on first use, so that importing the package needs neither numba nor SimpleITK.
"""

from importlib import import_module
from typing import Any

from lungreg.version import VERSION as __version__

_HOMES = {
    "Field": "geometry.field",
    "Grid": "geometry.grid",
    "InputError": "errors",
    "LungRegError": "errors",
    "Volume": "geometry.volume",
    "apply": "jobs.apply",
    "batch": "jobs.batch",
    "export": "jobs.export",
    "phases": "jobs.phases",
    "functional_lung": "jobs.functional",
    "report": "reporting.report",
    "load": "jobs.result",
    "load_settings": "settings",
    "register": "jobs.registration",
    "ventilation": "jobs.ventilation",
}
__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lungreg' has no attribute {name!r}")
    return getattr(import_module(f"lungreg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
