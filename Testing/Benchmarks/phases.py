"""`lungreg phases` on a ten-phase phantom with hysteresis, and on the real 4DCT in LUNGREG_DATA if that is set.

python -m Testing.Benchmarks.phases [--voxel-mm I J K]
"""

import argparse
import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from lungreg.geometry.field_algebra import move_points
from lungreg.io.images import read_volume, write_volume
from lungreg.io.transforms import read_field
from lungreg.phantom import breathing_thorax
from Testing.Benchmarks.processes import LUNGREG, compile_kernels, machine, markdown_table, measure

TIMES = np.arange(10) / 10


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def phantom(folder, voxel_mm):
    thorax = breathing_thorax(voxel_mm)
    files = [folder / f"{100 * time:02.0f}%.nrrd" for time in TIMES]
    for time, file in zip(TIMES, files, strict=True):
        write_volume(thorax.scan(time), file)
    write_volume(thorax.tumour(0), folder / "tumour.nrrd")
    pair = measure([*LUNGREG, "register", files[0], files[5], "-o", "pair"], folder)
    cycle = measure([*LUNGREG, "phases", *files, "--contour", "tumour.nrrd", "-o", "cycle"], folder)

    points_mm = thorax.grid.points_mm(thorax.exhale_lungs.voxels > 0)[::37]
    fields = [read_field(folder / f"cycle/phase_{n:02}/moving_to_fixed.h5") for n in range(1, 10)]
    errors_mm = [
        np.linalg.norm(move_points(field, points_mm) - thorax.move(points_mm, 0, time), axis=1).mean()
        for field, time in zip(fields, TIMES[1:], strict=True)
    ]
    true_mm = np.array([thorax.tumour_centre_mm(time) for time in TIMES])
    path_mm = np.linalg.norm(summary_of(folder / "cycle")["contour"]["path_lps_mm"] - true_mm, axis=1).max()
    ratio = cycle.seconds / pair.seconds
    print(f"Phantom of {' x '.join(map(str, thorax.grid.size))} voxels, on {machine()}")
    rows = [
        ["Mean error in a phase", f"{min(errors_mm):.2f} to {max(errors_mm):.2f} mm"],
        ["Largest error of the tumour's centre", f"{path_mm:.2f} mm"],
        ["The tumour's way in and way out lie apart", f"{np.linalg.norm(true_mm[2] - true_mm[8]):.1f} mm"],
        ["One pair", f"{pair.seconds:.1f} s, {pair.peak_mb:.0f} MB"],
        ["Ten phases", f"{cycle.seconds:.1f} s ({ratio:.1f} pairs), {cycle.peak_mb:.0f} MB"],
    ]
    print(markdown_table(["Figure", "Value"], rows))
    return max(errors_mm) < 0.7 and path_mm < 0.5 and ratio <= 5


def real_4dct(folder, archive):
    """As it was exported, and with all files shuffled into one folder."""
    with tarfile.open(archive) as files:
        files.extractall(folder / "sorted", filter="data")
    (folder / "shuffled").mkdir()
    slices = sorted(file for file in (folder / "sorted").rglob("*") if file.is_file())
    for n, file in zip(np.random.default_rng(0).permutation(len(slices)), slices, strict=True):
        (folder / "shuffled" / f"IM{n}").write_bytes(file.read_bytes())
    rows, maps = [], []
    for name in ("sorted", "shuffled"):
        cycle = measure([*LUNGREG, "phases", name, "-o", f"{name}_phases"], folder)
        measure([*LUNGREG, "ventilation", name, "-o", f"{name}_map"], folder)
        found, mapped = summary_of(folder / f"{name}_phases"), summary_of(folder / f"{name}_map")["cycle"]
        ends = [f"{part['exhale']}, {part['inhale']}" for part in (found, mapped)]
        curve = ", ".join(
            f"{label} {ml:.0f}" for label, ml in zip(found["phases"], found["lung_volumes_ml"], strict=True)
        )
        rows.append([name, curve, *ends, f"{cycle.seconds:.1f}"])
        maps.append(read_volume(folder / f"{name}_map" / "ventilation.nrrd").voxels)
    print(markdown_table(["Files", "Lung volumes, ml", "Exhale, inhale", "For ventilation", "Seconds"], rows))
    print("The two ventilation maps are", "equal." if np.array_equal(*maps) else "NOT equal.")
    return len(found["phases"]) == 10 and rows[0][1:4] == rows[1][1:4] and np.array_equal(*maps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voxel-mm", nargs=3, type=float, default=(1.5, 1.5, 2.5))
    voxel_mm = parser.parse_args().voxel_mm
    compile_kernels()
    with tempfile.TemporaryDirectory() as folder:
        is_met = phantom(Path(folder), voxel_mm)
        if data := os.environ.get("LUNGREG_DATA"):
            is_met &= real_4dct(Path(folder), Path(data) / "4dct_dicom.tar.xz")
    return is_met


if __name__ == "__main__":
    sys.exit(not main())
