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
    "apply": "jobs.apply.run",
    "batch": "jobs.batch.run",
    "export": "jobs.export.run",
    "phases": "jobs.phases.run",
    "functional_lung": "jobs.planning.functional",
    "report": "reporting.report",
    "load": "results.registration",
    "load_settings": "settings",
    "register": "jobs.register.run",
    "ventilation": "jobs.ventilation.run",
}
__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lungreg' has no attribute {name!r}")
    return getattr(import_module(f"lungreg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
