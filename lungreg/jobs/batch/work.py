"""The jobs that make one case of a batch, and the files of its folder."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lungreg.analysis.checks.verdict import Check
from lungreg.jobs.batch import figures, passed_to
from lungreg.jobs.batch.columns import FOUR_D, LANDMARKS, LOBES, VENTILATION, columns_of, optional_inputs, pair_job
from lungreg.jobs.batch.findings import PICTURE, Findings
from lungreg.jobs.batch.recipe import Recipe
from lungreg.jobs.batch.table import Case
from lungreg.jobs.given_landmarks import landmark_errors
from lungreg.jobs.given_lobes import load_lobes
from lungreg.jobs.planning import FunctionalLungJob
from lungreg.jobs.register import RegisterJob
from lungreg.jobs.report import ReportJob
from lungreg.reporting.page import FILE_NAME
from lungreg.reporting.thumbnail import write_thumbnail
from lungreg.results.case import case_of
from lungreg.results.copd import CopdFigures
from lungreg.results.planning import FunctionalLung
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation


def write_case(recipe: Recipe, case: Case, folder: Path) -> Findings:
    registering, measuring = _options(case)
    result = _registered(recipe, case, registering)
    result.write(folder, scans=False, warped=recipe.warped)
    findings, copd, plan, reported = Findings({}), None, None, list[Check]()
    if not isinstance(result, Ventilation):
        figures.add_volumes(findings, result, load_lobes(measuring.get(LOBES), result))
    elif measuring.keys() - {LOBES, "points"}:
        functional, reported = _reported(
            result, measuring | passed_to(FunctionalLungJob, recipe.passed_on), recipe, case, folder
        )
        copd, plan = functional.copd, functional.plan
    else:
        copd = CopdFigures(result, recipe.copd, load_lobes(measuring.get(LOBES), result))
        copd.write_files(folder, indices=False)
    if copd:
        figures.add_ventilation(findings, copd)
    if plan and plan.dose_figures:
        figures.add_dose(findings, plan.dose_figures)
    first, second = case.pair(LANDMARKS)
    if first and second:
        figures.add_landmarks(findings, *landmark_errors(result, (first, second), case.frame))
    figures.add_verdicts(findings, result, plan.checks if plan else [], reported)
    write_thumbnail(result, copd, folder / PICTURE)
    return findings


def _reported(
    result: Ventilation, options: dict[str, Any], recipe: Recipe, case: Case, folder: Path
) -> tuple[FunctionalLung, list[Check]]:
    """A case with a plan gets its report, and remembers the plan for an export."""
    page = folder / FILE_NAME
    report = ReportJob.of(result, output=page, frame=case.frame, **options, **asdict(recipe.copd)).run()
    assert report.functional is not None
    report.functional.write_files(folder)
    case_of(result).write(folder)
    return report.functional, report.checks


def _options(case: Case) -> tuple[dict[str, Any], dict[str, Any]]:
    """The row's optional cells as the options of the job that registers, and of the figures that follow."""
    cells: dict[str, object] = {**case.inputs, **case.names}
    if case.pair(LOBES).count(None) == 1:  # whichever column names them, their fit tells which scan they are on
        cells.setdefault(
            LOBES, next(cells.pop(column) for role in case.roles if (column := f"{role}_{LOBES}") in cells)
        )
    registering, measuring = dict[str, Any](), dict[str, Any]()
    for column, given in optional_inputs(case.roles).items():
        if column in cells:
            values = tuple(cells.get(name) for name in columns_of(given.option, case.roles))
            (registering if given.registers else measuring)[given.option.name] = values if values[1:] else values[0]
    return registering, measuring


def _registered(recipe: Recipe, case: Case, options: dict[str, Any]) -> Registration:
    scans = [case.inputs[FOUR_D]] if FOUR_D in case.inputs else case.pair()
    options |= passed_to(RegisterJob, recipe.passed_on) | {"preset": recipe.settings, "seed": recipe.seed}
    if case.roles == VENTILATION:
        options |= {"map": recipe.map, **recipe.map_options}
    return pair_job(case.roles).of(*scans, **options).run()
