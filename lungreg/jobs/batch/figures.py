"""A batch case's result, and its figures as one row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lungreg.analysis.regions.response_map import density_table, response_map
from lungreg.analysis.regions.sums import Regions, regional_table
from lungreg.errors import InputError
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.segment import Segment, unused_name
from lungreg.io.points import load_point_pairs
from lungreg.io.tables import column_key
from lungreg.jobs.batch.recipe import Recipe, Row
from lungreg.jobs.batch.table import VENTILATION, Case
from lungreg.jobs.planning.run import load_lobes
from lungreg.jobs.register import RegisterJob
from lungreg.jobs.ventilation import VentilationJob
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation

_WHOLE = "Both lungs"
_LUNGS = ("right_lung", "left_lung")
_MAP_FIGURES = ("map", "volume_change_ml", "jacobian_sum_ml", "map_sum_ml", "mass_ratio")


def measured(recipe: Recipe, case: Case) -> tuple[Registration, Row]:
    first, second = (case.inputs[role] for role in case.roles)
    masks = case.pair("mask")
    if case.pair("landmarks").count(None) == 1:
        raise InputError(f"Line {case.line} of the table has landmarks for one scan only.")
    shared: dict[str, Any] = {"preset": recipe.settings, "seed": recipe.seed, **recipe.map_options}
    result: Registration
    if case.roles == VENTILATION:
        result = breath = VentilationJob.of(first, second, masks=masks, map=recipe.map, **shared).run()
        is_reversed = breath.exhale_given == 1
        row = {"scans_swapped": not is_reversed, **_kernels(breath), **_ventilation(breath, case)}
    else:
        result = RegisterJob.of(first, second, fixed_mask=masks[0], moving_mask=masks[1], **shared).run()
        is_reversed = False
        row = _volumes(result, case)
    checks: Row = {}
    for check in result.checks:
        checks |= {f"check_{column_key(check.name)}": check.status, column_key(check.name): check.value}
    row |= _landmarks(result, case, is_reversed) | result.summary["quality"] | checks
    return result, {key: _plain(value) for key, value in row.items()}


def _kernels(result: Ventilation) -> Row:
    """A sharper kernel raises the share below a threshold as much as disease does. Only DICOM names it."""
    inhale, exhale = (scan.dicom.get("ConvolutionKernel", "") for scan in (result.inhale, result.exhale))
    mismatch = ("no" if inhale.casefold() == exhale.casefold() else "yes") if inhale and exhale else "unknown"
    return {"kernel_mismatch": mismatch, "inhale_kernel": inhale, "exhale_kernel": exhale}


def _ventilation(result: Ventilation, case: Case) -> Row:
    lobes = _lobes(result, case)
    scans, lungs = (result.exhale, result.inhale), (result.exhale_lungs, result.inhale_lungs)
    classes = response_map(*scans, result.motion.forward, lungs[0])
    means = regional_table(result.ventilation, lungs[0], lobes=lobes)
    row = {key: result.figures[key] for key in _MAP_FIGURES} | {"notes": " ".join(result.measured.notes)}
    for figures in density_table(*scans, result.motion, *lungs, classes, lobes).rows:
        region = figures.pop("region")
        figures["mean_ventilation"] = means[region]["mean"]
        row |= {_prefix(region) + key: value for key, value in figures.items()}
    return row


def _volumes(result: Registration, case: Case) -> Row:
    lobes = _lobes(result, case)
    moved = {name: moved_mask(lobe, result.moving.grid, result.motion.swapped()) for name, lobe in lobes.items()}
    fixed, moving = Regions(result.fixed_lungs, lobes), Regions(result.moving_lungs, moved)
    row: Row = {}
    for region, fixed_ml, moving_ml in zip(fixed.names, fixed.volumes_ml, moving.volumes_ml, strict=True):
        row |= {f"{_prefix(region)}fixed_ml": fixed_ml, f"{_prefix(region)}moving_ml": moving_ml}
    return row


def _lobes(result: Registration, case: Case) -> dict[str, Segment]:
    """On the result's fixed scan. Whichever column names them, their fit tells which scan they were drawn on."""
    columns = ["lobes", *(f"{role}_lobes" for role in result.roles)]
    path = next((case.inputs[column] for column in columns if column in case.inputs), None)
    lobes: dict[str, Segment] = {}
    for name, lobe in (load_lobes(path, result) if path else {}).items():
        # A segment called "right lung" must not take the columns of the right lung, nor one lobe another's.
        lobes[unused_name(column_key(name), {*_LUNGS, *lobes})] = lobe
    return lobes


def _landmarks(result: Registration, case: Case, is_reversed: bool) -> Row:
    """The error of the points of the table's first scan, which for ventilation is inhale."""
    first, second = case.pair("landmarks")
    if first is None or second is None:
        return {}
    grids = (result.moving.grid, result.fixed.grid) if is_reversed else (result.fixed.grid, result.moving.grid)
    names = f"the {case.roles[0]} point list", f"the {case.roles[1]} point list"
    here_mm, there_mm = load_point_pairs(first, second, frame=case.frame, grids=grids, names=names)
    moved_mm = move_points(result.motion.backward if is_reversed else result.motion.forward, here_mm)
    errors_mm = np.linalg.norm(moved_mm - there_mm, axis=1)
    return {
        "landmarks": len(errors_mm),
        "landmark_before_mm": np.linalg.norm(here_mm - there_mm, axis=1).mean(),
        "landmark_mean_mm": errors_mm.mean(),
        "landmark_sd_mm": errors_mm.std(),
        "landmark_p95_mm": np.percentile(errors_mm, 95),
    }


def _prefix(region: str) -> str:
    return "" if region == _WHOLE else f"{column_key(region).replace('label_', 'lobe_')}_"


def _plain(value: Any) -> Any:
    """As JSON holds it, so that a row read back from a record equals a fresh one."""
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
