"""DICOM folders: their geometry and values, which series is meant, and what is refused."""

import copy
import os
import shutil
import tarfile

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from lungreg import Grid, InputError, Volume
from lungreg.io.dicom.series import read_series, series_meant, states_contrast
from lungreg.io.images import from_sitk, to_sitk
from lungreg.io.phase_labels import places
from lungreg.io.phase_order import breathing_order, shortest_cycle
from lungreg.io.phases import find_phases
from lungreg.io.points import load_points
from lungreg.io.scans import load_scan
from Testing.Engine.input_dicom import (
    bystanders,
    compressed,
    ct_slices,
    enhanced_ct,
    pixel_tags,
    save,
    save_export,
    spect,
    uneven_slices,
)


@pytest.fixture(scope="module")
def small(thorax):
    return thorax.inhale.cropped(np.s_[20:68:6, ::3, ::3])


def brighter(volume, hu):
    return Volume(volume.voxels + np.int16(hu), volume.grid)


def assert_same(scan, volume):
    assert scan.grid.matches(volume.grid)
    np.testing.assert_array_equal(scan.voxels, volume.voxels)


def assert_as_itk_reads_it(scan, folder):
    """Slice by slice: SimpleITK 2.5 turns a whole series upside down if SpacingBetweenSlices is negative."""
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    for k, (plane, file) in enumerate(zip(scan.voxels, files, strict=True)):
        image = sitk.ReadImage(file)
        np.testing.assert_array_equal(plane, sitk.GetArrayFromImage(image)[0])
        np.testing.assert_allclose(
            scan.grid.to_mm((9, 5, k)), image.TransformIndexToPhysicalPoint((9, 5, 0)), atol=1e-3
        )


def test_a_series_is_read_as_itk_reads_it_and_keeps_its_identity(small, tmp_path):
    slices = ct_slices(small)
    files = save(slices, tmp_path)
    scan = load_scan(tmp_path)
    assert_same(scan, small)
    assert_as_itk_reads_it(scan, tmp_path)
    assert_same(load_scan(files[3]), small)
    assert scan.dicom["PatientName"] == "Müller^Zoë"
    assert [one.sop_instance_uid for one in scan.dicom_slices] == [one.SOPInstanceUID for one in slices]
    assert "Müller" not in repr(scan)


@pytest.mark.parametrize("codec", ["RLE", "JPEG", "JPEG2000"])
def test_a_compressed_export_with_other_objects(small, tmp_path, codec):
    folder = save_export(small, tmp_path / "disc", codec)
    assert_same(load_scan(folder), small)
    assert_same(load_scan(folder / "DICOMDIR"), small)


@pytest.mark.parametrize("form", ["implicit", "big-endian", "deflated", "no preamble"])
def test_every_plain_encoding(small, tmp_path, form):
    for n, dataset in enumerate(ct_slices(small)):
        if form == "no preamble":
            del dataset.file_meta
            dataset.save_as(tmp_path / str(n), implicit_vr=True)
            continue
        if form == "big-endian":
            dataset.PixelData = dataset.pixel_array.astype(">i2").tobytes()
        dataset.file_meta.TransferSyntaxUID = {
            "implicit": uid.ImplicitVRLittleEndian,
            "big-endian": uid.ExplicitVRBigEndian,
            "deflated": uid.DeflatedExplicitVRLittleEndian,
        }[form]
        dataset.save_as(tmp_path / str(n), enforce_file_format=True)
    assert_same(load_scan(tmp_path), small)


def test_each_slice_has_its_own_rescale(small, tmp_path):
    slices = ct_slices(small)
    for k, dataset in enumerate(slices[2:], 2):
        stored = (small.voxels[k] + 1100 + k) * 4
        dataset.update({"RescaleSlope": 0.25, "RescaleIntercept": -1100 - k, **pixel_tags(stored.astype("<u2"))})
    save(slices, tmp_path)
    assert_same(load_scan(tmp_path), small)


