"""Segments for a planning system have no islands or holes of a few pixels."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, label

from lungreg.analysis.regions.functional import functional_segments
from lungreg.analysis.regions.specks import without_specks
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.settings.functional import FunctionalSettings
from Testing.Engine.planning_dicom import dice

GRID = Grid((30, 70, 80), (2, 2.5, 4), (-80, -87, -58))


@pytest.mark.parametrize("rule", ["percentile", "thirds"])
def test_specks_join_the_segment_around_them(rule):
    random = np.random.default_rng(0)
    noise = sum(share * gaussian_filter(random.normal(size=GRID.shape), sigma) for share, sigma in ((1, 5), (0.015, 1)))
    lungs = np.linalg.norm(GRID.points_mm()[..., :2], axis=-1) < 76
    before = functional_segments(Volume(noise, GRID), Volume(lungs, GRID), FunctionalSettings(rule))[1]
    after = without_specks(before)

    def least_mm2(segments):
        return 5 * min(
            np.bincount(label(plane)[0].ravel())[1:].min()
            for one in segments.values()
            for plane in one.voxels
            if plane.any()
        )

    assert least_mm2(before) < 10 < 100 <= least_mm2(after)
    assert np.array_equal(sum(segment.voxels for segment in after.values()), lungs)
    for name, segment in after.items():
        assert np.bincount(label(segment.voxels)[0].ravel()).min() * GRID.voxel_ml >= 1
        assert dice(segment.voxels, before[name].voxels) > 0.95
        assert segment.colour == before[name].colour
