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
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import generate_uid

import lungreg
from lungreg.io.scans import load_scan
from Testing.Benchmarks.pairs import data_folder
from Testing.Engine import planning_dicom as others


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


def export(scratch: Path) -> None:
    from pydicomrt.reg.parser import get_deformable_registrations

    with tarfile.open(data_folder() / "4dct_dicom.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
    phases, average, result, dicom = (scratch / name for name in ("4dct_dicom", "average", "result", "dicom"))
    save_average(sorted(phases.iterdir()), average)
    command("ventilation", phases / "00", phases / "50", "-o", result, "--overwrite")
    command("export", result, "--planning-ct", average, "-o", dicom, "--overwrite")

    plan = lungreg.functional_lung(result, planning_ct=average).plan
    masks = others.plastimatch_masks(dicom / "functional_lung.dcm", average, scratch / "masks", "--xor-contours")
    for name, segment in plan.segments.items():
        print(f"{name}: Dice {others.dice(masks[name], segment.voxels):.4f} after Plastimatch")

    pet = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(dicom / "ventilation")))
    print(f"Map: {np.abs(sitk.GetArrayFromImage(pet) - plan.map.voxels).max():.1e} at most after SimpleITK")

    (parsed,) = get_deformable_registrations(pydicom.dcmread(dicom / "registration.dcm"))
    theirs = others.registration_transform(argparse.Namespace(**parsed["DeformableRegistrationGrid"]))
    ours = sitk.ReadTransform(str(result / "inhale_to_exhale.h5"))
    points_mm = load_scan(phases / "50").grid.points_mm()[::3, ::3, ::3].reshape(-1, 3)
    miss_mm = [np.linalg.norm(np.subtract(theirs.TransformPoint(at), ours.TransformPoint(at))) for at in points_mm]
    print(f"Motion: {max(miss_mm):.1e} mm at most after pydicomrt and SimpleITK")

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
