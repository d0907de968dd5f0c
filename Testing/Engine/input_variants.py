"""A clean pair turned into each kind of input that users bring, and the command line run on it.

Where a kind has several forms, the two scans take different ones, so that one run covers both.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lungreg import Grid, Volume
from lungreg.cli import run
from lungreg.io.images import from_sitk, read_volume, to_sitk, write_volume
from Testing.Engine.input_dicom import ct_slices, save, save_export

JOBS = {
    "tree": ("register", "--method", "tree"),
    "supervoxel": ("register", "--method", "supervoxel"),
    "ventilation": ("ventilation",),
}


@dataclass(frozen=True)
class Side:
    """One scan of a pair. `to_world` is how a variant has moved the patient."""

    scan: Volume
    lungs: Volume
    landmarks_mm: np.ndarray
    to_world: np.ndarray | None = None
    file: Path | None = None

    def with_voxels(self, voxels):
        return replace(self, scan=Volume(voxels, self.scan.grid))

    def saved(self, path):
        write_volume(self.scan, path)
        return replace(self, file=path)

    def moved(self, matrix):
        return replace(self, scan=Volume(self.scan.voxels, self.scan.grid.transformed(matrix)), to_world=matrix)

    def in_world(self, points_mm, inverse=False):
        matrix = np.eye(4) if self.to_world is None else self.to_world
        matrix = np.linalg.inv(matrix) if inverse else matrix
        return points_mm @ matrix[:3, :3].T + matrix[:3, 3]


@dataclass(frozen=True)
class Run:
    """What a command wrote, read by SimpleITK and taken back to where the clean pair lies."""

    folder: Path
    status: int
    inhale: Side
    exhale: Side

    @classmethod
    def of(cls, job, inhale, exhale, folder, *options):
        inhale = inhale if inhale.file else inhale.saved(folder / "inhale.nrrd")
        exhale = exhale if exhale.file else exhale.saved(folder / "exhale.nrrd")
        status = run([*JOBS[job], inhale.file, exhale.file, "-o", folder / job, *options])
        return cls(folder / job, status, inhale, exhale)

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text("utf-8"))

    def transform(self, inverse=False):
        names = ("fixed_to_moving", "inhale_to_exhale") if inverse else ("moving_to_fixed", "exhale_to_inhale")
        (file,) = [file for file in self.folder.glob("*.h5") if file.stem in names]
        return sitk.ReadTransform(file).Downcast()

    def landed_mm(self):
        """Where the inhale landmarks land in the exhale scan."""
        transform = self.transform()
        landed = [transform.TransformPoint(point) for point in self.inhale.in_world(self.inhale.landmarks_mm)]
        return self.exhale.in_world(np.array(landed), inverse=True)

    def errors_mm(self):
        return np.linalg.norm(self.landed_mm() - self.exhale.landmarks_mm, axis=1)

    def distance_mm(self, other):
        return np.linalg.norm(self.landed_mm() - other.landed_mm(), axis=1).mean()

    def ventilation(self):
        """The map at the exhale landmarks."""
        return values_at(read_volume(self.folder / "ventilation.nrrd"), self.exhale.in_world(self.exhale.landmarks_mm))


def values_at(volume, points_mm):
    return ndimage.map_coordinates(volume.voxels, volume.grid.to_index(points_mm).T[::-1], float, order=1)


def restored(volume, axes, flips):
    """The same voxels in the same places, stored in another order."""
    return from_sitk(sitk.PermuteAxes(to_sitk(volume), axes)).cropped(tuple(np.s_[::step] for step in flips))


def rigid(degrees=(0, 0, 0), shift_mm=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift_mm
    return matrix


def resampled(volume, grid):
    index = np.moveaxis(volume.grid.to_index(grid.points_mm()), -1, 0)[::-1]
    return Volume(ndimage.map_coordinates(volume.voxels, index, order=1, mode="nearest"), grid)


def padded(side, value, dtype):
    """With a rim of padding, as outside a scanner's circle, and a clip of metal in the chest wall."""
    grid = side.scan.grid
    voxels = np.pad(side.scan.voxels.astype(dtype), [(0, 0), (6, 6), (6, 6)], constant_values=value)
    wall = np.argwhere(voxels[len(voxels) // 2] > 0)[0]
    voxels[len(voxels) // 2, wall[0], wall[1]] = 12_000
    return replace(
        side, scan=Volume(voxels, Grid(voxels.shape, grid.spacing_mm, grid.to_mm((-6, -6, 0)), grid.direction))
    )


def storage_order(inhale, exhale, folder):
    prone_feet_first = restored(inhale.scan, (0, 1, 2), (-1, -1, 1))
    left_handed_sagittal = restored(exhale.scan, (2, 1, 0), (1, 1, 1))
    return replace(inhale, scan=prone_feet_first), replace(exhale, scan=left_handed_sagittal)


def oblique(inhale, exhale, folder):
    return (side.moved(rigid((12, -9, 15))) for side in (inhale, exhale))


def far_apart(inhale, exhale, folder):
    return inhale, exhale.moved(rigid(shift_mm=(100, -200, 200)))


def padding(inhale, exhale, folder):
    return padded(inhale, -32768, "i2"), padded(exhale, np.nan, "f4").saved(folder / "exhale.nii.gz")


def offsets(inhale, exhale, folder):
    return inhale.with_voxels(inhale.scan.voxels + 1000), exhale.with_voxels((exhale.scan.voxels + 1024).astype("u2"))


def types_and_formats(inhale, exhale, folder):
    """Big-endian float64 in MetaImage, and int32 in NIfTI with a fourth axis, under names that are not ASCII."""
    big = inhale.with_voxels(inhale.scan.voxels.astype("f8").byteswap()).saved(folder / "吸気 é.mha")
    big.file.write_bytes(big.file.read_bytes().replace(b"MSB = False", b"MSB = True", 1))
    four_axes = sitk.JoinSeries([to_sitk(exhale.with_voxels(exhale.scan.voxels.astype("i4")).scan)])
    sitk.WriteImage(four_axes, folder / "呼気 ü.nii")
    return replace(inhale, file=big.file), replace(exhale, file=folder / "呼気 ü.nii")


def dicom(inhale, exhale, folder):
    """A compressed export with other objects; and one of two series in a folder, chosen by a file."""
    files = save(ct_slices(exhale.scan) + ct_slices(inhale.scan)[:9], folder / "two")
    return replace(inhale, file=save_export(inhale.scan, folder / "disc", "JPEG")), replace(exhale, file=files[0])


SAME = (storage_order, oblique, far_apart, padding, offsets, types_and_formats, dicom)
"""The variants that hold the very voxels of the clean pair."""


def thick_slices(inhale, exhale, folder):
    grid = exhale.scan.grid
    turned = rigid((0, 0, 30))[:3, :3] @ grid.direction
    other = Grid.around(grid.corners_mm(), grid.spacing_mm * (0.9, 0.8, 2), turned)
    thick = ndimage.convolve1d(exhale.scan.voxels, [0.25, 0.5, 0.25], axis=0)  # the mean over two slices
    scan = resampled(Volume(thick, grid), other)
    scan.voxels[~grid.contains(other.points_mm())] = -1000
    return inhale, replace(exhale, scan=scan)


def gantry_tilt(inhale, exhale, folder):
    def tilted(side, name):
        grid = side.scan.grid
        axes = np.column_stack([rigid((15, 0, 0))[:3, :2], (0, 0, 1)])
        scan = resampled(side.scan, Grid.around(grid.corners_mm(), 0.8 * grid.spacing_mm, axes))
        return replace(side, scan=scan, file=save(ct_slices(scan), folder / name)[0].parent)

    return tilted(inhale, "inhale"), tilted(exhale, "exhale")


def contrast_agent(inhale, exhale, folder):
    """Blood gains 300 HU: all of a vessel, and half of the tissue in the lungs and between them."""
    hu, lungs = inhale.scan.voxels, inhale.lungs.voxels > 0
    reach = int(60 / inhale.scan.grid.spacing_mm[0])
    between = ndimage.maximum_filter1d(lungs, 2 * reach + 1, axis=2)
    between = ndimage.minimum_filter1d(between, 2 * reach + 1, axis=2) & ~lungs
    blood = np.clip((hu + 1000) / 1045, 0, 1) * np.where(between | (lungs & (hu > -500)), 1, 0.5 * lungs)
    return inhale.with_voxels((hu + 300 * blood).astype("i2")), exhale


RESAMPLED = (thick_slices, gantry_tilt, contrast_agent)
"""The variants with other voxels, in which all of the lungs can be seen."""


def cut_off(inhale, exhale, folder):
    """The exhale scan lacks the lowest third of the lungs."""
    slices = exhale.lungs.bounding_box()[0]
    third = (slices.stop - slices.start) // 3
    is_feet_first = exhale.scan.grid.direction[2, 2] > 0
    kept = np.s_[slices.start + third :] if is_feet_first else np.s_[: slices.stop - third]
    return inhale, replace(exhale, scan=exhale.scan.cropped((kept, np.s_[:], np.s_[:])))


def one_lung(inhale, exhale, folder):
    def without_left(side):
        left = ndimage.binary_dilation(side.lungs.voxels == 2, iterations=2) & (side.lungs.voxels != 1)
        return side.with_voxels(np.where(left, np.maximum(side.scan.voxels, 20), side.scan.voxels))

    return without_left(inhale), without_left(exhale)


def collapse(inhale, exhale, folder):
    """In the exhale scan, a third of the right lung holds no air."""
    right = exhale.lungs.voxels == 1
    points = exhale.scan.grid.points_mm(right)
    height = points[:, 2] + points[:, 1]
    voxels = exhale.scan.voxels.copy()
    voxels[right] = np.where(height > np.quantile(height, 2 / 3), 30, voxels[right])
    return inhale, exhale.with_voxels(voxels)


PARTIAL = (cut_off, one_lung, collapse)
"""The variants in which part of the lungs is missing."""


def still_seen(clean, variant):
    """Which landmarks lie at least 10 mm from what the variant has taken from the exhale scan."""
    grid, scan = clean.scan.grid, variant.scan
    lost = ~scan.grid.contains(grid.points_mm()) | (np.abs(resampled(scan, grid).voxels - clean.scan.voxels) > 300)
    distance_mm = ndimage.distance_transform_edt(~lost, grid.spacing_mm[::-1])
    return values_at(Volume(distance_mm, grid), clean.landmarks_mm) > 10
