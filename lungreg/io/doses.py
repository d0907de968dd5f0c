"""The one entry for doses."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lungreg.geometry.dose import Dose
from lungreg.io.dicom.beams import summed
from lungreg.io.dicom.rtdose import read_doses
from lungreg.io.files import describe
from lungreg.io.images import is_image_file
from lungreg.io.scans import Source
from lungreg.io.volumes import load_volume


def load_dose(source: Source | Sequence[Source], name: str = "the dose") -> Dose:
    """Read an RTDOSE file, those in a folder, or an image, which is taken to be in Gy.

    Files of one plane each are stacked, and the doses of a plan's beams are summed. Two whole plans never are.
    """
    sources = list(source) if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    paths = [Path(one).expanduser() for one in sources if isinstance(one, str | os.PathLike)]
    if len(paths) == len(sources) and not any(map(is_image_file, paths)):
        return read_doses(paths, name)
    if len(sources) > 1:
        return summed({f"dose {n}": load_dose(one, name) for n, one in enumerate(sources, 1)}, describe(name))
    if isinstance(sources[0], Dose):
        return sources[0]
    volume = load_volume(sources[0], name)
    return Dose(volume.voxels.astype(np.float32, copy=False), volume.grid)