def test_bits_above_those_stored_do_not_count(small, tmp_path):
    slices = ct_slices(small)
    for dataset in slices:
        dataset.update(pixel_tags(dataset.pixel_array.astype("<u2") | 0x8000) | {"BitsStored": 12, "HighBit": 11})
    save(slices, tmp_path)
    assert_same(load_scan(tmp_path), small)


def test_padding_that_is_stored_as_the_highest_value_becomes_air(small, tmp_path):
    slices = ct_slices(small)
    for dataset in slices:
        stored = dataset.pixel_array.astype("<u2")
        stored[0] = 65535
        dataset.update(pixel_tags(stored))
        dataset.add_new("PixelPaddingValue", "US", 65535)
    save(slices, tmp_path)
    assert (load_scan(tmp_path).voxels[:, 0] == -1000).all()


def test_a_multi_frame_image(small, tmp_path):
    (file,) = save([enhanced_ct([small])], tmp_path)
    scan = load_scan(file)
    assert_same(scan, small)
    assert [one.frame for one in scan.dicom_slices] == list(range(8, 0, -1))


def test_other_modalities_keep_their_values_and_are_no_ct(small, tmp_path):
    save(ct_slices(small, Modality="PT", RescaleSlope=100.5, RescaleIntercept=0), tmp_path)
    np.testing.assert_array_equal(read_series(series_meant(tmp_path)).voxels, (small.voxels + 1024) * 100.5)
    with pytest.raises(InputError, match="its modality is PT"):
        load_scan(tmp_path)


def test_gantry_tilt_puts_every_slice_where_its_tag_says(small, tmp_path):
    tilt = np.radians(15)
    axes = np.array([[1, 0, 0], [0, np.cos(tilt), -np.sin(tilt)], [0, 0, 1]]).T
    tilted = Volume(small.voxels, Grid(small.grid.shape, small.grid.spacing_mm, small.grid.origin_mm, axes))
    save(ct_slices(tilted), tmp_path)
    assert_same(load_scan(tmp_path), tilted)


def test_positions_rounded_to_one_decimal_are_even(small, tmp_path):
    slices = ct_slices(small)
    for dataset in slices:
        dataset.ImagePositionPatient = [f"{value:.1f}" for value in dataset.ImagePositionPatient]
    save(slices, tmp_path)
    assert np.abs(load_scan(tmp_path).grid.corners_mm() - small.grid.corners_mm()).max() < 0.06


def test_a_missing_slice_is_refused_with_its_neighbours(small, tmp_path):
    files = save(ct_slices(small), tmp_path)
    files[4].unlink()
    with pytest.raises(InputError, match=f"a missing slice: {files[3].name} .* and {files[5].name} "):
        load_scan(tmp_path)


def test_slices_off_an_even_stack_are_refused_by_name(small, tmp_path):
    slices = ct_slices(small)
    for k in range(5, 8):
        slices[k].ImagePositionPatient = [f"{x:.3f}" for x in small.grid.to_mm((1, 0, k))]
    files = save(slices, tmp_path)
    with pytest.raises(InputError, match=f"out of line: {files[4].name} "):
        load_scan(tmp_path)


def ramp_on(grid):
    return Volume(np.rint(grid.points_mm() @ (1, -2, 5)).astype(np.int16), grid)


THIN = Grid((61, 20, 24), (2, 2.5, 1), (3, -8, -30), [[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]])


@pytest.mark.parametrize(
    "kept",
    [np.r_[0:20:5, 20:40:2, 40:61:5], np.r_[0:12:4, 12:61:2], np.r_[0:30:3, 31:61:3], [0, 1, 7, 9, 19, 22, 30, 31, 36]],
    ids=["thin in the middle", "a few doubled gaps", "one odd gap", "any"],
)
def test_uneven_slices_are_resampled(tmp_path, kept):
    slices = uneven_slices(ramp_on(THIN), kept)
    save(slices, tmp_path)
    series = series_meant(tmp_path)
    volume = read_series(series)
    assert np.abs(volume.voxels - ramp_on(volume.grid).voxels).max() <= 1
    assert volume.grid.to_mm((0, 0, volume.grid.shape[0] - 1)) == pytest.approx(THIN.to_mm((0, 0, kept[-1])), abs=1e-4)
    assert [one.sop_instance_uid for one in series.sources] == [one.SOPInstanceUID for one in slices]


