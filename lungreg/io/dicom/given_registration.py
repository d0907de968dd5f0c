"""DICOM registration objects as fields over the registered scan, which point into the source scan.

The standard gives the two kinds opposite directions. A Deformable Spatial Registration takes a point of the registered
frame to the source (PS3.3 C.20.3.1.1). The matrix of a Spatial Registration takes a source point to the registered
frame (C.20.2.1.1).
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import permutations

import numpy as np
from pydicom.dataset import Dataset

from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.references import References
from lungreg.geometry.scan import Scan
from lungreg.io.dicom.objects import image_keys, items_in, opened
from lungreg.io.images.limits import check_grid


def read_registration(path: str | os.PathLike[str], scans: Sequence[Scan]) -> tuple[Field, int | None]:
    """The field between two scans, and which of them it lies over, if the object shows that."""
    with opened(path, "the transform", "REG") as (dataset, what):
        is_rigid = "DeformableRegistrationSequence" not in dataset
        entries = list(dataset.RegistrationSequence if is_rigid else dataset.DeformableRegistrationSequence)
        sources = [entry for entry in entries if _moves(entry)] or entries[-1:]
        own = [entry for entry in entries if not any(entry is source for source in sources)]
        unmoved = Dataset()
        unmoved.FrameOfReferenceUID = dataset.get("FrameOfReferenceUID", "")
        pairs = [(one, source) for source in sources for one in _in_frame(own, unmoved)]
        if is_rigid:  # two sources are registered to each other through the object's frame
            pairs += permutations(sources, 2)
        fits = [
            (pair, side)
            for pair in pairs
            for side in (0, 1)
            if _fit(pair[0], scans[side]) and _fit(pair[1], scans[1 - side])
        ]
        if not fits:
            raise InputError(f"{what} registers other scans: it refers to other images or frames of reference.")
        (registered, source), side = fits[0]
        if len(sources) > 1 and any(other is not source and other is not registered for (_, other), _ in fits):
            raise InputError(f"{what} holds {len(sources)} registrations, and the scans do not show which is meant.")
        if is_rigid:
            grid, matrix = _around(scans), np.linalg.solve(_rigid(source), _rigid(registered))
            field = Field(_mapped(matrix, grid.points_mm()) - grid.points_mm(), grid)
        else:
            field = _deformation(source, scans, what)
        if not np.isfinite(field.vectors_mm).all():
            raise InputError(f"{what} holds displacements that are not numbers.")
        return field, side if all(other == side for pair, other in fits if pair[1] is source) else None


def _in_frame(entries: list[Dataset], unmoved: Dataset) -> list[Dataset]:
    """The items that name the registered scan's images, or else one that names only its frame."""
    return [entry for entry in entries if _frame(entry) in ("", _frame(unmoved))] or [unmoved]


def _frame(entry: Dataset) -> str:
    return str(entry.get("SourceFrameOfReferenceUID") or entry.get("FrameOfReferenceUID") or "")


def _fit(entry: Dataset, scan: Scan) -> bool:
    """A rigid registration holds for its whole frame of reference, and a deformation only for the images it names."""
    frame, own = _frame(entry), scan.dicom.get("FrameOfReferenceUID")
    if frame and own and (frame != own or "MatrixRegistrationSequence" in entry):
        return frame == own
    return References(images=image_keys(items_in(entry, "ReferencedImageSequence"))).refer_to(scan) is not False


def _moves(entry: Dataset) -> bool:
    matrices = _rigid(entry), *_around_deformation(entry)
    return bool(entry.get("DeformableRegistrationGridSequence")) or not np.allclose(matrices, np.eye(4), atol=1e-6)


def _product(items: list[Dataset]) -> Array:
    """The first item's matrix is applied first."""
    matrix = np.eye(4)
    for one in items:
        matrix = np.array(one.FrameOfReferenceTransformationMatrix, float).reshape(4, 4) @ matrix
    return matrix


def _rigid(entry: Dataset) -> Array:
    return _product(items_in(entry, "MatrixRegistrationSequence", "MatrixSequence"))


def _around_deformation(entry: Dataset) -> list[Array]:
    return [_product(items_in(entry, f"{when}DeformationMatrixRegistrationSequence")) for when in ("Pre", "Post")]


def _mapped(matrix: Array, points_mm: Array) -> Array:
    return points_mm @ matrix[:3, :3].T + matrix[:3, 3]


def _deformation(entry: Dataset, scans: Sequence[Scan], what: str) -> Field:
    """The source point of a grid point `x` is `Post (Pre x + offset)`."""
    if found := items_in(entry, "DeformableRegistrationGridSequence"):
        row, column = np.array(found[0].ImageOrientationPatient, float).reshape(2, 3)
        axes = np.column_stack([row, column, np.cross(row, column)])
        origin_mm = np.array(found[0].ImagePositionPatient, float)
        check_grid(grid := Grid(found[0].GridDimensions[::-1], found[0].GridResolution, origin_mm, axes), what)
        if not any(
            grid.contains(scan.grid.respaced(scan.grid.size * scan.grid.spacing_mm / 16).points_mm()).any()
            for scan in scans
        ):
            raise InputError(f"{what} does not lie over the scans. Is it from another pair?")
        offsets_mm = _defined(np.frombuffer(found[0].VectorGridData, "<f4").reshape(*grid.shape, 3))
    else:
        grid = _around(scans)
        offsets_mm = np.zeros((*grid.shape, 3), np.float32)
    pre, post = _around_deformation(entry)
    vectors_mm = np.empty(offsets_mm.shape, np.float32)
    for k, plane in enumerate(offsets_mm):
        points_mm = grid.cropped(np.s_[k : k + 1, :, :]).points_mm()[0]
        vectors_mm[k] = _mapped(post, _mapped(pre, points_mm) + plane) - points_mm
    return Field(vectors_mm, grid)


def _around(scans: Sequence[Scan]) -> Grid:
    """A few points that enclose both scans, between which a matrix's field is exact."""
    corners_mm = np.concatenate([scan.grid.corners_mm(4) for scan in scans])
    return Grid.around(corners_mm, np.ptp(corners_mm, axis=0) / 4)


def _defined(offsets_mm: Array) -> Array:
    """NaN marks a point without a deformation (C.20.3.1.3). It takes the nearest one, as do points beyond the grid."""
    is_undefined = np.isnan(offsets_mm).any(axis=-1)
    if is_undefined.all() or not is_undefined.any():
        return offsets_mm
    from scipy.ndimage import distance_transform_edt

    return offsets_mm[*distance_transform_edt(is_undefined, return_distances=False, return_indices=True)]
