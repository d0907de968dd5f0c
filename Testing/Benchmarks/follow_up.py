"""`compare` and `accumulate` on phantoms whose truth is known.

python -m Testing.Benchmarks.follow_up [SEED ...]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from scipy.stats import spearmanr

import lungreg
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample, sample
from lungreg.geometry.volume import Volume
from lungreg.phantom import breathing_thorax
from lungreg.phantom.thorax import Thorax
from Testing.Engine.input_dicom import save, spect

VOXEL_MM = (2.0, 2.0, 2.5)
ELSEWHERE = np.eye(4)
ELSEWHERE[:3] = np.column_stack([Rotation.from_euler("zx", (4, -3), degrees=True).as_matrix(), (25, -140, 610)])


def beam(points_mm: Array, centre_mm: Array, width_mm: float) -> Array:
    """60 Gy in a ball, falling to half at `width_mm`, over a low bath."""
    radii_mm = np.linalg.norm(points_mm - centre_mm, axis=-1)
    return 54 / (1 + np.exp((radii_mm - width_mm) / 4)) + 6 * np.exp(-radii_mm / 120)


def against_spect(thorax: Thorax, folder: Path) -> None:
    """The SPECT is the blurred truth with noise. Its CT is taken a quarter of a breath in, and lies elsewhere."""
    result, grid = lungreg.ventilation(thorax.exhale, thorax.inhale), thorax.grid
    blurred = gaussian_filter(thorax.ventilation.voxels.clip(0), 15 / 2.355 / grid.spacing_mm[::-1])
    camera = grid.respaced(4.4)
    counts = Volume(np.random.default_rng(0).poisson(resample(Volume(300 * blurred + 1, grid), camera).voxels), camera)
    at_exhale_mm = thorax.move(camera.points_mm().reshape(-1, 3), 0.15, 0)
    moved = np.rint(sample(counts, at_exhale_mm, order="nearest")).reshape(camera.shape)
    save([spect(Volume(moved, camera.transformed(ELSEWHERE)))], folder)
    found = lungreg.compare(result, folder, second_ct=Volume(thorax.scan(0.15).voxels, grid.transformed(ELSEWHERE)))
    lungs = result.exhale_lungs.voxels != 0

    def smoothed(values: Array, sigma_mm: float) -> Array:
        sigma = sigma_mm / grid.spacing_mm[::-1]
        return gaussian_filter(values * lungs, sigma)[lungs] / gaussian_filter(lungs * 1.0, sigma)[lungs]

    aligned = map(smoothed, (result.ventilation.voxels, resample(counts, grid).voxels), found.added_smoothing_mm)
    print(f"  Spearman with SPECT {found.measured.spearman:.3f}, SciPy {spearmanr(*aligned).statistic:.3f}; {found}")


def planted_loss(thorax: Thorax) -> None:
    """Before, the phantom has no defect. After, it has one inside the 20 Gy isodose, and breathes 30% deeper."""
    whole = replace(thorax.anatomy, defect_mm=(900.0, 0.0, 0.0))
    deeper = breathing_thorax(VOXEL_MM, breath_mm=1.3 * thorax.breath_mm, seed=thorax.seed)
    before = Thorax(whole, thorax.vessels, deeper.grid, thorax.breath_mm, thorax.noise_hu, thorax.seed + 100)
    grid, centre_mm = deeper.grid.respaced(3), np.array(thorax.anatomy.defect_mm)
    first = lungreg.ventilation(before.exhale, before.inhale)
    there = deeper.grid.transformed(ELSEWHERE)
    second = lungreg.ventilation(Volume(deeper.exhale.voxels, there), Volume(deeper.inhale.voxels, there))
    found = lungreg.compare(first, second, dose=Volume(beam(grid.points_mm(), centre_mm, 45), grid))
    high = (beam(deeper.grid.points_mm(), centre_mm, 45) >= 20) & (deeper.exhale_lungs.voxels != 0)
    unharmed = Thorax(whole, thorax.vessels, deeper.grid, deeper.breath_mm, 0, 0).ventilation
    loss = 100 * (deeper.ventilation.voxels[high].sum() / unharmed.voxels[high].sum() - 1)
    print(f"  Change above 20 Gy {found.measured.change_above_20_gy_percent:.1f}%, planted {loss:.1f}%; {found}")


def accumulated(thorax: Thorax) -> None:
    """Four phases of a course of 30 fractions, and a course of 5 on a CT that lies elsewhere."""
    grid, centre_mm, phases = (
        Grid.around(thorax.grid.corners_mm(), 2.5),
        thorax.tumour_centre_mm(0.25),
        (0, 0.25, 0.5, 0.75),
    )
    first, second = beam(grid.points_mm(), centre_mm, 35), 0.5 * beam(grid.points_mm(), centre_mm - (0, 0, 40), 25)
    shared = {"dose": Volume(first, grid), "weight": 0.25, "fractions": 30, "course": "first"}
    rows = [{"ct": thorax.scan(phase), **shared} for phase in phases]
    later = Volume(thorax.scan(0.4).voxels, thorax.grid.transformed(ELSEWHERE))
    rows.append({"ct": later, "dose": Volume(second, grid.transformed(ELSEWHERE)), "fractions": 5})
    found = lungreg.accumulate(rows, on=thorax.exhale)
    lungs = found.regions["Lungs"].voxels != 0
    points_mm = thorax.grid.points_mm(lungs)
    courses = {
        30: np.mean([beam(thorax.move(points_mm, 0, phase), centre_mm, 35) for phase in phases], axis=0),
        5: 0.5 * beam(thorax.move(points_mm, 0, 0.4), centre_mm - (0, 0, 40), 25),
    }
    for name, volume, spread, truth in (
        ("Dose", found.dose, found.uncertainty, sum(courses.values())),
        ("EQD2", found.eqd2, found.eqd2_uncertainty, sum(gy * (gy / n + 3) / 5 for n, gy in courses.items())),
    ):
        ours = volume.voxels[lungs]
        mean, v20 = ours.mean() / truth.mean() - 1, np.mean(ours >= 20) / np.mean(truth >= 20) - 1
        within = np.mean(np.abs(ours - truth) <= sample(spread, points_mm))
        print(f"  {name}: mean {mean:+.2%}, V20 {v20:+.2%}, {within:.1%} of the lung within the uncertainty; {found}")


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:] or range(3)):
        print(f"Seed {seed}")
        patient = breathing_thorax(VOXEL_MM, seed=seed)
        with tempfile.TemporaryDirectory() as scratch:
            against_spect(patient, Path(scratch, "spect"))
        planted_loss(patient)
        accumulated(patient)
