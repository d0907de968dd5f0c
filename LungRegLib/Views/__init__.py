"""The ways to look at a result."""

from collections.abc import Callable
from dataclasses import dataclass

import slicer

from lungreg.errors import InputError
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Result import Result
from LungRegLib.Views import Alignment, Maps, Screen, Surface


@dataclass(frozen=True)
class View:
    label: str
    needs: tuple[str, ...]
    """The roles of the nodes that it cannot do without."""
    draw: Callable[[Result], str]
    """Sets the views up, and says what the colours mean."""
    hint: str = ""
    table: str = ""
    chart: str = ""
    """The roles of what is shown beside the slices, if the result has it."""

    def fits(self, result: Result) -> bool:
        return all(getattr(result, role) for role in self.needs)


def viewsOf(result: Result) -> list[str]:
    return [name for name, view in VIEWS.items() if view.fits(result)]


def show(result: Result, name: str | None = None, *, gradually: bool = False) -> str:
    """Show a view, and return its caption. Without a name: the first that fits, centred on the lungs.

    `gradually` leaves the 3D view and the tidying up for the application's next turns.
    """
    fitting = viewsOf(result)
    if name not in (None, *fitting) or not fitting:
        raise InputError(f'"{result.name}" has no view {name!r}. It has: {", ".join(fitting) or "none"}.')
    before = Screen.showing()
    key = name or fitting[0]
    view = VIEWS[key]
    table, chart = (getattr(result, role) if role else None for role in (view.table, view.chart))
    try:
        with Screen.replacing():
            Screen.showFigures(result, table, chart)
            caption = " ".join(filter(None, (view.draw(result), view.hint, table and table.GetDescription())))
    except BaseException:
        Screen.leave(result)
        raise
    Screen.afterwards(lambda: Surface.showPlainLungs(result))
    if name is None or not (before and before.view and before.result is result.node):
        Screen.centre(result.recall("centre"))
        Screen.afterwards(Surface.faceLungs)
    Screen.note(result, key, caption)
    Screen.finish(gradually)
    return caption


def shown(result: Result, isWanted: bool, name: str | None = None) -> Result:
    """The last step of a call of the logic."""
    if isWanted:
        show(result, name)
    return result


def showScan(node: Node) -> None:
    """A scan by itself, without any result."""
    Screen.leave(None)
    Screen.showLayers(node)
    slicer.util.setSliceViewerLayers(fit=True)


def _map(label: str, role: str, hint: str, *, where: Maps.Where = "lungs", table: str = "", chart: str = "") -> View:
    def draw(result: Result) -> str:
        return Maps.showMap(result, role, label, where=where)

    return View(label, ("fixed", "fixedLungs", role), draw, hint, table, chart)


def _segments(label: str, role: str, table: str, hint: str = "") -> View:
    def draw(result: Result) -> str:
        Maps.showScan(result)
        return f"{Maps.showSegments(result, role)} {result.required(role).GetDescription() or ''}".strip()

    return View(label, ("fixed", role, table), draw, hint, table)


def _plan(result: Result) -> str:
    scale = Maps.showMap(result, "planVentilation", "Ventilation", "planningCT", where="nonzero")
    return f"On {result.planningCT.GetName()}. {scale} The outlines: {Maps.showSegments(result, 'planFunctionalLung')}"


def _cycle(result: Result) -> str:
    scan = Maps.showScan(result, "playingScan")
    slicer.modules.sequences.showSequenceBrowser(result.browser)
    legend = [scan] + [Maps.showSegments(result, role) for role in ("playingContour", "itv") if getattr(result, role)]
    if result.path:
        result.path.SetDisplayVisibility(True)
    return (
        f"Press play in the sequence toolbar. {' '.join(legend)} To let a contour on {result.fixed.GetName()} "
        f'move with the breath, put it under "{result.playingTransform.GetName()}".'
    )


_WARPED = "fixed", "movingOnFixed"
VIEWS = {
    "ventilation": _map("Ventilation", "ventilation", "Yellow lung takes in the most air.", where="known"),
    "after": View("After", _WARPED, lambda result: Alignment.showTwoColours(result, "movingOnFixed")),
    "before": View("Before", ("fixed", "moving"), lambda result: Alignment.showTwoColours(result, "moving")),
    "checkerboard": View("Checkerboard", _WARPED, Alignment.showCheckerboard),
    "reliability": _map("Reliability", "reliability", "Trust the map most where this is yellow. 0 is unknown."),
    "field": View("DVF", ("fixed", "fixedLungs", "movingToFixed"), Alignment.showField),
    "jacobian": _map("Jacobian", "jacobian", "Red lung is larger in the other scan, and blue smaller."),
    "uncertainty": _map("Uncertainty", "uncertainty", "Higher values are less certain. They are not an error in mm."),
    "inverseConsistency": _map(
        "Consistency", "inverseConsistency", "This is how far from its start a point ends, mapped there and back."
    ),
    "hyperLabel": _map("Hyper-labels", "hyperLabel", "Yellow lung expands most."),
    "adi": _map("ADI", "adi", "Yellow lung stretches most unevenly.", table="mechanics"),
    "sri": _map("SRI", "sri", "Blue lung stretches like a slab, and red like a rod.", table="mechanics"),
    "lobes": View("Lobes", ("fixed", "fixedLobes"), Maps.showLobes),
    "supervoxels": View("Supervoxels", ("fixed", "supervoxels"), Maps.showSupervoxels),
    "functionalLung": _segments("Functional", "functionalLung", "regions"),
    "responseMap": _segments("PRM", "responseMap", "densities", "The parametric response map needs breath-hold scans."),
    "plan": View(
        "Plan", ("planningCT", "planVentilation", "planFunctionalLung"), _plan, "", "doseFigures", "histogramChart"
    ),
    "change": _map(
        "Change",
        "change",
        "Red lung has more function in the second map.",
        table="comparison",
        chart="doseResponseChart",
    ),
    "comparedMap": _map("Second map", "comparedMap", "It is shown as it was compared.", table="comparisonRegions"),
    "summedDose": _map("Summed dose", "summedDose", "", where="dose", table="accumulation"),
    "eqd2": _map("EQD2", "eqd2", "", where="dose", table="accumulation"),
    "doseUncertainty": _map("Uncertainty", "doseUncertainty", "This is how far the sum could be off.", where="dose"),
    "cycle": View("Cycle", ("fixed", "browser", "playingScan", "playingTransform"), _cycle, chart="curveChart"),
    "midPosition": View(
        "Mid-position",
        ("midPosition",),
        lambda result: Maps.showScan(result, "midPosition"),
        "Every tissue lies at its mean place over the breath.",
    ),
    "scan": View("Scan only", ("fixed",), Maps.showScan),
}
