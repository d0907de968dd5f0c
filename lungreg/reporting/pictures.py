"""The report's pictures: three planes through the lungs, with a map, labels or arrows over the CT."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from matplotlib import colormaps
from PIL import Image

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import field_on
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.reporting.overlay import PLANES, grey, overlay_planes, plane_grid

_PIXEL_MM = 0.8
_MARGIN_MM = 25.0
_ARROW_EVERY = 20  # pixels
_OPACITY = 0.7
_EDGES = {"axial": "RA", "coronal": "RS", "sagittal": "AS"}  # the letters at the left and at the top


@dataclass(frozen=True)
class Panel:
    name: str
    source: str
    """A data URI."""
    width: int
    height: int
    edges: str
    arrows: str = ""
    """An SVG path, in pixels."""


@dataclass(frozen=True)
class Scale:
    """A colour bar."""

    colours: str
    low: float
    high: float
    unit: str = ""
    is_logarithmic: bool = False

    @property
    def source(self) -> str:
        return data_uri(self.paint(self._steps(256)[None]))

    @property
    def ticks(self) -> list[str]:
        return [f"{value:z.3g}" for value in self._steps(5)]

    def paint(self, values: Array) -> Array:
        shares = np.interp(values, self._steps(256), np.linspace(0, 1, 256))
        return colormaps[self.colours](shares, bytes=True)[..., :3]

    def _steps(self, count: int) -> Array:
        return (
            np.geomspace(self.low, self.high, count) if self.is_logarithmic else np.linspace(self.low, self.high, count)
        )


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    panels: list[Panel]
    scale: Scale | None = None
    legend: dict[str, str] = field(default_factory=dict)
    """CSS colours by name."""


class Views:
    """Axial, coronal and sagittal planes of a scan. They cross inside a lung, and not in the heart."""

    def __init__(self, scan: Volume, lungs: Volume) -> None:
        part = lungs.cropped(lungs.bounding_box())
        coarse = part.grid.respaced(np.maximum(part.grid.spacing_mm, 4))
        self.lung_points_mm = coarse.points_mm(resample(part, coarse, order="nearest").voxels != 0)
        if not len(self.lung_points_mm):
            self.lung_points_mm = part.grid.points_mm(part.voxels != 0)
        self._centre_mm = np.array(
            [np.percentile(axis, share) for axis, share in zip(self.lung_points_mm.T, (22, 55, 50), strict=True)]
        )
        low, high = self.lung_points_mm.min(axis=0) - _MARGIN_MM, self.lung_points_mm.max(axis=0) + _MARGIN_MM
        self._around, self._scan = Grid((2, 2, 2), high - low, low), scan
        self._planes = {name: plane_grid(name, self._centre_mm, self._around, _PIXEL_MM) for name in PLANES}
        self._ct = {name: grey(scan, plane, None)[..., None].repeat(3, axis=-1) for name, plane in self._planes.items()}
        self._lungs = {name: _inside(lungs, plane) for name, plane in self._planes.items()}

    def overlay(self, title: str, caption: str, other: Volume, forward: Field | None) -> Picture:
        pictures = overlay_planes(
            self._scan, other, self._centre_mm, around=self._around, field=forward, pixel_mm=_PIXEL_MM
        )
        return Picture(title, caption, [_panel(name, pixels) for name, pixels in pictures.items()])

    def map(self, title: str, caption: str, volume: Volume, scale: Scale, *, masked: bool = False) -> Picture:
        """A map inside the lungs. `masked` says that it is zero outside them, which must not bleed into their rim."""
        panels = []
        for name, plane in self._planes.items():
            values = resample(volume, plane, order="nearest" if masked else "linear").voxels[0]
            panels.append(_panel(name, _blended(self._ct[name], scale.paint(values), self._lungs[name])))
        return Picture(title, caption, panels, scale)

    def segments(self, title: str, caption: str, masks: Mapping[str, Segment]) -> Picture:
        colours = {
            name: np.multiply(mask.colour or (0.5, 0.5, 0.5), 255).astype(np.uint8) for name, mask in masks.items()
        }
        panels = []
        for name, plane in self._planes.items():
            pixels = self._ct[name]
            for key, mask in masks.items():
                pixels = _blended(pixels, colours[key], _inside(mask, plane))
            panels.append(_panel(name, pixels))
        return Picture(title, caption, panels, legend={key: f"#{bytes(rgb).hex()}" for key, rgb in colours.items()})

    def field(self, title: str, caption: str, forward: Field, offset_mm: Array, scale: Scale) -> Picture:
        """The length of the displacements less `offset_mm`, with their part in the plane as arrows, true to scale."""
        panels = []
        for name, plane in self._planes.items():
            vectors_mm = field_on(forward, plane).vectors_mm[0] - offset_mm
            body = (self._ct[name][..., 0] > 60) | self._lungs[name]
            pixels = _blended(self._ct[name], scale.paint(np.linalg.norm(vectors_mm, axis=-1)), body, 0.55)
            tails = np.argwhere(body[::_ARROW_EVERY, ::_ARROW_EVERY]) * _ARROW_EVERY
            steps = vectors_mm[tuple(tails.T)] @ plane.direction[:, :2] / _PIXEL_MM
            panels.append(_panel(name, pixels, _arrows(tails[:, ::-1] @ (1, 1j), steps @ (1, 1j))))
        return Picture(title, caption, panels, scale)


def data_uri(pixels: Array) -> str:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def round_up(value: float) -> float:
    """The next number that divides into four short ticks."""
    if not value > 0:
        return 1.0
    decade = 10.0 ** np.floor(np.log10(value))
    return float(next(step for step in (1, 1.2, 1.6, 2, 2.4, 3.2, 4, 6, 8, 10) if step * decade >= value) * decade)


def _panel(name: str, pixels: Array, arrows: str = "") -> Panel:
    return Panel(name, data_uri(pixels), pixels.shape[1], pixels.shape[0], _EDGES[name], arrows)


def _inside(mask: Volume, plane: Grid) -> Array:
    return resample(mask, plane, order="nearest", outside=0).voxels[0] != 0


def _blended(under: Array, over: Array, where: Array, opacity: float = _OPACITY) -> Array:
    return np.where(where[..., None], under * (1 - opacity) + over * opacity, under).astype(np.uint8)


def _arrows(tails: Iterable[complex], steps: Iterable[complex]) -> str:
    strokes = []
    for tail, step in zip(tails, steps, strict=True):
        if abs(step) >= 1.5:
            tip, barb = tail + step, step / abs(step) * min(4.0, 0.6 * abs(step))
            for line in ((tail, tip), (tip - barb * (0.87 + 0.5j), tip, tip - barb * (0.87 - 0.5j))):
                strokes.append("M" + "L".join(f"{point.real:.1f} {point.imag:.1f}" for point in line))
    return "".join(strokes)
