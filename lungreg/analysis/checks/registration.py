"""The checks that every job runs on its own result, without landmarks. docs/checks.md explains each limit."""

from __future__ import annotations

import numpy as np

from lungreg.analysis.checks.match import CLOSE_CORRELATION, Lungs, Overlap, Windows
from lungreg.analysis.checks.sorting import worst_seam
from lungreg.analysis.checks.verdict import Check, at_least, at_most, verdict, worst_of
from lungreg.features.lung_masks import LEFT, RIGHT
from lungreg.geometry.field import Motion
from lungreg.geometry.field_algebra import jacobian, move_points
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map

TG132 = FOLDS, INVERSE, DICE, SURFACE = "Folds", "Inverse consistency", "Lung Dice", "Lung surface distance"
MATCH, PATIENT, SORTING = "Regional image match", "One patient", "Sorting artefacts"
COVERAGE, BREATH = "Coverage", "Depth of breath"

LOWEST_DICE = 0.85
CONTOUR_UNCERTAINTY_MM = 3.0
ROUND_TRIP_MM = 2.0
MOST_MISMATCH = 0.55
LEAST_LIKENESS = 0.4
SMALLEST_SEAM_MM = 3.5
LEAST_COVERAGE = 0.4
SHALLOWEST_BREATH = 0.03
_FEWEST_WINDOWS = 50


def check_registration(
    fixed: Scan, moving: Scan, motion: Motion, fixed_lungs: Volume, moving_lungs: Volume
) -> list[Check]:
    """Judge a registration, where both scans have data. The lung masks may lie on any grid.

    The checks that AAPM TG-132 asks for come first. No message holds a path or a patient's identity.
    """
    here, there = parallel_map(lambda pair: Lungs.of(*pair), [(fixed, fixed_lungs), (moving, moving_lungs)])
    uncovered = here.uncovered(motion.forward, moving), there.uncovered(motion.backward, fixed)
    coverage = _coverage((fixed, moving), (here, there), motion, uncovered)
    if uncovered[0].all() or uncovered[1].all():
        return [_folds(motion), coverage]
    overlap = Overlap.of(here, there, motion.forward)
    windows = overlap.windows()
    voxel_mm = float(max(fixed.grid.spacing_mm.max(), moving.grid.spacing_mm.max()))
    mask_voxel_mm = float(max(fixed_lungs.grid.spacing_mm.max(), moving_lungs.grid.spacing_mm.max()))
    dice, distance_mm = overlap.dice(), overlap.surface_distance_mm()
    surface_limit_mm = max(voxel_mm, mask_voxel_mm, CONTOUR_UNCERTAINTY_MM)
    return [
        _folds(motion),
        _inverse_consistency(motion, here.points_mm[~uncovered[0]], voxel_mm),
        at_least(DICE, dice, LOWEST_DICE, f"The registered lungs overlap with a Dice of {dice:.3f}."),
        at_most(SURFACE, distance_mm, surface_limit_mm, f"The lungs' surfaces lie {distance_mm:.1f} mm apart."),
        _regional_match(windows, here),
        _one_patient(fixed, moving, windows),
        _sorting((fixed, moving), (here, there)),
        coverage,
    ]


def check_breath(exhale_ml: float, inhale_ml: float) -> Check:
    """Whether the lungs' volume changes enough to measure ventilation or a tumour's path."""
    growth = inhale_ml / exhale_ml - 1
    finding = f"The lungs grow by {growth:.1%} ({inhale_ml - exhale_ml:.0f} ml)."
    failure = f"A breath under {SHALLOWEST_BREATH:.0%} is too shallow to measure."
    return at_least(BREATH, growth, SHALLOWEST_BREATH, finding, failure)


def _folds(motion: Motion) -> Check:
    lowest = float(np.min([jacobian(field).voxels.min() for field in (motion.forward, motion.backward)]))
    finding = f"The smallest Jacobian of either transform is {lowest:.2f}."
    return verdict(lowest > 0, FOLDS, lowest, 0, finding, "Tissue is folded over itself.")


def _inverse_consistency(motion: Motion, points_mm: Array, voxel_mm: float) -> Check:
    miss_mm = np.linalg.norm(move_points(motion.backward, move_points(motion.forward, points_mm)) - points_mm, axis=1)
    high_mm = float(np.percentile(miss_mm, 95))
    finding = f"There and back, lung points return within {miss_mm.mean():.2f} mm on average, 95% in {high_mm:.2f} mm."
    return at_most(INVERSE, high_mm, max(voxel_mm, ROUND_TRIP_MM), finding)


