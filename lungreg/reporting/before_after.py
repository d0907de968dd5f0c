"""The demo's picture: both scans overlaid in three planes, before and after registration."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from lungreg.reporting.overlay import overlay_planes
from lungreg.results.demo import Demo

_PLANES = ("coronal", "sagittal", "axial")
_WIDTH_INCHES = 12


def draw_before_and_after(demo: Demo, path: Path) -> None:
    result = demo.registration
    centre_mm = demo.thorax.tumour_centre_mm(0.5)
    stages = {"Before": (None, demo.before_mm), "After": (result.motion.forward, demo.after_mm)}
    rows = {
        f"{stage}: {distances_mm.mean():.2f} mm apart": overlay_planes(
            result.fixed, result.moving, centre_mm, field=field, pixel_mm=0.7
        )
        for stage, (field, distances_mm) in stages.items()
    }
    widths = [(picture := next(iter(rows.values()))[name]).shape[1] / len(picture) for name in _PLANES]
    figure = Figure((_WIDTH_INCHES, 2 * _WIDTH_INCHES / sum(widths) + 0.5), dpi=110, layout="constrained")
    figure.suptitle("Inhale in magenta and exhale in green: grey where they agree")
    axes = figure.subplots(2, len(_PLANES), width_ratios=widths)
    for row, (label, pictures) in zip(axes, rows.items(), strict=True):
        row[0].set_ylabel(label, fontsize="large")
        for panel, name in zip(row, _PLANES, strict=True):
            panel.imshow(pictures[name])
            panel.set(xticks=[], yticks=[])
    for panel, name in zip(axes[0], _PLANES, strict=True):
        panel.set_title(name.title())
    figure.savefig(path)
