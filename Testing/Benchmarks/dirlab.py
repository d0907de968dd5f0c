"""The DIR-Lab 4DCT and COPDgene cases as they are handed out: voxels without a header, and landmarks as indices.

Castillo et al., Phys. Med. Biol. 54:1849 (2009), 55:305 (2010) and 58:2861 (2013).
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume

STORED_OFFSET_HU = 1024
SLICE_MM = 2.5

# By case number: (slices, rows and columns, pixel size in mm).
FOUR_D_CT = {
    1: (94, 256, 0.97), 2: (112, 256, 1.16), 3: (104, 256, 1.15), 4: (99, 256, 1.13), 5: (106, 256, 1.10),
    6: (128, 512, 0.97), 7: (136, 512, 0.97), 8: (128, 512, 0.97), 9: (128, 512, 0.97), 10: (120, 512, 0.97),
}  # fmt: skip
COPD_GENE = {
    1: (121, 512, 0.625), 2: (102, 512, 0.645), 3: (126, 512, 0.652), 4: (126, 512, 0.590), 5: (131, 512, 0.647),
    6: (119, 512, 0.633), 7: (112, 512, 0.625), 8: (115, 512, 0.586), 9: (116, 512, 0.664), 10: (135, 512, 0.742),
}  # fmt: skip

_INHALE_FILE = re.compile(r"(case|copd)(\d+)_(?:t00|ibhct).*\.img")


@dataclass(frozen=True)
class Case:
    """The files of one case. Each tuple holds inhale, then exhale."""

    name: str
    grid: Grid
    images: tuple[Path, ...]
    landmarks: tuple[Path, ...]

    def read_scans(self) -> list[Volume]:
        return [_read_scan(path, self.grid) for path in self.images]

    def read_landmarks_mm(self) -> list[np.ndarray]:
        """The files count voxels from 1, in the order (column, row, slice)."""
        return [self.grid.to_mm(np.loadtxt(path, ndmin=2) - 1) for path in self.landmarks]


def voxel_mm(case: int) -> np.ndarray:
    """The voxel of a 4DCT case, on whose grid its landmarks were placed."""
    return _grid(*FOUR_D_CT[case]).spacing_mm


def find_case(folder: Path) -> Case | None:
    """The case that was unpacked into `folder`, such as Case1Pack or copd1; None if it holds none."""
    files = {path.name.lower(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    found = {(match[1], int(match[2])) for name in files if (match := _INHALE_FILE.fullmatch(name))}
    if not found:
        return None
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} DIR-Lab cases. Name the folder of each.")
    kind, number = found.pop()
    table, phases = (FOUR_D_CT, ("t00", "t50")) if kind == "case" else (COPD_GENE, ("ibh", "ebh"))
    if number not in table:
        raise InputError(f"{folder} holds {kind}{number}, but DIR-Lab's cases run from 1 to {len(table)}.")

    def named(pattern: str) -> Path:
        for name, path in files.items():
            if re.fullmatch(f"{kind}{number}_{pattern}", name):
                return path
        raise InputError(f"{folder} has no file that matches {kind}{number}_{pattern}.")

    return Case(
        f"{'dirlab' if kind == 'case' else 'copd'}{number:02}",
        _grid(*table[number]),
        tuple(named(rf"{phase}.*\.img") for phase in phases),
        tuple(named(rf"(dirlab)?300_{phase}_xyz(_r1)?\.txt") for phase in phases),
    )


def _grid(slices: int, rows: int, pixel_mm: float) -> Grid:
    """The first slice is the most cranial."""
    return Grid((slices, rows, rows), (pixel_mm, pixel_mm, SLICE_MM), 0.0, np.diag([1.0, 1.0, -1.0]))


def _read_scan(path: Path, grid: Grid) -> Volume:
    """The scan in HU, turned to run from feet to head, since some peers take no notice of a direction matrix."""
    stored = np.fromfile(path, "<i2")
    if stored.size != np.prod(grid.shape):
        raise InputError(f"{path} holds {stored.size} voxels, where this case has {np.prod(grid.shape)}.")
    voxels = np.maximum(stored.reshape(grid.shape), 0) - np.int16(STORED_OFFSET_HU)
    return Volume(voxels, grid).cropped(np.s_[::-1, :, :])