def test_landmark_indices_count_the_original_slices(thorax, tmp_path):
    kept = np.r_[10:30:2, 30:50]
    save(uneven_slices(thorax.inhale, kept), tmp_path)
    found = load_points([(5, 6, 4), (7, 8, 20)], frame="index0", grid=load_scan(tmp_path)).positions_mm
    assert found == pytest.approx(thorax.grid.to_mm([(5, 6, kept[4]), (7, 8, kept[20])]), abs=1e-3)


@pytest.mark.parametrize("lost", [[8], [7, 9], range(3, 12)])
def test_a_slice_missing_among_uneven_ones_is_refused(tmp_path, lost):
    slices = uneven_slices(ramp_on(THIN), np.r_[0:20:5, 20:40:2, 40:61:5])
    save([one for k, one in enumerate(slices) if k not in lost], tmp_path)
    with pytest.raises(InputError, match="a missing slice"):
        read_series(series_meant(tmp_path))


def test_two_passes_at_other_heights_are_not_taken_for_uneven_slices(tmp_path):
    shared = uid.generate_uid()
    passes = [ct_slices(ramp_on(THIN), SeriesInstanceUID=shared, AcquisitionNumber=n)[n::3] for n in range(2)]
    save(passes[0] + passes[1], tmp_path)
    with pytest.raises(InputError, match="holds 2 scans"):
        series_meant(tmp_path)


@pytest.mark.parametrize("also", [(), ("FrameOfReferenceUID", "StudyInstanceUID")])
def test_a_series_uid_for_each_slice(small, tmp_path, also):
    scans = [ct_slices(brighter(small, n), SeriesNumber=n) for n in range(2)]
    for dataset in scans[0] + scans[1]:
        dataset.update({keyword: uid.generate_uid() for keyword in ("SeriesInstanceUID", *also)})
    save(scans[0], tmp_path / "one")
    assert_same(load_scan(tmp_path / "one"), small)
    files = save(scans[0] + scans[1], tmp_path / "two")
    assert_same(load_scan(files[-1]), brighter(small, 1))
    with pytest.raises(InputError, match="holds 2 scans"):
        load_scan(tmp_path / "two")


@pytest.mark.parametrize("step", [1, -1])
def test_a_spect_is_stacked_by_the_sign_of_its_spacing(small, tmp_path, step):
    counts = brighter(small, 1100)
    files = save([spect(counts, step), *ct_slices(small)], tmp_path)
    assert_same(read_series(series_meant(files[0])), counts)
    assert_same(read_series(series_meant(tmp_path, functional=True)), counts)
    assert_same(load_scan(tmp_path), small)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"]}, "not been reconstructed"),
        ({"SpacingBetweenSlices": None}, "without SpacingBetweenSlices"),
        ({"SliceVector": [1, 2, 3, 4] * 2, "TimeSlotVector": [1] * 4 + [2] * 4}, "holds 2 scans"),
    ],
)
def test_a_spect_that_is_not_one_volume_is_refused(small, tmp_path, tags, cause):
    (file,) = save([spect(brighter(small, 1100), 1, **tags)], tmp_path)
    with pytest.raises(InputError, match=cause):
        series_meant(file)


@pytest.mark.parametrize("codec", [None, "RLE"])
def test_a_multi_frame_pet_is_rescaled_frame_by_frame(small, tmp_path, codec):
    dataset = enhanced_ct([small])
    dataset.update({"Modality": "PT", "SOPClassUID": uid.EnhancedPETImageStorage})
    (file,) = save([compressed(dataset, codec, None) if codec else dataset], tmp_path)
    assert_same(read_series(series_meant(file)), small)


@pytest.mark.parametrize("new_uid", [False, True])
def test_a_slice_exported_twice_counts_once(small, tmp_path, new_uid):
    slices = ct_slices(small)
    slices.append(copy.deepcopy(slices[2]))
    if new_uid:
        slices[-1].SOPInstanceUID = uid.generate_uid()
    save(slices, tmp_path)
    assert_same(load_scan(tmp_path), small)


