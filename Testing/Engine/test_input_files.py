"""Image files and arrays: formats, value types, HU, masks, transforms, limits and damage."""

import gzip
import os
import struct
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from lungreg import Grid, InputError, Volume
from lungreg.errors import OutputError
from lungreg.geometry.field import Field
from lungreg.io.images import from_sitk, placed, read_header, read_volume, to_sitk, write_volume
from lungreg.io.phases import find_phases
from lungreg.io.scans import load_labels, load_scan, require_true_hu
from lungreg.io.transforms import read_field, read_transform, write_field


@pytest.fixture(scope="module")
def ct(thorax):
    return thorax.inhale.cropped(np.s_[::2, ::2, ::2])


def with_voxels(volume, voxels):
    return Volume(voxels, volume.grid)


def assert_same(scan, volume):
    assert scan.grid.matches(volume.grid)
    np.testing.assert_array_equal(scan.voxels, volume.voxels)


def patch(path, offset, form, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(form, content, offset, *values)
    path.write_bytes(content)


def nrrd_header(sizes, spacing_mm=0.3):
    sizes, spacings = " ".join(map(str, sizes)), " ".join([str(spacing_mm)] * len(sizes))
    fields = f"dimension: {len(sizes.split())}\nsizes: {sizes}\nspacings: {spacings}"
    return f"NRRD0004\ntype: short\n{fields}\nendian: little\nencoding: raw\n\n".encode()


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd"])
@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "f4", "f8"])
def test_every_format_and_value_type_gives_the_same_scan(ct, tmp_path, suffix, dtype):
    write_volume(with_voxels(ct, ct.voxels.astype(dtype)), tmp_path / f"肺 é{suffix}")
    scan = load_scan(tmp_path / f"肺 é{suffix}")
    assert_same(scan, ct)
    assert scan.voxels.dtype == np.int16
    assert not scan.hu_doubt


@pytest.mark.parametrize("suffix", [".nrrd", ".nii", ".mha"])
def test_a_fourth_axis_of_length_one(ct, tmp_path, suffix):
    sitk.WriteImage(sitk.JoinSeries([to_sitk(ct)]), tmp_path / f"a{suffix}")
    assert_same(load_scan(tmp_path / f"a{suffix}"), ct)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("version", [1, 2])
def test_nifti_of_either_version_and_byte_order_with_scaled_values(ct, tmp_path, version, order):
    sform = (ct.grid.index_to_mm[:3] * [[-1], [-1], [1]]).ravel()
    dim = 3, *ct.grid.size, 1, 1, 1, 1
    if version == 1:
        header = struct.pack(
            f"{order}i36x8h14xh36x3f134xh24x12f16x4s4x", 348, *dim, 512, 352, 0.5, -1100, 2, *sform, b"n+1"
        )
    else:
        form = f"{order}i8sh2x8q88xq2d156xi48x12d48x"
        header = struct.pack(form, 540, b"n+2\0\r\n\x1a\n", 512, *dim, 544, 0.5, -1100, 2, *sform)
    (tmp_path / "a.nii").write_bytes(header + ((ct.voxels + 1100) * 2).astype(f"{order}u2").tobytes())
    assert_same(load_scan(tmp_path / "a.nii"), ct)


@pytest.mark.parametrize("codes", [(1, 1), (1, 0), (0, 1), (1, 2), (2, 1), (0, 0)])
@pytest.mark.parametrize("seed", range(4))
def test_of_niftis_two_orientations_the_one_that_itk_shows_is_taken(tmp_path, codes, seed):
    turn = Rotation.random(random_state=seed).as_matrix() if seed else np.eye(3)
    grid = Grid((4, 5, 6), (1, 2, 3), (7, -8, 9), turn * (1, 1, (-1) ** seed))
    write_volume(Volume(np.zeros(grid.shape, np.int16), grid), file := tmp_path / "a.nii")
    patch(file, 252, "<2h", *codes)
    patch(file, 280, "<12f", 0, 2, 0, 5, 1, 0, 0, 6, 0, 0, 3, 7)
    assert read_header(file).grid.matches(from_sitk(sitk.ReadImage(file)).grid)


