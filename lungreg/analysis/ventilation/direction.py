"""Which way another tool's transform runs. Files do not say, and the wrong way gives a plausible, wrong map."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lungreg.analysis.checks.lungs import Lungs
from lungreg.analysis.checks.match import Overlap
from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.volume import Volume

_LEAST_CORRELATION = 0.5
_LEAST_LEAD = 0.03


def runs_from_exhale(scans: Sequence[Volume], lungs: Sequence[Volume], fields: Sequence[Field]) -> bool:
    """Whether a transform takes exhale points to inhale, as its resampling direction, rather than the reverse.

    Each sequence has exhale first; `fields` is the one transform, read over either scan. The vessels must match one
    way, and clearly better than the other way.
    """
    exhale, inhale = (Lungs.of(*phase) for phase in zip(scans, lungs, strict=True))
    forward, backward = _correlation(exhale, inhale, fields[0]), _correlation(inhale, exhale, fields[1])
    found = f"the vessels correlate at {forward:.2f} from exhale to inhale and at {backward:.2f} the other way"
    if max(forward, backward) < _LEAST_CORRELATION:
        raise InputError(
            f"The transform does not align these scans in either direction: {found}, and {_LEAST_CORRELATION} is "
            "needed. It must be a deformable registration of this pair, with its vectors in mm."
        )
    if abs(forward - backward) < _LEAST_LEAD:
        raise InputError(f"The transform's direction cannot be told from the scans: {found}.")
    return forward > backward


def _correlation(here: Lungs, there: Lungs, field: Field) -> float:
    """The mean local correlation in the lungs."""
    windows = Overlap.of(here, there, field).windows()
    return float(np.mean(windows.correlation.voxels[windows.judged])) if windows.judged.any() else 0.0
