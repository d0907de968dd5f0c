"""Lobes, COPD figures, the dense field and a given transform, through the logic."""

import numpy as np
import pytest
import slicer

from lungreg.analysis.regions.lobes import LOBES
from lungreg.geometry.field_algebra import field_on
from lungreg.geometry.segment import Segment
from LungRegLib.Nodes.Segmentations import addSegmentation
from LungRegLib.Nodes.Volumes import addLabelMap, flipped
from Testing.Engine.lobe_maps import TOTAL_SEGMENTATOR, as_segments, breathing_lobes, relabelled


def cells(table, title):
    column = next(n for n in range(table.GetNumberOfColumns()) if table.GetColumnName(n).startswith(title))
    return [table.GetCellText(row, column) for row in range(table.GetNumberOfRows())]


def test_lobes_of_both_scans_stay_with_the_result_and_name_its_figures(result, logic, thorax):
    exhale, inhale = breathing_lobes(thorax)
    masks = {name: Segment(mask.voxels, mask.grid) for name, mask in as_segments(exhale, TOTAL_SEGMENTATOR).items()}
    lobes = addLabelMap(relabelled(inhale, (3, 1, 5, 2, 4)), "Lobes"), addSegmentation(masks, "Lobes", result.fixed)
    lobed = logic.ventilation(result.moving, result.fixed, lobes=lobes, transform=result.movingToFixed, show=False)
    assert list(lobed.summary["lobe_dice"]) == list(LOBES)
    assert np.array_equal(lobed.volume("movingLobes").voxels, inhale.voxels)

    logic.functionalLung(lobed, prmExhaleHu=-700, show=False)
    assert cells(lobed.mechanics, "Region")[3:] == list(LOBES)
    in_lungs = lobed.volume("fixedLungs").voxels > 0
    assert float(cells(lobed.mechanics, "ADI")[0]) == pytest.approx(
        lobed.volume("adi").voxels[in_lungs].mean(), abs=1e-3
    )
    normal = 100 * np.mean(lobed.volume("fixed").voxels[in_lungs] >= -700)
    assert float(cells(lobed.densities, "Normal")[0]) == pytest.approx(normal, abs=0.2)


def test_the_field_is_the_transform_at_every_voxel_in_a_node_and_in_a_file(result, logic, tmp_path):
    expected = field_on(result.motion().backward, result.volume("moving").grid)
    node = logic.field(result, on="inhale")
    assert np.allclose(flipped(slicer.util.arrayFromVolume(node)), expected.vectors_mm, atol=1e-4)
    path = logic.field(result, on="inhale", units="voxels", output=tmp_path / "field.npy")
    assert np.allclose(np.load(path), expected.to_voxels(), atol=1e-4)


def test_a_transform_node_is_judged_as_it_is(result, logic):
    judged = logic.register(result.fixed, result.moving, transform=result.movingToFixed, show=False)
    assert (judged.summary["method"], judged.passed) == ("given", True)