def test_a_shear_is_read_from_nifti_and_never_dropped_on_writing(ct, tmp_path):
    write_volume(ct, file := tmp_path / "a.nii")
    patch(file, 280, "<12f", -2, 0, 0, 5, 0, -2, -1, 6, 0, 0, 3, 7)
    scan = load_scan(file)
    np.testing.assert_allclose(scan.grid.to_mm((1, 1, 10)), (-3, 6, 37))
    with pytest.raises(OutputError, match="shear"):
        write_volume(scan, tmp_path / "b.nii.gz")
    write_volume(scan, tmp_path / "b.nrrd")
    assert_same(load_scan(tmp_path / "b.nrrd"), scan)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz"])
@pytest.mark.parametrize("offset", [0, 1024])
@pytest.mark.parametrize("padding", [-2000, -2048, -3024, -32768, np.nan])
def test_padding_becomes_air_and_metal_is_capped(ct, tmp_path, padding, offset, suffix):
    stored, expected = (ct.voxels + offset).astype("f4" if np.isnan(padding) else "i2"), ct.voxels.copy()
    stored[:, :3], expected[:, :3] = padding, -1000
    stored[9, 20, 20], expected[9, 20, 20] = 30_000, 3071
    write_volume(with_voxels(ct, stored), tmp_path / f"a{suffix}")
    assert_same(load_scan(tmp_path / f"a{suffix}"), with_voxels(ct, expected))


@pytest.mark.parametrize("offset", [1000, 1024])
@pytest.mark.parametrize("dtype", ["i2", ">i2", "u2", "f4"])
def test_an_offset_is_found_and_the_callers_array_is_left_alone(ct, offset, dtype):
    hu = np.maximum(ct.voxels, -offset)
    stored = (hu + offset).astype(dtype)
    scan = load_scan(with_voxels(ct, stored))
    assert_same(scan, with_voxels(ct, hu))
    assert (scan.stored_offset_hu, scan.hu_doubt) == (offset, "")
    np.testing.assert_array_equal(stored, hu + offset)


@pytest.mark.parametrize(("offset", "cause"), [(1012, "do not settle"), (1065, "do not settle"), (170, "offset")])
def test_an_unsettled_offset_gives_no_densities(ct, offset, cause):
    with pytest.raises(InputError, match=cause):
        require_true_hu(load_scan(with_voxels(ct, ct.voxels + offset)))


def test_the_offset_of_a_real_scan_is_right_or_in_doubt(data):
    settled = 0
    for path in sorted(data.rglob("*.nrrd")):
        if "mask" not in path.name:
            volume = read_volume(path)
            assert load_scan(volume).hu_doubt == ""
            for offset in (1000, 1024):
                scan = load_scan(with_voxels(volume, np.maximum(volume.voxels + offset, 0)))
                assert scan.hu_doubt or scan.stored_offset_hu == offset, path
                settled += not scan.hu_doubt
    assert settled >= 14


@pytest.mark.parametrize("top", [1, 255, 1000, 4095])
def test_rescaled_values_are_refused_or_stretched(ct, top):
    scaled = with_voxels(ct, (ct.voxels.clip(-1000, 400) + 1000) / 1400 * top)
    with pytest.raises(InputError, match="The fixed scan is not a CT in HU: its values run from 0 to"):
        load_scan(scaled, "the fixed scan")
    scan = load_scan(scaled, need_hu=False)
    assert not scan.is_hu
    assert np.median(np.abs(scan.voxels - ct.voxels)) < 50


@pytest.mark.parametrize("kept", [0.002, 0.5, 0.99])
@pytest.mark.parametrize("name", ["a.nrrd", "z.nrrd", "a.nii", "z.nii.gz", "a.mha", "z.mha"])
def test_a_truncated_file_is_refused_by_name(ct, tmp_path, name, kept):
    sitk.WriteImage(to_sitk(ct), file := tmp_path / name, name.startswith("z"))
    os.truncate(file, int(kept * file.stat().st_size))
    with pytest.raises(InputError, match=rf"{name}\) is (truncated|damaged)"):
        load_scan(file)


