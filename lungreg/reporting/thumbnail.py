"""A result in one small picture, by which a cohort is reviewed."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from lungreg.analysis.regions.lobes import LungPoints
from lungreg.analysis.regions.response_map import CLASSES
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.reporting.overlay import grey, plane_grid
from lungreg.results.copd import CopdFigures
from lungreg.results.registration import Registration

_HEIGHT = 220  # pixels
_MARGIN = 0.07  # of the lungs' height
_OUTLINE = (255, 225, 77)
_TOP_OF_SCALE = 2.5  # times the map's mean
_OPACITY = 0.7


def write_thumbnail(result: Registration, copd: CopdFigures | None, path: Path) -> None:
    """Both scans overlaid in a coronal plane and a sagittal one through each lung; then the map and the PRM."""
    lungs = LungPoints(result.fixed_lungs)
    low_mm, high_mm = lungs.points_mm.min(axis=0), lungs.points_mm.max(axis=0)
    margin_mm = max(_MARGIN * (high_mm - low_mm).max(), 1e-3)
    around = Grid((2, 2, 2), high_mm - low_mm + 2 * margin_mm, low_mm - margin_mm)
    pixel_mm = max(around.spacing_mm[2], around.spacing_mm.max() / 2) / _HEIGHT
    coronal = plane_grid("coronal", np.percentile(lungs.points_mm, 60, axis=0), around, pixel_mm)
    sides = [lungs.points_mm[side] for side in (~lungs.is_left, lungs.is_left) if side.any()]
    planes = [coronal, *(plane_grid("sagittal", np.median(side, axis=0), around, pixel_mm) for side in sides)]
    panels = [_overlay(result, plane) for plane in planes]
    if copd:
        from matplotlib import colormaps

        classes, ct = _nearest(copd.response_map, coronal), grey(result.fixed, coronal)[..., None]
        shares = _nearest(copd.result.ventilation, coronal) / (_TOP_OF_SCALE * max(copd.result.measured.mean, 1e-9))
        palette = 255 * np.array([(0, 0, 0), *(colour for _, colour in CLASSES.values())])
        for colours in (colormaps["turbo"](shares.clip(0, 1), bytes=True)[..., :3], palette[classes]):
            panels.append(np.where(classes[..., None] > 0, _OPACITY * colours + (1 - _OPACITY) * ct, ct))
    strip = np.hstack([np.pad(panel, ((0, 0), (0, 2), (0, 0))) for panel in panels])
    Image.fromarray(strip.astype(np.uint8)).save(path, quality=88, subsampling=0)


def _overlay(result: Registration, plane: Grid) -> Array:
    magenta, green = grey(result.fixed, plane), grey(result.moving, plane, result.motion.forward)
    pixels, inside = np.stack([magenta, green, magenta], axis=-1), _nearest(result.fixed_lungs, plane) != 0
    pixels[(inside != np.roll(inside, 1, axis=0)) | (inside != np.roll(inside, 1, axis=1))] = _OUTLINE
    return pixels


def _nearest(volume: Volume, plane: Grid) -> Array:
    return resample(volume, plane, order="nearest", outside=0).voxels[0]