def test_two_different_slices_in_one_place_are_refused_by_name(small, tmp_path):
    slices = ct_slices(small)
    slices.append(copy.deepcopy(slices[2]))
    slices[-1].PixelData = slices[3].PixelData
    files = save(slices, tmp_path)
    with pytest.raises(InputError, match="a doubled slice") as refusal:
        load_scan(tmp_path)
    assert f"{files[2].name} " in str(refusal.value)
    assert f"{files[-1].name} " in str(refusal.value)


@pytest.mark.parametrize("codec", [None, "RLE", "JPEG"])
@pytest.mark.parametrize("kept_bytes", [500, -100])
def test_a_truncated_file_is_refused_by_name(small, tmp_path, codec, kept_bytes):
    save_export(small, tmp_path / "ct", codec) if codec else save(ct_slices(small), tmp_path / "ct")
    last = series_meant(tmp_path / "ct").files[-1]
    os.truncate(last, kept_bytes % last.stat().st_size)
    with pytest.raises(InputError, match=f"truncated or damaged: .*{last.name}"):
        load_scan(tmp_path / "ct")


def test_a_header_that_claims_too_much_is_refused_before_any_pixel(small, tmp_path):
    save(ct_slices(small, Rows=60_000, Columns=60_000), tmp_path)
    with pytest.raises(InputError, match="too large: 60000×60000×8"):
        load_scan(tmp_path)


def test_the_ct_is_meant_among_its_by_products(small, tmp_path):
    coronal = from_sitk(sitk.PermuteAxes(to_sitk(small), [0, 2, 1]))
    other = brighter(small, 9)
    others = ct_slices(other, Modality="PT") + ct_slices(other, SeriesDescription="Thorax MIP") + ct_slices(coronal)
    save(ct_slices(small) + others + ct_slices(other)[:1] + bystanders(), tmp_path)
    assert_same(load_scan(tmp_path), small)


def test_several_scans_are_listed_and_a_listed_file_chooses_one(small, tmp_path):
    volumes = {"Maximum inspiration": small, "Expiration": brighter(small, 9)}
    save([one for name, volume in volumes.items() for one in ct_slices(volume, SeriesDescription=name)], tmp_path)
    with pytest.raises(InputError, match="holds 2 scans") as refusal:
        load_scan(tmp_path)
    assert "Müller" not in str(refusal.value)
    for name, volume in volumes.items():
        (line,) = [line for line in str(refusal.value).splitlines() if name in line]
        assert_same(load_scan(line.split("slices): ")[1]), volume)


def test_what_holds_no_scan_is_refused(small, tmp_path):
    with pytest.raises(InputError, match="holds no DICOM files"):
        load_scan(tmp_path)
    files = save(bystanders(), tmp_path)
    with pytest.raises(InputError, match="no slice of a scan"):
        load_scan(files[0])
    with pytest.raises(InputError, match="is a 2D image"):
        load_scan(save(ct_slices(small)[:1], tmp_path / "one")[0])


def labels_and_offsets(sources, small):
    """The phases of these tests differ by a constant, which tells them apart."""
    return [(one.label, int(np.median(one.load().voxels - small.voxels))) for one in find_phases(sources).phases]


