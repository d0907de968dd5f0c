"""The report's two plots, as SVG in data URIs."""

from __future__ import annotations

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lungreg.geometry.grid import Array
from lungreg.results.planning import Plan


def landmark_plot(both_mm: Array, limit_mm: float) -> str:
    before_mm, after_mm = both_mm
    axes = _axes("Landmark distance (mm)", "Landmarks within it (%)")
    for label, distances_mm, colour in (("Before", before_mm, "#888888"), ("After", after_mm, "#1f5fa8")):
        shares = np.linspace(0, 100, len(distances_mm) + 1)
        axes.step(np.append(0, np.sort(distances_mm)), shares, where="post", label=label, color=colour)
    axes.axvline(limit_mm, color="black", linestyle=":", label="Largest voxel dimension")
    axes.set_xlim(0, 1.05 * max(after_mm.max(), min(before_mm.max(), 40), 2 * limit_mm))
    return _finished(axes, "lower right")


def histogram_plot(plan: Plan) -> str:
    assert plan.histogram is not None
    axes = _axes("Dose (Gy)", "Volume or function with\nat least this dose (%)")
    dose, *curves = plan.histogram.columns
    styles = [("black", "-"), *((segment.colour, "-") for segment in plan.segments.values()), ("#1b8a4b", "--")]
    for curve, (colour, line) in zip(curves, styles, strict=True):
        points = plan.histogram.column(dose.key), plan.histogram.column(curve.key)
        axes.plot(*points, label=curve.label, color=colour, linestyle=line)
    axes.set_xlim(left=0)
    return _finished(axes, "upper right")


def _axes(along: str, up: str) -> Axes:
    axes = Figure((8, 3.3)).add_axes((0.11, 0.15, 0.87, 0.82), xlabel=along, ylabel=up, ylim=(0, 101))
    axes.grid(color="#e2e2e2")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _finished(axes: Axes, corner: str) -> str:
    axes.legend(loc=corner, fontsize=9)  # type: ignore[call-overload]
    stream = io.BytesIO()
    axes.figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))  # type: ignore[union-attr]
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