def _regional_match(windows: Windows, lungs: Lungs) -> Check:
    if np.count_nonzero(windows.judged) < _FEWEST_WINDOWS:
        return Check(MATCH, "not assessed", "The lungs show too few vessels to compare.")
    share, centre_mm = windows.worst_region()
    if share == 0:
        return at_most(MATCH, share, MOST_MISMATCH, "The vessels match in every region.")
    finding = f"The vessels fail to match in {share:.0%} of the worst region, {_place(centre_mm, lungs)} of the lungs."
    return at_most(MATCH, share, MOST_MISMATCH, finding, "The registration is wrong there, or the anatomy has changed.")


def _one_patient(fixed: Scan, moving: Scan, windows: Windows) -> Check:
    if conflict := _identity_conflict(fixed.dicom, moving.dicom):
        return Check(PATIENT, "fail", f"The scans' DICOM headers differ in {conflict}.")
    if np.count_nonzero(windows.judged) < _FEWEST_WINDOWS:
        return Check(PATIENT, "not assessed", "The lungs show too few vessels to compare.")
    share = windows.share_above(CLOSE_CORRELATION)
    failure = "The scans are of two patients, or the registration failed altogether."
    return at_least(PATIENT, share, LEAST_LIKENESS, f"The vessel trees agree in {share:.0%} of the lungs.", failure)


def _identity_conflict(first: dict[str, str], second: dict[str, str]) -> str | None:
    """What sets two DICOM identities apart. Name and birth date outweigh the ID, which differs between hospitals."""
    same = {}
    for keyword in ("PatientID", "PatientName", "PatientBirthDate"):
        a, b = ("".join(filter(str.isalnum, header.get(keyword, ""))).casefold() for header in (first, second))
        if a and b:
            same[keyword] = a == b
    if same.get("PatientID") or (same.get("PatientName") and same.get("PatientBirthDate")):
        return None
    return " and ".join(keyword for keyword, equal in same.items() if not equal) or None


def _sorting(scans: tuple[Scan, Scan], lungs: tuple[Lungs, Lungs]) -> Check:
    checks = []
    for scan, part in zip(scans, lungs, strict=True):
        if seam := worst_seam(part.hu, part.inside):
            limit_mm = max(SMALLEST_SEAM_MM, 1.25 * seam.spacing_mm)
            place = f"in {scan.name} at S = {seam.level_mm:.0f} mm"
            finding = f"The largest jump between slices is {seam.jump_mm:.1f} mm, {place}."
            failure = "A slab comes from another depth of breath, and the motion near it is false."
            checks.append(at_most(SORTING, seam.jump_mm, limit_mm, finding, failure))
    unknown = Check(SORTING, "not assessed", "The slices are too few or too thick to show a seam.")
    return worst_of([unknown, *checks])


def _coverage(
    scans: tuple[Scan, Scan], lungs: tuple[Lungs, Lungs], motion: Motion, uncovered: tuple[Array, Array]
) -> Check:
    findings = []
    for n, field in enumerate((motion.forward, motion.backward)):
        airless = lungs[n].airless(field, scans[1 - n]) & ~uncovered[n]
        for points, least, words in ((uncovered[n], 0.005, "is not covered by"), (airless, 0.01, "holds no air in")):
            if points.any() and (share := points.mean()) >= least:
                place = _place(lungs[n].points_mm[points].mean(axis=0), lungs[n])
                findings.append(f"{share:.0%} of the lungs in {scans[n].name}, {place}, {words} {scans[1 - n].name}.")
    findings.append("The motion there is a guess." if findings else "Each scan covers the other's lungs.")
    for label, side in ((RIGHT, "right"), (LEFT, "left")):
        if alone := [scan.name for scan, part in zip(scans, lungs, strict=True) if part.labels == {label}]:
            findings.append(f"Only the {side} lung is outlined in {' and '.join(alone)}.")
    covered = max(1 - points.mean() if points.size else 0 for points in uncovered)
    return at_least(COVERAGE, covered, LEAST_COVERAGE, " ".join(findings), "The scans have too little lung in common.")


def _place(point_mm: Array, lungs: Lungs) -> str:
    """Words for where a point lies, such as "at the lower left back"."""
    low, high = np.percentile(lungs.points_mm, (2, 98), axis=0)
    left, back, up = np.digitize((point_mm - low) / np.maximum(high - low, 1), (0.38, 0.62))
    words = ("lower", "", "upper")[up], ("right", "", "left")[left], ("front", "", "back")[back]
    if words[0] and not any(words[1:]):
        return "at the apex" if up else "at the base"
    return "at the " + (" ".join(filter(None, words)) or "middle")
