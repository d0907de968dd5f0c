"""The checks that every job runs on its own result, without landmarks. docs/checks.md explains each limit."""

from __future__ import annotations

import numpy as np

from lungreg.analysis.checks.coverage import Counterparts, check_coverage, check_masks
from lungreg.analysis.checks.identity import identity_conflict
from lungreg.analysis.checks.lungs import Lungs
from lungreg.analysis.checks.match import Overlap, Windows
from lungreg.analysis.checks.orientation import check_orientation
from lungreg.analysis.checks.residual import Residual
from lungreg.analysis.checks.sorting import SORTING as SORTING
from lungreg.analysis.checks.sorting import check_sorting
from lungreg.analysis.checks.verdict import Check, at_least, at_most, verdict
from lungreg.features.lung_masks.sides import even_sample_mm
from lungreg.features.subject_size import subject_size
from lungreg.geometry.field import Motion
from lungreg.geometry.field_algebra import jacobian, move_points
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map

TG132 = FOLDS, INVERSE, DICE, SURFACE = "Folds", "Inverse consistency", "Lung Dice", "Lung surface distance"
MATCH, RESIDUAL, PATIENT = "Regional image match", "Residual displacement", "One patient"
BREATH = "Depth of breath"

LOWEST_DICE = 0.85
CONTOUR_UNCERTAINTY_MM = 3.0
ROUND_TRIP_MM = 2.0
MOST_MISMATCH = 0.55
MOST_DISPLACED, MOST_UNCONFIRMED = 0.08, 0.18
LEAST_LIKENESS = 0.4
SHALLOWEST_BREATH = 0.03
_FEWEST_WINDOWS = 50
_WORTH_A_NOTE = 0.1


def check_registration(
    fixed: Scan, moving: Scan, motion: Motion, fixed_lungs: Volume, moving_lungs: Volume
) -> list[Check]:
    """Judge a registration, where both scans have data. The lung masks may lie on any grid.

    The checks that AAPM TG-132 asks for come first. No message holds a path or a patient's identity.
    """
    size = subject_size(fixed_lungs, moving_lungs)
    sides = (fixed, fixed_lungs, moving_lungs, motion.backward), (moving, moving_lungs, fixed_lungs, motion.forward)
    here, there = parallel_map(
        lambda side: Lungs.of(side[0], side[1], size, move_points(side[3], even_sample_mm(side[2]))), sides
    )
    directions = Counterparts.of(here, there, motion.forward), Counterparts.of(there, here, motion.backward)
    inputs = [check_coverage(directions), check_masks(directions), check_orientation((here, there))]
    if any(way.uncovered.all() for way in directions):
        return [_folds(motion), *inputs]
    overlap = Overlap.of(here, there, motion.forward)
    windows = overlap.windows()
    voxel_mm = float(max(fixed.grid.spacing_mm.max(), moving.grid.spacing_mm.max()))
    mask_voxel_mm = float(max(fixed_lungs.grid.spacing_mm.max(), moving_lungs.grid.spacing_mm.max()))
    dice, distance_mm = overlap.dice(), overlap.surface_distance_mm()
    surface_limit_mm = max(voxel_mm, mask_voxel_mm, CONTOUR_UNCERTAINTY_MM * size)
    return [
        _folds(motion),
        _inverse_consistency(motion, here.points_mm[~directions[0].uncovered], max(voxel_mm, ROUND_TRIP_MM * size)),
        at_least(DICE, dice, LOWEST_DICE, f"The registered lungs overlap with a Dice of {dice:.3f}."),
        at_most(
            SURFACE, distance_mm, surface_limit_mm, f"The lungs' surfaces lie {distance_mm:.2g} mm apart.", unit="mm"
        ),
        _regional_match(windows, here),
        _residual_displacement(Residual.of(overlap), here),
        _one_patient(fixed, moving, windows),
        check_sorting((fixed.name, moving.name), [(lungs.hu, lungs.inside) for lungs in (here, there)], size),
        *inputs,
    ]


