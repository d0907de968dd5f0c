"""The jobs. Each package declares its job in `__init__.py`, and does the work in `run.py`.

A declaration needs the standard library alone, so that `--help` and the panels load no numba.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lungreg.jobs.declaration import Job

JOBS = {
    "register": "register.RegisterJob",
    "ventilation": "ventilation.VentilationJob",
    "apply": "apply.ApplyJob",
    "field": "field.FieldJob",
    "functional_lung": "planning.FunctionalLungJob",
    "report": "report.ReportJob",
    "export": "export.ExportJob",
    "compare": "compare.CompareJob",
    "accumulate": "accumulate.AccumulateJob",
    "phases": "phases.PhasesJob",
    "batch": "batch.BatchJob",
    "demo": "demo.DemoJob",
}
"""By the name of the Python function and the command."""


def job_class(name: str) -> type[Job[Any]]:
    package, kind = JOBS[name].split(".")
    return getattr(import_module(f"lungreg.jobs.{package}"), kind)
