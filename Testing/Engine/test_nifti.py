"""NIfTI as nibabel writes it, and nibabel's images in Python."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from lungreg import InputError, Volume
from lungreg.io.images import from_sitk, in_memory, read_volume, whole_labels, write_volume
from lungreg.io.scans import load_labels, load_scan
from lungreg.io.volumes import load_volume


def as_nibabel(volume, kind=nibabel.Nifti1Image):
    return kind(volume.voxels.T, np.diag([-1, -1, 1, 1]) @ volume.grid.index_to_mm)


@pytest.fixture(scope="module")
def ct(thorax):
    return thorax.inhale.cropped(np.s_[::3, ::3, ::3])


@pytest.mark.parametrize("stored", ["u1", "i1", "i2", "u2", "i4"])
@pytest.mark.parametrize("labels", [(0, 1, 2, 3, 4), (0, 1, 2), (0, 10, 11, 12, 13, 14), range(118)])
def test_labels_that_a_slope_stretched_come_back_whole(ct, tmp_path, stored, labels):
    voxels = np.random.default_rng(0).choice(labels, ct.grid.shape).astype(float)
    image = as_nibabel(Volume(voxels, ct.grid))
    image.set_data_dtype(stored)
    image.to_filename(file := tmp_path / "lobes.nii.gz")
    assert nibabel.load(file).dataobj.slope != 1
    np.testing.assert_array_equal(read_volume(file).voxels, voxels)
    np.testing.assert_array_equal(load_volume(nibabel.load(file), "the lobes").voxels, voxels)
    np.testing.assert_array_equal(whole_labels(from_sitk(sitk.ReadImage(file)).voxels), voxels)


@pytest.mark.parametrize(
    "values", [(0, 30.05), (0, 0.004, 1), (0, 0.5, 1), (0, 1.2, 2), (0, 1, 1.004, 4), np.linspace(0, 200, 250)]
)
def test_other_values_are_not_taken_for_labels(values):
    voxels = np.tile(np.float32(values), (3, 4, 1))
    assert whole_labels(voxels) is voxels


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image, nibabel.Nifti1Pair, nibabel.MGHImage])
def test_a_nibabel_image_lies_where_its_affine_says(ct, kind):
    found = load_volume(as_nibabel(ct, kind), "the scan")
    assert found.grid.matches(ct.grid)
    np.testing.assert_array_equal(found.voxels, ct.voxels)
    assert found.voxels.flags.c_contiguous
    assert not np.shares_memory(found.voxels, ct.voxels)


@pytest.mark.parametrize("codes", [(1, 1), (1, 2), (0, 2), (0, 0)])
def test_a_loaded_image_lies_where_its_file_does(ct, tmp_path, codes):
    image = as_nibabel(ct)
    image.set_qform(np.diag([2.0, 3, 4, 1]), codes[0])
    image.set_sform(as_nibabel(ct).affine, codes[1])
    image.to_filename(file := tmp_path / "a.nii")
    assert in_memory(nibabel.load(file)).grid.matches(read_volume(file).grid)


def test_a_qform_that_nibabel_refuses_is_read_as_itk_reads_it(ct, tmp_path):
    write_volume(ct, file := tmp_path / "a.nii")
    header = nibabel.Nifti1Header(file.read_bytes()[:348])
    header["sform_code"], header["quatern_b"], header["quatern_c"], header["quatern_d"] = 0, 0.707107, 0.707107, 0
    header["pixdim"][0] = 0
    file.write_bytes(header.binaryblock + file.read_bytes()[348:])
    assert read_volume(file).grid.matches(from_sitk(sitk.ReadImage(file)).grid)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (nibabel.Nifti1Image(np.zeros((4, 5, 6), "i2"), None), "how the patient lies"),
        (nibabel.AnalyzeImage(np.zeros((4, 5, 6), "i2"), np.eye(4)), "how the patient lies"),
        (nibabel.Nifti1Image(np.zeros((4, 5), "i2"), np.eye(4)), "2D"),
        (nibabel.Nifti1Image(np.zeros((4, 5, 6, 2), "i2"), np.eye(4)), "4D image of 2"),
        (nibabel.Nifti1Image(np.zeros((4, 5, 6), "c8"), np.eye(4)), "one real number"),
        (np.zeros((4, 5, 6)), r"array\[slice, row, column\] and a Grid in LPS"),
    ],
)
def test_what_cannot_be_placed_is_refused(image, cause):
    with pytest.raises(InputError, match=f"^The scan .*{cause}"):
        in_memory(image, "the scan")


def test_scans_and_lobes_enter_as_nibabels_images(thorax, ct):
    scan = load_scan(nibabel.as_closest_canonical(as_nibabel(ct)))
    assert scan.grid.matches(ct.grid.cropped(np.s_[:, ::-1, ::-1]))
    np.testing.assert_array_equal(scan.voxels, ct.voxels[:, ::-1, ::-1])
    lungs = thorax.inhale_lungs
    stretched = Volume(np.float32([0, 1.004, 2])[lungs.voxels], lungs.grid)
    for source in (stretched, as_nibabel(stretched)):
        np.testing.assert_array_equal(load_labels(source).voxels, lungs.voxels)
