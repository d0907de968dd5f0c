"""Pairs of scans with landmarks, and the errors that are measured on them.

A registration is given as `move`, a function that takes rows of fixed points to their moving places, in LPS mm:
for this project, `mover(result.motion.forward)`. The measures are made with SciPy, so that the engine does not judge
itself.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume
from Testing.Benchmarks import dirlab

Move = Callable[[np.ndarray], np.ndarray]

DIRLAB = ("dirlab01_2mm", "dirlab04_2mm", "dirlab05_2mm", "dirlab10_2mm")
"""The pairs in LUNGREG_DATA over which the headline figures are averaged."""

_HU_RANGE = (-1024, 3000)
_LUNG_HU = -400
_WALL_MM = 20
_WALL_POINTS = 20_000
_BORDER_VOXELS = 6


@dataclass(frozen=True, eq=False)
class Pair:
    """Two scans (int16 HU; inhale is the fixed one) and the same landmarks in both, row by row."""

    name: str
    fixed: Volume
    moving: Volume
    fixed_points_mm: np.ndarray
    moving_points_mm: np.ndarray
    landmark_voxel_mm: np.ndarray | None = None
    """The voxel of the grid on which the landmarks were placed, if it is known."""
    masks: tuple[Volume, Volume] | None = None
    """The fixed and the moving lung mask, if they came with the scans."""
    files: tuple[Path, Path] | None = None
    """The fixed and the moving scan's file, if they have a header."""

    def errors_mm(self, move: Move) -> np.ndarray:
        """Each landmark's distance from where it belongs."""
        return np.linalg.norm(move(self.fixed_points_mm) - self.moving_points_mm, axis=1)

    def snapped_errors_mm(self, move: Move) -> np.ndarray:
        """The same after rounding to the landmarks' own voxel grid, as the record tables do. NaN without that grid."""
        voxel_mm = np.nan if self.landmark_voxel_mm is None else self.landmark_voxel_mm
        voxels_off = np.rint((move(self.fixed_points_mm) - self.moving_points_mm) / voxel_mm)
        return np.linalg.norm(voxels_off * voxel_mm, axis=1)

    def wall_residual_hu(self, move: Move) -> float:
        """The mean absolute difference that is left in the chest wall, mediastinum and diaphragm."""
        points_mm = self.wall_points_mm
        return float(np.abs(_at(self.fixed, points_mm) - _at(self.moving, move(points_mm))).mean())

    def scores(self, move: Move) -> dict[str, float]:
        errors_mm = self.errors_mm(move)
        return {
            "mean_mm": float(errors_mm.mean()),
            "snapped_mm": float(self.snapped_errors_mm(move).mean()),
            "p95_mm": float(np.percentile(errors_mm, 95)),
            "wall_hu": self.wall_residual_hu(move),
        }

    def jacobian_scores(self, move: Move) -> dict[str, float]:
        """Folds, and the spread of the volume change, from the faces of each lung voxel of the fixed scan."""
        grid = self.fixed_lungs.grid
        points_mm, steps_mm = grid.points_mm(self.fixed_lungs.voxels), grid.index_to_mm[:3, :3].T
        sides_mm = np.stack([move(points_mm + step / 2) - move(points_mm - step / 2) for step in steps_mm], axis=1)
        jacobian = np.linalg.det(sides_mm) / np.linalg.det(steps_mm)
        return {"folds": int((jacobian <= 0).sum()), "log_jacobian_sd": float(np.log(jacobian[jacobian > 0]).std())}

    @cached_property
    def fixed_lungs(self) -> Volume:
        return self.masks[0] if self.masks else threshold_lungs(self.fixed)

    @cached_property
    def moving_lungs(self) -> Volume:
        return self.masks[1] if self.masks else threshold_lungs(self.moving)

    @cached_property
    def wall_points_mm(self) -> np.ndarray:
        """A fixed random choice of voxel centres within 20 mm outside the lungs, clear of the scan's border."""
        grid = self.fixed.grid
        depth_mm = ndimage.distance_transform_edt(self.fixed_lungs.voxels == 0, grid.spacing_mm[::-1])
        wall = np.zeros(grid.shape, bool)
        clear = (slice(_BORDER_VOXELS, -_BORDER_VOXELS),) * 3
        wall[clear] = (depth_mm[clear] > 0) & (depth_mm[clear] < _WALL_MM)
        points_mm = grid.points_mm(wall)
        return np.random.default_rng(0).choice(points_mm, min(_WALL_POINTS, len(points_mm)), replace=False)


def mover(field: Field) -> Move:
    components = np.ascontiguousarray(np.moveaxis(field.vectors_mm, -1, 0))
    return lambda points_mm: points_mm + np.stack([_at(Volume(c, field.grid), points_mm) for c in components], axis=1)


def data_folder() -> Path:
    if not os.environ.get("LUNGREG_DATA"):
        raise InputError("Set LUNGREG_DATA to the folder that holds the landmark pairs.")
    return Path(os.environ["LUNGREG_DATA"])


def load_pair(source: str | Path) -> Pair:
    """Read a pair from a folder, or from the folder of that name in LUNGREG_DATA.

    The folder holds an original DIR-Lab case, or `inhale.nrrd` and `exhale.nrrd` (or `fixed` and `moving`), each with
    `NAME_landmarks.csv` (l, p, s in mm below a header) and, if there is one, `NAME_mask.nrrd`.
    """
    folder = Path(source) if Path(source).is_dir() else data_folder() / source
    for names in (("inhale", "exhale"), ("fixed", "moving")):
        if (folder / f"{names[0]}.nrrd").exists():
            return _read_images(folder.resolve(), names)
    if case := dirlab.find_case(folder):
        return Pair(case.name, *map(_clipped, case.read_scans()), *case.read_landmarks_mm(), case.grid.spacing_mm)
    raise InputError(f"{folder} holds no inhale.nrrd, no fixed.nrrd and no DIR-Lab case.")


def threshold_lungs(scan: Volume) -> Volume:
    """The large air spaces that tissue encloses in each slice, closed over their vessels and grown by a voxel."""
    air = scan.voxels <= _LUNG_HU
    in_slice = ndimage.generate_binary_structure(3, 1) & (np.arange(3) == 1)[:, None, None]
    pieces, _ = ndimage.label(air & ndimage.binary_fill_holes(~air, in_slice))
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    lungs = ndimage.binary_closing((sizes > 0.15 * sizes.max())[pieces], iterations=2)
    return Volume(ndimage.binary_dilation(lungs).astype(np.uint8), scan.grid)


def _read_images(folder: Path, names: tuple[str, str]) -> Pair:
    files = tuple(folder / f"{name}.nrrd" for name in names)
    masks = [folder / f"{name}_mask.nrrd" for name in names]
    case = re.match(r"dirlab(\d\d)", folder.name)
    return Pair(
        folder.name,
        *(_clipped(read_volume(path)) for path in files),
        *(np.loadtxt(folder / f"{name}_landmarks.csv", delimiter=",", skiprows=1, ndmin=2) for name in names),
        landmark_voxel_mm=dirlab.voxel_mm(int(case[1])) if case else None,
        masks=tuple(map(read_volume, masks)) if all(path.exists() for path in masks) else None,
        files=files,
    )


def _clipped(scan: Volume) -> Volume:
    return Volume(scan.voxels.clip(*_HU_RANGE).astype(np.int16), scan.grid)


def _at(volume: Volume, points_mm: np.ndarray) -> np.ndarray:
    index = volume.grid.to_index(points_mm)[:, ::-1].T
    return ndimage.map_coordinates(volume.voxels, index, np.float32, order=1, mode="nearest")
