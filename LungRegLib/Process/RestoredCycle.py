"""In the worker: a result of `phases` from what the scene keeps of it, which is one direction of each motion."""

from dataclasses import replace

import numpy as np

from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.trajectory import Track, mean_motion
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks, volume_ml
from lungreg.geometry.field import Motion
from lungreg.geometry.field_algebra import invert
from lungreg.geometry.grid import Grid
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.segment import Segment, union
from lungreg.geometry.volume import Volume
from lungreg.jobs.register.run import checked_result
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress
from lungreg.results.cycle import Cycle
from lungreg.results.phases import Phases, phase_motions
from lungreg.results.registration import Registration
from lungreg.settings import PRESETS, load_settings, settings_class
from LungRegLib.Process import Origin
from LungRegLib.Process.Handover import ShownCycle


def restoredCycle(shown: ShownCycle) -> Phases:
    summary, fixed = shown.summary, shown.reference
    labels, numbers = summary["phases"], range(len(shown.scans))
    scans = parallel_map(
        lambda n: Origin.scanOf(shown.scans[n], "the reference" if n == fixed else "the moving phase"), numbers
    )
    lungs = parallel_map(lung_masks, scans)
    if not np.allclose(list(map(volume_ml, lungs)), summary["lung_volumes_ml"], 0.05):
        raise InputError("The phases have been changed since this result was made. Press Apply again.")
    if "settings" in summary:
        settings = settings_class(summary["method"])(**summary["settings"])
    else:  # release 0.1 kept only the preset's name
        settings = load_settings(summary["method"], summary["preset"] if summary["preset"] in PRESETS else PRESETS[0])

    def registration(n: int) -> Registration:
        """The stored verdicts, each from its worst phase, outrank those on the inverted field."""
        backward, prefix = shown.fields[n], f"Phase {labels[n]}: "
        grid = scans[fixed].grid.respaced(backward.grid.spacing_mm.min())
        motion = Motion(invert(backward, grid), backward)
        found = checked_result((scans[fixed], scans[n]), (lungs[fixed], lungs[n]), motion, settings, Progress())
        stored = [Check(**check) for check in summary["checks"] if check["message"].startswith(prefix)]
        own = {check.name: replace(check, message=check.message.removeprefix(prefix)) for check in stored}
        return replace(found, checks=list(({check.name: check for check in found.checks} | own).values()))

    others = [n for n in numbers if n != fixed]
    registrations = dict(zip(others, parallel_map(registration, others), strict=True))
    motions, grid = phase_motions(registrations, len(labels)), scans[fixed].grid
    toMiddle, track, tracks = mean_motion(motions), None, {}
    if shown.drawn and shown.itv:  # the ITV as the scene shows it, which the user may have edited
        track = replace(Track.of(_united(shown.drawn, grid), motions, toMiddle), itv=_united(shown.itv, grid))
        tracks = {" + ".join(shown.drawn): track}
    cycle = Cycle(labels, summary["lung_volumes_ml"], dict(enumerate(scans)), dict(enumerate(lungs)))
    return Phases(cycle, fixed, registrations, motions, toMiddle, shown.midPosition, track, tracks, {})


def _united(segments: dict[str, Segment], grid: Grid) -> Volume:
    return Volume(union((moved_mask(mask, grid) for mask in segments.values()), grid).view(np.uint8), grid)