@pytest.mark.parametrize(
    ("descriptions", "labels"),
    [
        (["4DCT, Gated, 0.0%", "4DCT, Gated, 5.0%", "4DCT, Gated, 40.0%"], ["0%", "5%", "40%"]),
        (["T=0%,PR=98% -> 3%", "T=30%,PR=28% -> 33%", "T=60%,PR=57% -> 62%"], ["0%", "30%", "60%"]),
        (["Resp 3.0 B30f 25% In", "Resp 3.0 B30f 75% Ex", "Resp 3.0 B30f 25% Ex"], ["25% In", "75% Ex", "25% Ex"]),
        (["0% In", "100% In", "100% Ex"], ["0% In", "100% In", "100% Ex"]),
        (["Inhale 0%", "Exhale 50%", "Inhale 90%"], ["0%", "50%", "90%"]),
        (["Inhale 0%", "30%", "50% exhale"], ["0%", "30%", "50%"]),
        ([f"0 - 90 % TRIGGER_DELAY {n}%" for n in (0, 10, 90)], ["0%", "10%", "90%"]),
        ([f"ASIR 40% T={n}%" for n in (0, 40, 60)], ["0%", "40%", "60%"]),
    ],
)
def test_phases_follow_their_labels_without_average_mip_and_free_breathing(small, tmp_path, descriptions, labels):
    names = [*descriptions, "Average CT 0-90%", "t-MIP", "Ave-IP(10) 0%_10%", "Thorax free breathing"]
    series = [ct_slices(brighter(small, n), SeriesDescription=name, SeriesNumber=9 - n) for n, name in enumerate(names)]
    save([one for slices in series for one in slices] + bystanders(), tmp_path)
    assert labels_and_offsets(tmp_path, small) == list(zip(labels, range(3), strict=True))
    assert len(find_phases(tmp_path).left_out) == 4


@pytest.mark.parametrize("shared", [{}, {"SeriesInstanceUID": "1.2.3"}], ids=["a series each", "one series"])
def test_siemens_phases_in_the_scan_options(small, tmp_path, shared):
    slices = []
    for n, percent in enumerate((0, 10, 60)):
        phase = ct_slices(brighter(small, n), SeriesDescription="Resp 0 - 90 %", SeriesNumber=9 - n, **shared)
        for k, dataset in enumerate(phase):
            dataset.ScanOptions = [f"TP{percent}PC{3900 + k}", "PULSTART_P0000PC"]
        slices += phase
    save(slices, tmp_path)
    assert labels_and_offsets(tmp_path, small) == [("0%", 0), ("10%", 1), ("60%", 2)]


@pytest.mark.parametrize(
    "names",
    [
        [f"Inhale {n}%" if n < 50 else f"Exhale {n}%" for n in range(0, 100, 10)],
        [f"Exhale {n}%" if 0 < n <= 50 else f"Inhale {n}%" for n in range(0, 100, 10)],
        ["0% In", "20% In", "60% In", "100% In", "80% Ex", "40% Ex"],
        ["0% In", "50% In", "100% In", "100% Ex", "50% Ex", "0% Ex"],
        ["CT_0%_in", "CT_50%_in", "CT_100%_in", "CT_50%_ex"],
    ],
)
def test_percentages_of_time_and_of_depth(names):
    ranks = [place.rank for place in places([[name] for name in names])]
    assert ranks == sorted(set(ranks))


@pytest.mark.parametrize("stored", [(0, 1, 2, 3, 4, 5), (0, 3, 1, 5, 2, 4), (0, 1, 3, 2, 5, 4)])
def test_where_names_do_not_settle_the_order_the_images_do(tmp_path, stored):
    """A ball goes round an ellipse, as a tumour with hysteresis does."""
    grid = Grid((20, 20, 8), 3, -28.5)
    for number, n in enumerate(stored):
        centre_mm = (-18, 3 * np.sin(n * np.pi / 3), 8 * np.cos(n * np.pi / 3))
        ball = 500 * np.tanh((14 - np.linalg.norm(grid.points_mm() - centre_mm, axis=-1)) / 4) - 400
        slices = ct_slices(Volume(ball, grid), SeriesNumber=number, SeriesDescription="Bin " + "ABCDEF"[n])
        save(slices, tmp_path / str(number))
    assert "".join(phase.label[-1] for phase in find_phases(tmp_path).phases) in ("ABCDEF", "AFEDCB")


def test_a_quick_inhale_and_a_slow_exhale_keep_their_order():
    depths = np.r_[np.arange(3) / 3, 1 - np.arange(7) / 7]
    assert shortest_cycle((depths[:, None] - depths) ** 2) == list(range(10))


