"""DICOM SEG, RTSTRUCT and layered Slicer segmentations through the one reader, and as lung masks."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lungreg.errors import InputError
from lungreg.geometry.grid import Grid
from lungreg.geometry.outlines import traced
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.series import read_series, series_meant
from lungreg.io.segmentations import load_mask, open_segments, write_segments
from Testing.Engine.input_dicom import item, save, uneven_slices
from Testing.Engine.planning_dicom import drawn_on, load_segments, save_seg, save_structures

TURN = Rotation.from_euler("xyz", (9, -14, 25), True).as_matrix()
GRID = Grid((21, 27, 35), (1.5, 2, 3), (-40, -37, -15), TURN)  # a frame does not fill whole bytes
TILTED = Grid(GRID.shape, GRID.spacing_mm, GRID.origin_mm, TURN @ [[1, 0, 0], [0, 1, 0.28], [0, 0, 0.96]])


def block(*box):
    voxels = np.zeros(GRID.shape, np.uint8)
    voxels[box] = 1
    return voxels


RIGHT, LEFT = block(*np.s_[2:15, 3:20, 2:14]), block(*np.s_[5:19, 6:24, 20:33])
NODULES = block(*np.s_[1:3, 22:25, 3:6]) | block(*np.s_[17:18, 22:26, 4:9])


def dicom_scan(folder, kept=range(GRID.shape[0]), **tags):
    slices = uneven_slices(Volume(np.zeros(GRID.shape, np.int16), GRID), kept, **tags)
    save(slices, folder)
    series = series_meant(folder)
    volume = read_series(series)
    return Scan(volume.voxels, volume.grid, "the CT", dicom=series.identity, dicom_slices=series.sources), slices


def as_structures(path, masks, **tags):
    rings = {name: [ring for _, ring in traced(Volume(mask, GRID))] for name, mask in masks.items()}
    return save_structures(path / "rs.dcm", rings, **tags)


def as_seg(path, masks):
    return save_seg(path / "seg.dcm", masks, GRID)


def as_slicer(path, masks):
    write_segments({name: Volume(mask, GRID) for name, mask in masks.items()}, path / "a.seg.nrrd")
    return path / "a.seg.nrrd"


@pytest.mark.parametrize("grid", [GRID, TILTED], ids=["oblique", "tilted gantry"])
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("measures", [None, {}, {"SliceThickness": 1.0}], ids=["spacing", "none", "thickness"])
def test_a_seg_puts_each_frame_in_its_place(tmp_path, grid, kind, measures):
    masks = {"Right": RIGHT, "Unused": 0 * LEFT, "Left": LEFT, "Nodules": NODULES}
    segments = load_segments(save_seg(tmp_path / "seg", masks, grid, kind, measures=measures), "the SEG", grid)
    assert list(segments) == list(masks)
    for name, mask in masks.items():
        np.testing.assert_array_equal(segments[name].voxels, mask)
    assert segments["Left"].colour == pytest.approx((1, 0, 0), abs=0.02)


def test_a_seg_of_two_nodules_alone_keeps_them_apart(tmp_path):
    segments = load_segments(as_seg(tmp_path, {"GTV": NODULES}), "the SEG", GRID)
    np.testing.assert_array_equal(segments["GTV"].voxels, NODULES)


@pytest.mark.parametrize("is_referenced", [False, True])
def test_a_seg_on_uneven_slices_has_no_gaps(tmp_path, is_referenced):
    kept = [0, 3, 6, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]
    ct, slices = dicom_scan(tmp_path / "ct", kept)
    tags = {"ReferencedSeriesSequence": [item(SeriesInstanceUID=slices[0].SeriesInstanceUID)]} if is_referenced else {}
    file = save_seg(tmp_path / "seg", {"Right": RIGHT}, GRID, kept=kept, **tags)
    np.testing.assert_array_equal(open_segments(file).mask("Right", ct).voxels, RIGHT)


def test_a_truncated_seg_is_refused(tmp_path):
    file = as_seg(tmp_path, {"Right": RIGHT})
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        open_segments(file)


@pytest.mark.parametrize("write", [as_seg, as_structures, as_slicer])
@pytest.mark.parametrize("names", [("Lung_R", "Lung_L"), ("right lung", "left lung"), ("Lung 1", "Lung 2")])
def test_a_mask_is_the_lungs_among_other_segments(tmp_path, write, names):
    masks = {"Body": RIGHT | 1, "Lungs": 0 * LEFT, names[1]: LEFT, "Lung vessels": NODULES, names[0]: RIGHT}
    mask = load_mask(write(tmp_path, masks), "the mask", Scan(LEFT, GRID))
    np.testing.assert_array_equal(mask.voxels != 0, RIGHT | LEFT)


def test_a_mask_whose_segments_are_not_named_as_lungs(tmp_path):
    masks, scan = {"Segment_1": RIGHT, "Segment_2": LEFT}, Scan(LEFT, GRID)
    for write in as_seg, as_slicer:
        np.testing.assert_array_equal(load_mask(write(tmp_path, masks), "the mask", scan).voxels, RIGHT + 2 * LEFT)
    with pytest.raises(InputError, match=r"named as lungs.*It holds: Segment_1, Segment_2"):
        load_mask(as_structures(tmp_path, masks), "the mask", scan)


@pytest.mark.parametrize("shared", [{}, {"SeriesInstanceUID": "1.2.3"}], ids=["a series each", "one series"])
def test_contours_of_another_phase_are_refused(tmp_path, shared):
    (own, slices), (other, _) = (dicom_scan(tmp_path / name, **shared) for name in "ab")
    file = as_structures(tmp_path, {"Lungs": RIGHT}, **drawn_on(slices))
    np.testing.assert_array_equal(load_mask(file, "the mask", own).voxels, RIGHT)
    with pytest.raises(InputError, match="was not drawn on the CT"):
        load_mask(file, "the mask", other)


def test_the_referenced_slices_give_a_plane_its_thickness(tmp_path):
    ct, slices = dicom_scan(tmp_path / "ct", [0, 3, 6, 9, 10, 11, 12, 13, 14, 15, 16, 17])
    file = as_structures(
        tmp_path, {"GTV": block(*np.s_[3:4, 5:9, 5:9]) | block(*np.s_[11:12, 5:9, 5:9])}, **drawn_on(slices)
    )
    assert np.flatnonzero(open_segments(file).mask("GTV", ct).voxels[:, 6, 6]).tolist() == [2, 3, 4, 11]
