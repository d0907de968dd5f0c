"""From a real 4DCT to DICOM that other programs read back, and the time that a planning-size report takes.

    python -m Testing.Benchmarks.planning export SCRATCH
    python -m Testing.Benchmarks.planning report SCRATCH PAIR

The first needs Plastimatch, dicom3tools and pydicomrt. PAIR is a folder that `known_motion` wrote.
"""

import argparse
import subprocess
import sys
import tarfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import generate_uid

import lungreg
from lungreg.features.lung_masks import lung_masks
from lungreg.geometry.grid import Grid
from lungreg.geometry.margin import with_margin
from lungreg.io.images import read_volume
from lungreg.io.scans import load_scan
from Testing.Benchmarks.pairs import data_folder
from Testing.Engine import planning_dicom as others

FINER = 3


def command(*arguments: object) -> float:
    began = time.perf_counter()
    status = subprocess.run([sys.executable, "-m", "lungreg", *map(str, arguments)], check=False).returncode
    seconds = time.perf_counter() - began
    print(f"lungreg {arguments[0]}: status {status}, {seconds:.1f} s")
    return seconds


def save_average(phases: list[Path], folder: Path) -> None:
    """The mean of the phases as a series of its own, as scanners make it for planning."""
    folder.mkdir(exist_ok=True)
    stacks = [sorted(map(pydicom.dcmread, phase.iterdir()), key=lambda image: image.SliceLocation) for phase in phases]
    series = generate_uid()
    for k, images in enumerate(zip(*stacks, strict=True)):
        mean = np.rint(np.mean([image.pixel_array for image in images], axis=0)).astype("<u2")
        images[0].update({"SeriesInstanceUID": series, "SOPInstanceUID": generate_uid(), "PixelData": mean.tobytes()})
        images[0].SeriesDescription = "Average"
        images[0].save_as(folder / f"{k}.dcm", enforce_file_format=True)


def save_plan(average: Path, scratch: Path) -> tuple[Path, dict[str, Path]]:
    """A made-up GTV in the lower right lung, and two doses of crossing beams."""
    ct = load_scan(average)
    tags = {
        key: ct.dicom.get(key, "") for key in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID")
    }
    centre_mm = np.percentile(ct.grid.points_mm(lung_masks(ct).voxels == 1), (40, 60, 35), axis=0).diagonal()
    contours = {"GTV": others.ball_contours(ct.grid, centre_mm, 17)}
    structures = others.save_structures(scratch / "RS.dcm", contours, tags["FrameOfReferenceUID"], **tags)

    def beams(angles: list[float], points_mm: np.ndarray) -> np.ndarray:
        x, y, z = np.moveaxis(points_mm - centre_mm, -1, 0)
        across = [np.hypot(x * np.cos(angle) + y * np.sin(angle), z) for angle in np.radians(angles)]
        return 0.5 + 60 * np.mean([1 / (1 + np.exp((mm - 35) / 4)) for mm in across], axis=0)

    grid, angles = Grid.around(ct.grid.corners_mm(), 3), {"Standard": [0, 50, 90, 130], "Functional": [-20, 5, 30]}
    return structures, {
        name: others.save_dose(scratch / f"{name}.dcm", grid, partial(beams, each), **tags)
        for name, each in angles.items()
    }


def dose_on(file: Path, ct_folder: Path) -> np.ndarray:
    """The dose as SimpleITK reads it, on the CT's voxels cut into smaller ones."""
    ct = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(ct_folder)))
    dose = sitk.ReadImage(file)
    scaling = float(pydicom.dcmread(file).DoseGridScaling) if "integer" in dose.GetPixelIDTypeAsString() else 1
    finer = sitk.Expand(ct, [FINER] * 3, sitk.sitkNearestNeighbor)
    finer = sitk.Resample(sitk.Cast(dose, sitk.sitkFloat32), finer, useNearestNeighborExtrapolator=True)
    return scaling * sitk.GetArrayFromImage(finer)


