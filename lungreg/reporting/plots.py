"""The reports' plots, as SVG in data URIs."""

from __future__ import annotations

import base64
import io
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lungreg.analysis.table import Table
from lungreg.geometry.grid import Array
from lungreg.reporting.page import Plot
from lungreg.results.planning import Plan

_BLUE, _GREEN, _GREY = "#1f5fa8", "#1b8a4b", "#888888"
_DASHES = ("-", "--", ":", "-.")
_ABOVE = "Volume or function with\nat least this dose (%)"


def landmark_plot(before_mm: Array, after_mm: Array, direction: str, limit_mm: float) -> Plot:
    axes = _axes("Landmark distance (mm)", "Landmarks within it (%)", (0, 101))
    for label, distances_mm, colour in (("Before", before_mm, _GREY), (f"After, {direction}", after_mm, _BLUE)):
        shares = np.linspace(0, 100, len(distances_mm) + 1)
        axes.step(np.append(0, np.sort(distances_mm)), shares, where="post", label=label, color=colour)
    axes.axvline(limit_mm, color="black", linestyle=":", label="Largest voxel dimension")
    axes.set_xlim(0, 1.05 * max(after_mm.max(), min(before_mm.max(), 40), 2 * limit_mm))
    return Plot("Cumulative landmark error (TRE)", _finished(axes, "lower right"))


def histogram_plot(plan: Plan) -> Plot:
    """Colours tell the curves apart, and dashes the plans, of which only three curves each are drawn."""
    axes, histograms = _axes("Dose (Gy)", _ABOVE, (0, 101)), plan.histograms_by_plan
    styles = [("Lungs", "black"), *((name, mask.colour) for name, mask in plan.segments.items()), ("Weighted", _GREEN)]
    for (name, table), dashes in zip(histograms.items(), itertools.cycle(_DASHES)):
        dose, *columns = table.columns
        curves = list(zip(columns, styles, strict=True))
        for curve, (label, colour) in curves if len(histograms) == 1 else [*curves[:2], curves[-1]]:
            text = label if len(histograms) == 1 else f"{label}, {name}"
            axes.plot(table.column(dose.key), table.column(curve.key), label=text, color=colour, linestyle=dashes)
    axes.set_xlim(left=0)
    return Plot("Dose-function histogram", _finished(axes, "upper right"))


def depth_plot(levels_mm: Sequence[float], depths: Sequence[float]) -> Plot:
    axes = _axes("Slice position, from the feet to the head (mm)", "Depth of breath (mean = 1)")
    axes.axhline(1, color=_GREY, linestyle=":")
    axes.plot(levels_mm, depths, ".-", color=_BLUE)
    axes.set_ylim(min(0, min(depths)), max(2, 1.05 * max(depths)))
    caption = (
        "A 4DCT takes each slab in another breath. The map is that of one even breath, unless that was turned off."
    )
    return Plot("Depth of breath by slice", _finished(axes), caption)


def cycle_plot(title: str, up: str, labels: Sequence[str], curves: Mapping[str, Sequence[float] | Array]) -> Plot:
    axes = _axes("Phase", up)
    for name, values in curves.items():
        axes.plot(values, "o-", label=name)
    axes.set_xticks(range(len(labels)), labels)
    return Plot(title, _finished(axes, "best" if len(curves) > 1 else None))


def joint_plot(first: Array, second: Array) -> Plot:
    """Percentiles of one map against those of the other."""
    axes = _axes("Percentile in the first map", "Percentile in the second map")
    counts = np.histogram2d(second, first, 25, ((0, 100), (0, 100)))[0]
    axes.imshow(np.sqrt(counts), "Blues", origin="lower", extent=(0, 100, 0, 100), interpolation="nearest")
    axes.grid(False)
    axes.plot((0, 100), (0, 100), ":", color=_GREY)
    return Plot(
        "Joint histogram", _finished(axes), "Darker cells hold more lung. Maps that rank alike fill the diagonal."
    )


def response_plot(table: Table) -> Plot:
    axes = _axes("Dose (Gy)", "Change in function (%)")
    axes.axhline(0, color="black", linewidth=0.8)
    axes.bar(table.column(table.columns[0].key), table.column("change_percent"), color=_BLUE, zorder=2)
    axes.set_ylim(min(axes.get_ylim()[0], -20), max(axes.get_ylim()[1], 10))
    return Plot("Change in function by dose", _finished(axes))


def band_plot(table: Table) -> Plot:
    """A dose-volume histogram between its lowest and its highest course."""
    axes = _axes("Dose (Gy)", "Lung with at least this dose (%)", (0, 101))
    dose_gy, usual, low, high = (table.column(column.key) for column in table.columns[:4])
    axes.fill_between(dose_gy, low, high, color=_BLUE, alpha=0.25, linewidth=0, label="If the registrations are off")
    axes.plot(dose_gy, usual, color=_BLUE, label="Summed dose")
    for column in table.columns[4:]:
        axes.plot(dose_gy, table.column(column.key), "--", color=_GREEN, label=column.label)
    axes.set_xlim(left=0)
    return Plot(table.title, _finished(axes, "upper right"))


def _axes(along: str, up: str, limits: tuple[float, float] | None = None) -> Axes:
    axes = Figure((8, 3.3)).add_axes((0.11, 0.15, 0.87, 0.82), xlabel=along, ylabel=up)
    if limits:
        axes.set_ylim(limits)
    axes.grid(color="#e2e2e2")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _finished(axes: Axes, corner: str | None = None) -> str:
    if corner:
        legend = axes.legend(loc=corner, fontsize=9)  # type: ignore[call-overload]
        for text in legend.get_texts():  # a plan's name may hold dollar signs
            text.set_parse_math(False)
    stream = io.BytesIO()
    axes.figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))  # type: ignore[union-attr]
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
