"""One fold-free motion over both whole scans, from the fields of the body and of the lungs."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import field_on, invert
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume
from lungreg.registration.pair import Pair, View
from lungreg.registration.unfolding import unfolded

T = dict(sigma=3.5, gain=2.5, mob=0.05, back=4.0)
_WIDEST_MM = 5.0


def assembled(pair: Pair, body: Field, lungs: Field | None, backward: Field) -> Motion:
    """`backward` is a rough inverse to start from."""
    grid = _over_scan(pair.body[0], (lungs or body).grid)
    share = _lung_share(pair.lungs[0], grid)
    forward = field_on(body, grid)
    if lungs:
        slip_mm = field_on(lungs, grid).vectors_mm - forward.vectors_mm
        forward = Field(forward.vectors_mm + share[..., None] * slip_mm, grid)
    forward = unfolded(forward, _mobility(share))
    grid = _over_scan(pair.body[1], pair.lungs[1].grid(T["back"]))
    return Motion(forward, unfolded(invert(forward, grid, backward), _mobility(_lung_share(pair.lungs[1], grid))))


def _over_scan(view: View, lattice: Grid) -> Grid:
    """The lattice, divided until it is fine enough, and continued over all of the scan's voxels."""
    spacing_mm = lattice.spacing_mm / np.ceil(lattice.spacing_mm / _WIDEST_MM - 1e-6)
    index = (view.scan.grid.corners_mm(0.5) - lattice.origin_mm) / spacing_mm
    first, last = np.floor(index.min(axis=0) - 0.01), np.ceil(index.max(axis=0) + 0.01)
    return Grid((last - first + 1)[::-1], spacing_mm, lattice.origin_mm + first * spacing_mm)


def _lung_share(view: View, grid: Grid) -> Array:
    """1 in the lungs up to the pleura, falling to 0 in the chest wall."""
    near = gaussian(view.region.voxels, T["sigma"] / view.region.grid.spacing_mm)
    return np.minimum(resample(Volume(near, view.region.grid), grid).voxels * T["gain"], 1)


def _mobility(lung_share: Array) -> Array:
    return np.where(lung_share < 1, 1, T["mob"])