def export(scratch: Path) -> None:
    from pydicomrt.reg.parser import get_deformable_registrations

    with tarfile.open(data_folder() / "4dct_dicom.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
    phases, average, result, dicom = (scratch / name for name in ("4dct_dicom", "average", "result", "dicom"))
    save_average(sorted(phases.iterdir()), average)
    structures, doses = save_plan(average, scratch)
    command("ventilation", phases, "-o", result, "--overwrite")
    plans = [word for name, dose in doses.items() for word in ("--plan", f"{name}={dose}")]
    command("report", result, "--planning-ct", average, "--structures", structures, *plans)
    command("export", result, "-o", dicom, "--overwrite")

    plan = lungreg.functional_lung(result).plan
    dose_gy = dose_on(doses["Standard"], average)
    masks = others.plastimatch_masks(dicom / "functional_lung.dcm", average, scratch / "masks", "--xor-contours")
    for name, segment in plan.segments.items():
        print(f"{name}: Dice {others.dice(masks[name], segment.voxels):.4f} after Plastimatch")
        row, inside = (
            plan.dose_figures[f"Structure-based: {name}"],
            dose_gy[np.kron(masks[name], np.ones((FINER,) * 3, bool))],
        )
        print(f"  MLD {inside.mean():.3f} Gy and V20 {np.mean(inside >= 20):.2%}; ", end="")
        print(f"the report has {row['mean_dose_gy']:.3f} Gy and {row['v20_percent']:.2f}%")

    pet = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(dicom / "ventilation")))
    print(f"Map: {np.abs(sitk.GetArrayFromImage(pet) - plan.map.voxels).max():.1e} at most after SimpleITK")

    (parsed,) = get_deformable_registrations(pydicom.dcmread(dicom / "registration.dcm"))
    theirs = others.registration_transform(argparse.Namespace(**parsed["DeformableRegistrationGrid"]))
    ours = sitk.ReadTransform(str(result / "inhale_to_exhale.h5"))
    points_mm = lungreg.load(result).exhale.grid.points_mm()[::3, ::3, ::3].reshape(-1, 3)
    miss_mm = [np.linalg.norm(np.subtract(theirs.TransformPoint(at), ours.TransformPoint(at))) for at in points_mm]
    print(f"Motion: {max(miss_mm):.1e} mm at most after pydicomrt and SimpleITK")

    cycle = scratch / "cycle"
    command(
        "phases",
        phases,
        "--contour",
        structures,
        "--structure",
        "GTV",
        "--reference",
        "exhale",
        "-o",
        cycle,
        "--overwrite",
    )
    command("report", cycle, "--planning-ct", average, "--margin", 5)
    command("export", cycle, "-o", dicom / "cycle", "--overwrite")
    masks, itv = (
        others.plastimatch_masks(dicom / "cycle" / "itv.dcm", average, scratch / "itv"),
        read_volume(cycle / "itv.nrrd"),
    )
    for name, ours in (("ITV", itv), ("ITV_5mm", with_margin(itv, 5))):
        print(f"{name}: Dice {others.dice(masks[name], ours.voxels):.4f} after Plastimatch")

    files = sorted(dicom.rglob("*.dcm"))
    print(f"dciodvfy on {len(files)} files:", set().union(*map(others.dicom_errors, files)) or "no error")


def report(scratch: Path, pair: Path) -> None:
    result = scratch / "large"
    command("ventilation", pair / "inhale.nrrd", pair / "exhale.nrrd", "-o", result, "--overwrite")
    points = "--points", pair / "inhale_landmarks.csv", pair / "exhale_landmarks.csv"
    print(f"Median of three: {np.median([command('report', result, *points, '-q') for _ in range(3)]):.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", choices=("export", "report"))
    parser.add_argument("folders", nargs="+", type=Path)
    given = parser.parse_args()
    {"export": export, "report": report}[given.run](*given.folders)
