"""A finished result as the input of a further job, and whether other inputs belong to its scans."""

from __future__ import annotations

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.volume import Volume
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation


def as_ventilation(result: Registration) -> Ventilation:
    if not isinstance(result, Ventilation):
        raise InputError("Lobes, functional lung and dose figures need a map: a result of `lungreg ventilation`.")
    result.require_scans()
    return result


def is_same(first: object, second: Volume) -> bool:
    return isinstance(first, Volume) and first.grid.matches(second.grid) and np.array_equal(first.voxels, second.voxels)
