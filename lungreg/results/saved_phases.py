"""A 4DCT's result, read back. Of its scans only the reference has voxels; the others have their grids and UIDs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lungreg.analysis.trajectory import Track
from lungreg.errors import InputError
from lungreg.geometry.field import Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from lungreg.io.images import read_volume
from lungreg.io.transforms import read_field
from lungreg.kernels.threads import parallel_map
from lungreg.results.cycle import Cycle
from lungreg.results.format import SUMMARY, Summary, migrated
from lungreg.results.phases import Phases, phase_motions, structure_folder
from lungreg.results.registration import REFERENCES, Registration
from lungreg.results.scan_record import ScanRecord, blank_scan, restore_scan


def read_phases(home: Path, summary: Summary, given: Sequence[Scan]) -> Phases:
    labels = summary["phases"]
    numbers = [n for n in range(len(labels)) if (home / f"phase_{n:02}").is_dir()]
    (fixed,) = set(range(len(labels))) - set(numbers)
    reference = _reference(home, home / f"phase_{numbers[0]:02}", given)
    pairs = [_pair(home / f"phase_{n:02}", reference, f"the phase {labels[n]}") for n in numbers]  # HDF5: one thread
    registrations = dict(zip(numbers, pairs, strict=True))
    scans = {n: registrations[n].moving if n != fixed else reference for n in range(len(labels))}
    lungs = {n: registrations[n].moving_lungs if n != fixed else pairs[0].fixed_lungs for n in range(len(labels))}
    cycle = Cycle(labels, summary["lung_volumes_ml"], scans, lungs, tuple(summary["left_out"]))
    track = summary["contour"] and _track(home, summary["contour"], len(labels))
    tracks = {summary["contour"]["name"]: track} if track else {}
    if len(structures := summary.get("structures", [])) > 1:
        tracks = {
            figures["name"]: _track(home / structure_folder(number, figures["name"]), figures, len(labels))
            for number, figures in enumerate(structures, 1)
        }
    to_middle = Motion(
        *(read_field(home / f"{name}.h5") for name in ("mid_position_to_reference", "reference_to_mid_position"))
    )
    motions, middle = phase_motions(registrations, len(labels)), _volume(home, "mid_position")
    return Phases(cycle, fixed, registrations, motions, to_middle, middle, track, tracks, summary["seconds"])


def read_references(folder: Path) -> Summary:
    """The DICOM references of each scan of a pair's result, by its role."""
    return json.loads((folder / REFERENCES).read_text("utf-8")) if (folder / REFERENCES).exists() else {}


def _reference(home: Path, pair: Path, given: Sequence[Scan]) -> Scan:
    stored = json.loads((pair / SUMMARY).read_text("utf-8"))
    record = ScanRecord(**migrated(stored)["inputs"]["fixed"])
    for scan in given:
        if not record.describes(scan.voxels):
            raise InputError(f"{describe(scan.name, scan.path)} is not the reference phase of this result.")
    references, old_path = read_references(pair).get("fixed", {}), stored["inputs"]["fixed"].get("path")
    scan, is_found = restore_scan(home / "reference.nrrd", "the reference phase", record, references, given, old_path)
    if not is_found:
        raise FileNotFoundError("reference.nrrd")
    return scan


def _pair(folder: Path, reference: Scan, name: str) -> Registration:
    summary = migrated(json.loads((folder / SUMMARY).read_text("utf-8")))
    moving = blank_scan(
        name, ScanRecord(**summary["inputs"]["moving"]), read_references(folder).get("moving", {}), None
    )
    motion = Motion(read_field(folder / "moving_to_fixed.h5"), read_field(folder / "fixed_to_moving.h5"))
    return Registration.restored(
        summary, lambda stem: _volume(folder, stem), fixed=reference, moving=moving, motion=motion, has_scans=False
    )


def _track(folder: Path, figures: Summary, count: int) -> Track:
    contours = parallel_map(lambda n: _volume(folder, f"contours/phase_{n:02}"), range(count))
    path_mm = np.array(figures["path_lps_mm"])
    return Track(contours, _volume(folder, "itv"), path_mm, _volume(folder, "mid_position_contour"))


def _volume(folder: Path, stem: str) -> Volume:
    return read_volume(folder / f"{stem}.nrrd", "the result's file")
