"""Which way another tool's transform runs. Files do not say, and the wrong way gives a plausible, wrong map."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lungreg.analysis.checks_match import Lungs, Overlap
from lungreg.analysis.ventilation_pair import Phase
from lungreg.errors import InputError
from lungreg.geometry.field import Field

_LEAST_CORRELATION = 0.5
_LEAST_LEAD = 0.03


def runs_from_exhale(exhale: Phase, inhale: Phase, fields: Sequence[Field]) -> bool:
    """Whether a transform takes exhale points to inhale, as its resampling direction, rather than the reverse.

    `fields` is the one transform, read over the exhale and over the inhale scan. The vessels must match one way, and
    clearly better than the other way.
    """
    phases = [Lungs.of(phase.scan, phase.lungs) for phase in (exhale, inhale)]
    forward, backward = _correlation(*phases, fields[0]), _correlation(*phases[::-1], fields[1])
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
