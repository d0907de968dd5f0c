"""In the worker: what the views need to know of a volume."""

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.resample import sample
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from LungRegLib.Process import Answers


def storedRangeOf(scan: Scan) -> Answers.Range:
    return scan.stored_range or (scan.stored_offset_hu - 1000, scan.stored_offset_hu + 1000)


def _somePoints(mask: Volume) -> Array:
    every = (slice(None, None, 3),) * 3
    return mask.grid.cropped(every).points_mm(mask.voxels[every] != 0)


def centreOf(lungs: Volume) -> list[float]:
    """A point from which the three views all cut through lung: the middle of the right one."""
    points = _somePoints(lungs)
    return np.median(points[points[:, 0] <= np.median(points[:, 0])], axis=0).tolist()


def mapOf(volume: Volume, lungs: Volume) -> Answers.Map:
    low, high = np.percentile(sample(volume, _somePoints(lungs), order="nearest"), (1, 99)).tolist()
    return Answers.Map(volume, (low, high))
