"""The report's pictures: three planes through the lungs, with a map, labels, lines or arrows over the CT."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from contourpy import contour_generator
from matplotlib import colormaps
from PIL import Image

from lungreg.features.components import components
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import field_on
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import Order, resample
from lungreg.geometry.segment import Colour, Segment
from lungreg.geometry.volume import Volume
from lungreg.reporting.overlay import PLANES, grey, overlay_planes, plane_grid

_PIXEL_MM = 0.8
_MARGIN_MM = 25.0
_ARROW_EVERY = 20  # pixels
_OPACITY = 0.7
_ISODOSE_COLOURS = ("#7fd4ff", "#5cff8f", "#ffffff", "#fff04d", "#ff7dff", "#a98cff")
TUMOUR_COLOUR = "#ff2d2d"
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
    lines: Sequence[tuple[str, str]] = ()
    """SVG paths, each with its CSS colour."""


@dataclass(frozen=True)
class Line:
    """Where a volume crosses a level: a contour, or an isodose line."""

    name: str
    colour: str
    volume: Volume
    level: float = 0.5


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
    line_legend: dict[str, str] = field(default_factory=dict)


class Views:
    """Axial, coronal and sagittal planes of a scan. They cross at `centre_mm`, or else inside the right lung."""

    def __init__(self, scan: Volume, lungs: Volume, centre_mm: Array | None = None) -> None:
        part = lungs.cropped(lungs.bounding_box())
        coarse = part.grid.respaced(np.maximum(part.grid.spacing_mm, 4))
        self.lung_points_mm = coarse.points_mm(resample(part, coarse, order="nearest").voxels != 0)
        if not len(self.lung_points_mm):
            self.lung_points_mm = part.grid.points_mm(part.voxels != 0)
        usual_mm = np.percentile(self.lung_points_mm, (22, 55, 50), axis=0).diagonal()
        self._centre_mm = usual_mm if centre_mm is None else centre_mm
        shown_mm = np.vstack([self.lung_points_mm, self._centre_mm])
        low, high = shown_mm.min(axis=0) - _MARGIN_MM, shown_mm.max(axis=0) + _MARGIN_MM
        self._around, self._scan = Grid((2, 2, 2), high - low, low), scan
        self._planes = {name: plane_grid(name, self._centre_mm, self._around, _PIXEL_MM) for name in PLANES}
        self._ct = {name: grey(scan, plane, None)[..., None].repeat(3, axis=-1) for name, plane in self._planes.items()}
        self._lungs = {name: _inside(lungs, plane) for name, plane in self._planes.items()}

    def scan(self, title: str, caption: str) -> Picture:
        return Picture(title, caption, [_panel(name, pixels) for name, pixels in self._ct.items()])

    def outlined(self, picture: Picture, lines: Sequence[Line]) -> Picture:
        panels = [
            replace(panel, lines=[(_outline(line, self._planes[panel.name]), line.colour) for line in lines])
            for panel in picture.panels
        ]
        return replace(picture, panels=panels, line_legend={line.name: line.colour for line in lines})

    def overlay(self, title: str, caption: str, other: Volume, forward: Field | None) -> Picture:
        pictures = overlay_planes(
            self._scan, other, self._centre_mm, around=self._around, field=forward, pixel_mm=_PIXEL_MM
        )
        return Picture(title, caption, [_panel(name, pixels) for name, pixels in pictures.items()])

    def map(
        self,
        title: str,
        caption: str,
        volume: Volume,
        scale: Scale,
        *,
        masked: bool = False,
        unknown: Volume | None = None,
        above: float | None = None,
    ) -> Picture:
        """A map inside the lungs, or wherever it is `above` a value. It is hatched where it is `unknown`.

        `masked` says that it is zero outside the lungs, which must not bleed into their rim.
        """
        panels = []
        for name, plane in self._planes.items():
            order: Order = "nearest" if masked else "linear"
            values = resample(volume, plane, order=order, outside=None if above is None else 0).voxels[0]
            pixels = _blended(
                self._ct[name], scale.paint(values), self._lungs[name] if above is None else values > above
            )
            if unknown:
                hatching = np.where(np.indices(values.shape).sum(axis=0) % 8 < 3, 220, 110)[..., None]
                pixels = _blended(pixels, hatching, _inside(unknown, plane), 1)
            panels.append(_panel(name, pixels))
        return Picture(title, caption + " Hatched lung is unknown." * bool(unknown), panels, scale)

    def segments(self, title: str, caption: str, masks: Mapping[str, Segment]) -> Picture:
        panels = []
        for name, plane in self._planes.items():
            pixels = self._ct[name]
            for mask in masks.values():
                pixels = _blended(pixels, _rgb(mask.colour), _inside(mask, plane), 0.55)
            panels.append(_panel(name, pixels))
        return Picture(title, caption, panels, legend={key: css_colour(mask.colour) for key, mask in masks.items()})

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


def centre_of(mask: Volume) -> Array:
    """The voxel of the mask's largest piece that is nearest to the middle of that piece."""
    part = mask.cropped(mask.bounding_box())
    points_mm = part.grid.points_mm(components(part.voxels != 0)[0] == 1)
    return points_mm[np.square(points_mm - points_mm.mean(axis=0)).sum(axis=1).argmin()]


def isodose_lines(dose: Volume, levels_gy: Sequence[float]) -> list[Line]:
    """The first, and at most five more that are spread over the levels."""
    shown = list(levels_gy)[:: -(-len(levels_gy) // len(_ISODOSE_COLOURS))]
    return [Line(f"{gy:g} Gy", colour, dose, gy) for gy, colour in zip(shown, _ISODOSE_COLOURS, strict=False)]


def css_colour(colour: Colour | None) -> str:
    return f"#{bytes(_rgb(colour)).hex()}"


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


def _rgb(colour: Colour | None) -> Array:
    return np.multiply(colour or (0.5, 0.5, 0.5), 255).astype(np.uint8)


def _panel(name: str, pixels: Array, arrows: str = "") -> Panel:
    return Panel(name, data_uri(pixels), pixels.shape[1], pixels.shape[0], _EDGES[name], arrows)


def _outline(line: Line, plane: Grid) -> str:
    values = resample(line.volume, plane, outside=np.nan if line.level != 0.5 else 0).voxels[0]
    strokes = contour_generator(z=np.ma.masked_invalid(values)).lines(line.level)
    return "".join("M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in np.asarray(stroke) + 0.5) for stroke in strokes)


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