@pytest.mark.parametrize("missing_bytes", [10, 50_000])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.h5"])
def test_a_file_that_does_not_fit_leaves_the_earlier_one(ct, tmp_path, name, missing_bytes):
    resource = pytest.importorskip("resource")
    write, item = (write_field, Field.identity(ct.grid)) if name == "a.h5" else (write_volume, ct)
    write(item, file := tmp_path / name)
    before, limits = file.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) - missing_bytes, limits[1]))
    try:
        with pytest.raises(OutputError, match=f"{name}: File too large"):
            write(item, file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_flipped_bit_in_a_compressed_nifti_is_found(ct, tmp_path):
    write_volume(ct, tmp_path / "a.nii")
    content = bytearray(gzip.compress((tmp_path / "a.nii").read_bytes(), 0))
    content[5000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load_scan(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.nrrd", b"", "is empty"),
        ("a.nrrd", b"some words", "not a NRRD"),
        ("a.nii", b"some words" * 99, "not a NIfTI"),
        ("a.mha", b"NDims = 93\nDimSize = 9 9 9\nElementType = MET_SHORT\nElementDataFile = LOCAL\n", "damaged"),
        ("case1_T00_s.img", bytes(999), "raw or Analyze"),
        ("a.nrrd", nrrd_header((200, 200, 1)), "is a 2D image"),
        ("a.nrrd", nrrd_header((200, 200, 3)), "has only 3 slices"),
        ("a.nrrd", nrrd_header((200, 200, 99), 0.001), "in millimetres"),
        ("a.nrrd", nrrd_header((200, 200, 99), 1000), "in millimetres"),
        ("a.nrrd", nrrd_header((200, 200, 99, 10)), "4D image of 10 volumes"),
        ("a.nrrd", nrrd_header((200, 200, 99, 99999)), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_scan_is_refused_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=rf"{name}\) .*{cause}"):
        load_scan(tmp_path / name)


def test_the_largest_scans_that_users_bring_are_allowed(tmp_path):
    (tmp_path / "a.nrrd").write_bytes(nrrd_header((1024, 1024, 1200)))
    assert read_header(tmp_path / "a.nrrd").grid.shape == (1200, 1024, 1024)


def test_reading_a_file_loads_no_heavy_library(thorax_files):
    code = "import sys, lungreg.io.phases as p; p.load_scan(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, thorax_files.inhale], text=True).split()
    assert not {"pydicom", "scipy", "numba"} & set(modules)


@pytest.mark.parametrize(
    ("labels", "dtype"), [((1, 2), "u1"), ((255, 7), "f4"), ((70_000, 3000), "i4"), ((-5, 3), "i2")]
)
def test_labels_on_another_grid_agree_with_itks_nearest_neighbour(thorax, ct, labels, dtype):
    lobes = Volume(np.array([0, *labels], dtype)[thorax.inhale_lungs.voxels], thorax.grid)
    grid = Grid((21, 30, 37), (7.1, 6.3, 9.7), (120, -90, -100), np.diag([-1, 1, 1]))
    reference = to_sitk(Volume(np.zeros(grid.shape, "u1"), grid))
    expected = from_sitk(sitk.Resample(to_sitk(lobes), reference, sitk.Transform(), sitk.sitkNearestNeighbor))
    found = load_labels(lobes, grid=grid)
    assert set(np.unique(found.voxels)) == {0, *labels}
    assert np.mean(found.voxels != expected.voxels) < 1e-4


def test_what_is_no_mask_is_refused_by_name(thorax):
    lungs = thorax.inhale_lungs
    for source, cause in [
        (with_voxels(lungs, 0 * lungs.voxels), "is empty: all"),
        (Volume(lungs.voxels, lungs.grid.shifted((0, 0, 900))), "is empty where its scan lies"),
        (thorax.inhale, "is an image and no label map"),
        (with_voxels(lungs, 0.7 * lungs.voxels), "holds fractions"),
        (lungs.voxels, "needs its geometry"),
    ]:
        with pytest.raises(InputError, match=f"^The lobe map .*{cause}"):
            load_labels(source, "the lobe map", lungs.grid)


@pytest.mark.parametrize("suffix", [".h5", ".nrrd", ".nii.gz", ".mha"])
def test_a_written_field_means_the_same_to_itk_and_comes_back(ct, tmp_path, suffix):
    grid = ct.grid.respaced(40)
    field = Field(np.random.default_rng(0).normal(0, 5, (*grid.shape, 3)), grid)
    write_field(field, file := tmp_path / f"a{suffix}")
    if suffix == ".h5":
        by_itk = sitk.ReadTransform(file)
    else:
        by_itk = sitk.DisplacementFieldTransform(sitk.ReadImage(file, sitk.sitkVectorFloat64))
    point = grid.to_mm((3, 2, 1))
    np.testing.assert_allclose(by_itk.TransformPoint(point), point + field.vectors_mm[1, 2, 3], atol=1e-3)
    np.testing.assert_array_equal(read_field(file).vectors_mm, field.vectors_mm)


def test_displacements_that_nifti_stores_in_ras_are_read_as_itk_reads_them(ct, tmp_path):
    grid = ct.grid.respaced(40)
    write_field(Field(np.full((*grid.shape, 3), (1, 2, 3)), grid), file := tmp_path / "a.nii")
    patch(file, 68, "<h", 1006)
    assert tuple(read_field(file).vectors_mm[0, 0, 0]) == sitk.ReadImage(file)[0, 0, 0] == (-1, -2, 3)


def test_another_tools_transform_becomes_a_field(ct, tmp_path):
    transform = sitk.Euler3DTransform((1, 2, 3), 0.1, 0.2, 0.3, (4, 5, 6))
    sitk.WriteTransform(transform, tmp_path / "a.tfm")
    point = ct.grid.to_mm((3, 2, 1))
    moved = point + read_transform(tmp_path / "a.tfm", ct.grid).vectors_mm[1, 2, 3]
    np.testing.assert_allclose(moved, transform.TransformPoint(point), atol=1e-3)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.seq.nrrd"])
def test_the_phases_of_a_4d_file(ct, tmp_path, name):
    volumes = [with_voxels(ct, ct.voxels + np.int16(n)) for n in range(3)]
    image, labels = sitk.JoinSeries([to_sitk(volume) for volume in volumes]), ["0", "1", "2"]
    if "seq" in name:
        image = placed(sitk.GetImageFromArray(np.stack([one.voxels for one in volumes], -1), True), ct.grid)
        image.SetMetaData("axis 0 index values", "0%25 30%25 60%25")
        labels = ["0%", "30%", "60%"]
    sitk.WriteImage(image, tmp_path / name)
    phases = find_phases(tmp_path / name).phases
    assert [phase.label for phase in phases] == labels
    for phase, volume in zip(phases, volumes, strict=True):
        assert_same(phase.load(), volume)


def test_the_phases_of_a_folder_follow_their_names_and_a_list_keeps_its_order(ct, tmp_path):
    for name in ("T10", "T2", "T0", "ct_avg", "MIP", "T0_mask"):
        write_volume(ct, tmp_path / f"{name}.nrrd")
    found = find_phases(tmp_path)
    assert [phase.label for phase in found.phases] == ["T0", "T2", "T10"]
    assert len(found.left_out) == 3
    listed = [tmp_path / f"{name}.nrrd" for name in ("T2", "MIP", "T0")]
    assert [phase.label for phase in find_phases([*listed, ct]).phases] == ["T2", "T0", "4"]
    with pytest.raises(InputError, match=r"only one scan, T2.*MIP: an average or a projection"):
        find_phases(listed[:2])
