"""A 4DCT's lung-volume curve, with the path of each structure's centre beside it."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from lungreg.results.phases import Phases

_DIRECTIONS = ("left", "posterior", "superior")
_SHORT_LABEL = 7
_MOST_STRUCTURES = 4


def draw_cycle(result: Phases, path: Path) -> None:
    panels = 1 + min(len(result.tracks), _MOST_STRUCTURES)
    figure = Figure((5.5 * panels, 3.8), dpi=110, layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    axes[0].plot(result.volumes_ml, "o-")
    axes[0].set(ylabel="Lung volume (ml)")
    axes[0].margins(x=0.08, y=0.15)
    for name, n, above in (("exhale", result.exhale, -15), ("inhale", result.inhale, 8)):
        axes[0].annotate(name, (n, result.volumes_ml[n]), (0, above), textcoords="offset points", ha="center")
    for number, (panel, (name, track)) in enumerate(zip(axes[1:], result.tracks.items(), strict=False), 1):
        panel.plot(track.path_mm - track.path_mm[result.reference], "o-", label=_DIRECTIONS)
        panel.set(ylabel="Centre, from the reference (mm)")
        panel.set_title(name if name.isascii() else f"Structure {number}", parse_math=False)
        panel.legend()
    fit = all(len(label) <= _SHORT_LABEL and label.isascii() for label in result.labels) and len(result.labels) <= 12
    numbers = range(len(result.labels))
    for panel in axes:
        panel.set_xticks(numbers, result.labels if fit else list(map(str, numbers)), parse_math=False)
        panel.set(xlabel="Phase" if fit else "Phase number")
        panel.grid(alpha=0.3)
    figure.savefig(path)