def check_breath(exhale_ml: float, inhale_ml: float) -> Check:
    """Whether the lungs' volume changes enough to measure ventilation or a tumour's path."""
    growth = inhale_ml / exhale_ml - 1
    finding = f"The lungs grow by {growth:.1%} ({inhale_ml - exhale_ml:.0f} ml)."
    failure = f"A breath under {SHALLOWEST_BREATH:.0%} is too shallow to measure."
    return at_least(BREATH, growth, SHALLOWEST_BREATH, finding, failure, unit="%")


def _folds(motion: Motion) -> Check:
    lowest = float(np.min([jacobian(field).voxels.min() for field in (motion.forward, motion.backward)]))
    finding = f"The smallest Jacobian of either transform is {lowest:.2f}."
    return verdict(lowest > 0, FOLDS, lowest, 0, finding, "Tissue is folded over itself.")


def _inverse_consistency(motion: Motion, points_mm: Array, limit_mm: float) -> Check:
    miss_mm = np.linalg.norm(move_points(motion.backward, move_points(motion.forward, points_mm)) - points_mm, axis=1)
    high_mm = float(np.percentile(miss_mm, 95))
    finding = f"There and back, lung points return within {miss_mm.mean():.2f} mm on average, 95% in {high_mm:.2f} mm."
    return at_most(INVERSE, high_mm, limit_mm, finding, unit="mm")


def _regional_match(windows: Windows, lungs: Lungs) -> Check:
    if np.count_nonzero(windows.judged) < _FEWEST_WINDOWS:
        return Check(MATCH, "not assessed", "The lungs show too few vessels to compare.")
    share, centre_mm = windows.worst_region()
    if share == 0:
        return at_most(MATCH, share, MOST_MISMATCH, "The vessels match in every region.", unit="%")
    finding = f"The vessels fail to match in {share:.0%} of the worst region, {lungs.place(centre_mm)} of the lungs."
    return at_most(
        MATCH, share, MOST_MISMATCH, finding, "The registration is wrong there, or the anatomy has changed.", unit="%"
    )


def _residual_displacement(residual: Residual, lungs: Lungs) -> Check:
    if len(residual.points_mm) == 0:
        return Check(RESIDUAL, "not assessed", "The scans show no aerated lung in common.")
    displaced, unconfirmed = residual.displaced.mean(), 1 - residual.confirmed.mean()
    if displaced > MOST_DISPLACED:
        place = lungs.place(np.median(residual.points_mm[residual.displaced], axis=0))
        finding = f"In {displaced:.0%} of the lungs, most of it {place}, the vessels fit better somewhere else."
        return at_most(RESIDUAL, displaced, MOST_DISPLACED, finding, "The registration is wrong there.", unit="%")
    finding = f"The vessels fit best in place in {1 - unconfirmed:.0%} of the lungs, and elsewhere in {displaced:.0%}."
    failure = "In the rest the motion is wrong, or the scans show too little to tell."
    note = finding if unconfirmed > _WORTH_A_NOTE else ""
    return at_most(RESIDUAL, unconfirmed, MOST_UNCONFIRMED, finding, failure, unit="%", note=note)


def _one_patient(fixed: Scan, moving: Scan, windows: Windows) -> Check:
    if conflict := identity_conflict(fixed.dicom, moving.dicom):
        return Check(PATIENT, "fail", f"The scans' DICOM headers differ in {conflict}.")
    if np.count_nonzero(windows.judged) < _FEWEST_WINDOWS:
        return Check(PATIENT, "not assessed", "The lungs show too few vessels to compare.")
    share = windows.close[windows.judged].mean()
    failure = "The scans are of two patients, or the registration failed altogether."
    return at_least(
        PATIENT, share, LEAST_LIKENESS, f"The vessel trees agree in {share:.0%} of the lungs.", failure, unit="%"
    )