@pytest.mark.parametrize(
    ("tags", "is_stated"),
    [
        ({}, False),
        ({"ContrastBolusAgent": "NONE"}, False),
        ({"ContrastBolusAgent": "Omnipaque"}, True),
        ({"ContrastBolusVolume": 80}, True),
    ],
)
def test_what_the_tags_say_of_contrast(small, tmp_path, tags, is_stated):
    save(ct_slices(small, **tags), tmp_path)
    assert states_contrast(load_scan(tmp_path)) is is_stated


@pytest.mark.parametrize("tag", ["TemporalPositionIdentifier", "ImageComments", "AcquisitionNumber", "InstanceNumber"])
def test_phases_within_one_series(small, tmp_path, tag):
    slices, shared = [], uid.generate_uid()
    for n in range(3):
        for k, dataset in enumerate(ct_slices(brighter(small, n), SeriesInstanceUID=shared)):
            dataset.update({tag: {"ImageComments": f"{30 * n}%", "InstanceNumber": 8 * n + k + 1}.get(tag, 9 + n)})
            slices.append(dataset)
    files = save(slices, tmp_path)
    assert [offset for _, offset in labels_and_offsets(tmp_path, small)] == [0, 1, 2]
    assert_same(load_scan(files[9]), brighter(small, 1))


def test_unsorted_cine_slices_are_not_taken_for_phases(small, tmp_path):
    slices, shared = [], uid.generate_uid()
    for n in range(3):
        for k, dataset in enumerate(ct_slices(brighter(small, n), SeriesInstanceUID=shared)):
            dataset.InstanceNumber = 3 * k + n + 1
            slices.append(dataset)
    save(slices, tmp_path)
    with pytest.raises(InputError, match="only one scan"):
        find_phases(tmp_path)


def test_phases_within_one_multi_frame_image(small, tmp_path):
    (file,) = save([enhanced_ct([brighter(small, n) for n in range(3)], [50, 0, 25])], tmp_path)
    assert labels_and_offsets(file, small) == [("0%", 1), ("25%", 2), ("50%", 0)]


def test_phases_named_by_every_one_of_their_files(small, tmp_path):
    files = save([one for n in range(2) for one in ct_slices(brighter(small, n), SeriesNumber=n)], tmp_path)
    assert labels_and_offsets(files, small) == [("series 0", 0), ("series 1", 1)]


@pytest.mark.parametrize(
    ("tags", "cause"), [({"ConvolutionKernel": "B70"}, "not the phases of one breath"), ({"PatientID": "9"}, "patient")]
)
def test_two_4dcts_are_not_mixed(small, tmp_path, tags, cause):
    series = [ct_slices(small, SeriesDescription=f"{n}%", **extra) for n in (0, 50) for extra in ({}, tags)]
    save([one for slices in series for one in slices], tmp_path)
    with pytest.raises(InputError, match=cause):
        find_phases(tmp_path)


def test_a_real_4dct_as_it_comes_and_shuffled_into_one_folder(data, tmp_path):
    with tarfile.open(data / "4dct_dicom.tar.xz") as archive:
        archive.extractall(tmp_path / "tidy", filter="data")
    files = sorted((tmp_path / "tidy").rglob("*.dcm"))
    (tmp_path / "heap").mkdir()
    for n, file in zip(np.random.default_rng(0).permutation(len(files)), files, strict=True):
        shutil.copy(file, tmp_path / "heap" / str(n))
    assert pydicom.dcmread(files[-1]).SeriesDescription == "90.0%"
    for folder in ("tidy", "heap"):
        phases = find_phases(tmp_path / folder).phases
        assert [phase.label for phase in phases] == [f"{percent}%" for percent in range(0, 100, 10)]
        assert_as_itk_reads_it(phases[-1].load(), files[-1].parent)
    shuffled = np.random.default_rng(1).permutation(10)
    order = shuffled[breathing_order([phases[n].stored for n in shuffled])]
    assert set(np.diff(order) % 10) in ({1}, {9})
    unscaled = load_scan(brighter(phases[-1].load(), 1024))
    assert (unscaled.stored_offset_hu, unscaled.hu_doubt) == (1024, "")
