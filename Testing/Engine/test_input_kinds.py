"""Each kind of input that users bring, through the command line: for both methods, and for ventilation."""

import csv
import functools
import html
import os
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

import lungreg
from lungreg import Volume
from lungreg.cli import run
from lungreg.geometry.field_algebra import move_points
from lungreg.io.images import read_volume, to_sitk, write_volume
from lungreg.io.points import load_points, write_points
from Testing.Engine import input_variants as kinds
from Testing.Engine.input_dicom import ct_slices, save
from Testing.Engine.input_variants import JOBS, Run, Side

SAME_MM = 0.2
SOUND_MM = 0.6  # a quarter of a voxel; the landmarks start 5 mm apart
METHODS = ("tree", "supervoxel")
every_job = pytest.mark.parametrize("job", JOBS)


def named(variant):
    return variant.__name__


@pytest.fixture(scope="module")
def pair(thorax):
    """Inhale and exhale of a child, since the time that a run takes follows the size of the chest."""
    shrunk = np.diag([0.6, 0.6, 0.6, 1])
    grid = thorax.grid.transformed(shrunk)
    return [
        Side(Volume(scan.voxels, grid), Volume(lungs.voxels, grid), 0.6 * landmarks)
        for scan, lungs, landmarks in (
            (thorax.inhale, thorax.inhale_lungs, thorax.inhale_landmarks),
            (thorax.exhale, thorax.exhale_lungs, thorax.exhale_landmarks),
        )
    ]


@pytest.fixture(scope="module")
def clean(pair, tmp_path_factory):
    return functools.cache(lambda job: Run.of(job, *pair, tmp_path_factory.mktemp("clean")))


@pytest.fixture(scope="module")
def varied(pair, tmp_path_factory):
    """The inputs of a variant are made once, for all jobs."""

    @functools.cache
    def inputs(variant):
        folder = tmp_path_factory.mktemp(f"{variant.__name__} 肺")
        return *variant(*pair, folder), folder

    return functools.cache(lambda job, variant: Run.of(job, *inputs(variant)))


@pytest.fixture
def refusal(pair, tmp_path, capfd):
    """The one message with which a job refuses its input."""

    def refused(job, inhale, *options, exhale=pair[1]):
        capfd.readouterr()
        result = Run.of(job, inhale, exhale, tmp_path, *options)
        message = capfd.readouterr().err
        assert (result.status, result.folder.exists()) == (2, False)
        assert re.fullmatch(r"Error: .*\n(  .*\n)*", message)
        return message

    return refused


def least_jacobian(result):
    """By SimpleITK, whose filter takes no notice of a direction matrix: the vectors are turned to the grid's axes."""
    field = result.transform().GetDisplacementField()
    along_axes = sitk.GetArrayFromImage(field) @ np.linalg.inv(np.reshape(field.GetDirection(), (3, 3))).T
    image = sitk.GetImageFromArray(along_axes, isVector=True)
    image.SetSpacing(field.GetSpacing())
    return sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(image)).min()


@every_job
def test_the_clean_pair_is_registered(clean, pair, job):
    assert np.linalg.norm(pair[0].landmarks_mm - pair[1].landmarks_mm, axis=1).mean() > 4
    assert clean(job).status == 0
    assert clean(job).errors_mm().mean() < 0.4


@pytest.mark.parametrize("variant", kinds.SAME, ids=named)
@every_job
def test_same_result(clean, varied, job, variant):
    result = varied(job, variant)
    assert result.status == 0
    assert result.distance_mm(clean(job)) < SAME_MM
    assert least_jacobian(result) > 0
    if job == "ventilation":
        expected = clean(job).ventilation()
        assert np.abs(result.ventilation() - expected).mean() < 0.03 * expected.mean()


@pytest.mark.parametrize("variant", kinds.RESAMPLED, ids=named)
@every_job
def test_sound_result_on_the_grid_that_its_name_says(varied, job, variant):
    result = varied(job, variant)
    assert result.status == 0
    assert result.errors_mm().mean() < SOUND_MM
    on_exhale = job == "ventilation"
    for name in ("ventilation", "exhale_lungs") if on_exhale else ("moving_on_fixed",):
        written = read_volume(result.folder / f"{name}.nrrd")
        assert written.grid.matches((result.exhale if on_exhale else result.inhale).scan.grid)


@pytest.mark.parametrize("variant", kinds.PARTIAL, ids=named)
@every_job
def test_sound_field_where_both_scans_have_lung(varied, pair, job, variant):
    result = varied(job, variant)
    seen = kinds.still_seen(pair[1], result.exhale)
    assert 40 < seen.sum() < len(seen)
    assert result.errors_mm()[seen].mean() < SOUND_MM
    assert least_jacobian(result) > 0
    assert result.status == 0 or variant is kinds.collapse  # where the lungs differ that much, a check may say so


@pytest.mark.parametrize(
    ("job", "variant", "words"),
    [
        ("tree", kinds.cut_off, r"2\d% of the lungs .* at the base, is not covered"),
        ("supervoxel", kinds.one_lung, "[Oo]nly the right lung"),
        ("ventilation", kinds.collapse, r"\d+% of the lungs .* no air"),
    ],
    ids=["cut off", "one lung", "collapse"],
)
def test_summary_and_report_say_what_is_not_covered(varied, job, variant, words):
    result = varied(job, variant)
    (message,) = [check["message"] for check in result.summary["checks"] if check["name"] == "Coverage"]
    assert re.search(words, message)
    assert run(["report", result.folder]) == result.status
    assert message in html.unescape((result.folder / "report.html").read_text("utf-8"))


def test_the_summary_names_the_offsets(varied):
    inputs = varied("ventilation", kinds.offsets).summary["inputs"]
    assert [inputs[name]["stored_offset_hu"] for name in ("inhale", "exhale")] == [1000, 1024]


def test_an_unsettled_offset_gives_motion_but_no_ventilation(pair, clean, refusal, tmp_path):
    inhale = pair[0].with_voxels(pair[0].scan.voxels + 1012)
    assert re.search(r"inhale.nrrd.*air .* and blood .* do not settle", refusal("ventilation", inhale))
    assert Run.of("tree", inhale, pair[1], tmp_path).distance_mm(clean("tree")) < SAME_MM


def rescaled(side, top, dtype):
    return side.with_voxels(((side.scan.voxels.clip(-1000, 400) + 1000) / 1400 * top).astype(dtype))


def like_mr(side):
    shading = np.linspace(0.5, 1.5, side.scan.grid.shape[1])[:, None]
    return side.with_voxels((0.6 * shading * (side.scan.voxels + 1024)).astype("u2"))


def without_lungs(side):
    inside = ndimage.binary_dilation(side.lungs.voxels, iterations=3)
    return side.with_voxels(np.where(inside, np.int16(40), side.scan.voxels))


@every_job
def test_what_is_no_lung_ct_is_refused(pair, refusal, job):
    inhale = pair[0]
    for side, cause in [
        (rescaled(inhale, 1, "f4"), "inhale.nrrd. is not a CT in HU: its values run from 0 to 1,"),
        (rescaled(inhale, 255, "u1"), "inhale.nrrd. is not a CT in HU: its values run from 0 to 255,"),
        (like_mr(inhale), "not a CT in HU.*MR"),
        (without_lungs(inhale), "No lungs were found in the (fixed|first) scan"),
        (inhale.with_voxels(0 * inhale.scan.voxels), "a constant image"),
    ]:
        assert re.search(cause, refusal(job, side))


def mask_options(job, masks, folder):
    files = [folder / f"{name}_mask.nrrd" for name in ("inhale", "exhale")]
    for mask, file in zip(masks, files, strict=True):
        write_volume(mask, file)
    return ["--masks", *files] if job == "ventilation" else ["--fixed-mask", files[0], "--moving-mask", files[1]]


@every_job
def test_with_masks_other_values_give_motion_only(pair, refusal, tmp_path, job):
    inhale, exhale = rescaled(pair[0], 1, "f4"), like_mr(pair[1])
    options = mask_options(job, [side.lungs for side in pair], tmp_path)
    if job == "ventilation":
        assert "not a CT in HU" in refusal(job, inhale, *options, exhale=exhale)
    else:
        assert Run.of(job, inhale, exhale, tmp_path, *options).errors_mm().mean() < SOUND_MM


@every_job
def test_masks_on_another_grid_with_any_labels(pair, clean, tmp_path, job):
    masks = []
    for side, labels in zip(pair, (np.array([0, 3000, 7], "i2"), np.array([0, 255, 255], "f4")), strict=True):
        mask = Volume(labels[side.lungs.voxels], side.lungs.grid)
        masks.append(kinds.restored(mask.cropped(mask.bounding_box()), (1, 2, 0), (-1, 1, 1)))
    result = Run.of(job, *pair, tmp_path, *mask_options(job, masks, tmp_path))
    assert result.distance_mm(clean(job)) < SAME_MM
    used = read_volume(result.folder / ("exhale_lungs.nrrd" if job == "ventilation" else "moving_lungs.nrrd"))
    np.testing.assert_array_equal(used.voxels, pair[1].lungs.voxels)


@every_job
def test_an_empty_mask_is_refused_by_name(pair, refusal, tmp_path, job):
    masks = pair[0].lungs, Volume(0 * pair[1].lungs.voxels, pair[1].lungs.grid)
    assert "exhale_mask.nrrd) is empty" in refusal(job, pair[0], *mask_options(job, masks, tmp_path))


@every_job
def test_bad_files_and_folders_are_refused_by_name(pair, refusal, tmp_path, job):
    image = to_sitk(pair[0].scan)
    sitk.WriteImage(image[:, :, 30], tmp_path / "slice.nrrd")
    sitk.WriteImage(sitk.Compose([sitk.Cast(image, sitk.sitkUInt8)] * 3), tmp_path / "colour.mha")
    for name in ("cut.nii.gz", "cut.mha"):
        sitk.WriteImage(image, tmp_path / name)
        os.truncate(tmp_path / name, 100_000)
    slab = pair[0].scan.cropped(np.s_[20:28, :, :])
    save(ct_slices(slab) + ct_slices(slab), tmp_path / "two")
    gappy = save(ct_slices(slab), tmp_path / "gap")
    gappy[3].unlink()
    for name, cause in {
        "slice.nrrd": "is a 2D image",
        "colour.mha": "RGB",
        "cut.nii.gz": "is truncated",
        "cut.mha": "is truncated",
        "absent.nrrd": "does not exist",
        "two": "holds 2 scans. Choose one.*\n.*series.*\n.*series",
        "gap": f"has a missing slice: {gappy[2].name} .* {gappy[4].name} ",
    }.items():
        assert re.search(rf"{name}\) .*{cause}", refusal(job, replace(pair[0], file=tmp_path / name)))


def test_either_order_gives_the_same_map(clean, tmp_path):
    first = clean("ventilation")
    assert run(["ventilation", first.exhale.file, first.inhale.file, "-o", tmp_path]) == 0
    maps = [read_volume(folder / "ventilation.nrrd").voxels for folder in (first.folder, tmp_path)]
    np.testing.assert_array_equal(*maps)


@pytest.mark.parametrize("method", METHODS)
def test_a_scan_against_itself_gives_the_identity(pair, tmp_path, method):
    stored_otherwise = replace(pair[0], scan=kinds.restored(pair[0].scan, (1, 2, 0), (1, -1, 1)))
    result = Run.of(method, pair[0], stored_otherwise, tmp_path)
    for inverse in (False, True):
        assert np.abs(sitk.GetArrayFromImage(result.transform(inverse).GetDisplacementField())).max() < 0.05


def test_the_same_scan_twice_is_not_called_ventilation(pair, refusal):
    assert "no breath" in refusal("ventilation", pair[1]).lower()


@pytest.mark.parametrize("method", METHODS)
def test_swapping_the_scans_swaps_the_transforms(pair, clean, tmp_path, method):
    swapped = Run.of(method, pair[1], pair[0], tmp_path)
    for inverse, side in zip((False, True), pair, strict=True):
        transforms = clean(method).transform(inverse), swapped.transform(not inverse)
        landed = np.array([[one.TransformPoint(point) for point in side.landmarks_mm] for one in transforms])
        assert np.linalg.norm(landed[0] - landed[1], axis=1).mean() < SAME_MM


@pytest.mark.parametrize(("seed", "method"), list(enumerate(2 * METHODS)))
def test_motion_does_not_depend_on_how_the_voxels_are_stored(pair, clean, seed, method):
    random = np.random.default_rng(seed)
    turn = kinds.rigid(shift_mm=random.uniform(-999, 999, 3))
    turn[:3, :3] = Rotation.from_rotvec(random.normal(0, 0.1, 3)).as_matrix()
    sides = [side.moved(turn) for side in pair]
    scans = [kinds.restored(side.scan, random.permutation(3).tolist(), random.choice([-1, 1], 3)) for side in sides]
    forward = lungreg.register(*scans, method=method).motion.forward
    landed = sides[1].in_world(move_points(forward, sides[0].in_world(pair[0].landmarks_mm)), inverse=True)
    assert np.linalg.norm(landed - clean(method).landed_mm(), axis=1).mean() < SAME_MM


@pytest.mark.parametrize("box", [np.s_[44:52, :, :], np.s_[1:68, 3:74, 2:-6]], ids=["8 slices", "prime sizes"])
@every_job
def test_thin_and_odd_volumes(pair, tmp_path, job, box):
    inhale, exhale = (replace(side, scan=side.scan.cropped(box)) for side in pair)
    result = Run.of(job, inhale, exhale, tmp_path)
    seen = inhale.scan.grid.contains(inhale.landmarks_mm) & exhale.scan.grid.contains(exhale.landmarks_mm)
    before_mm = np.linalg.norm(inhale.landmarks_mm - exhale.landmarks_mm, axis=1)
    assert result.errors_mm()[seen].mean() < before_mm[seen].mean() / 2
    assert least_jacobian(result) > 0


def test_contrast_agent_never_enters_a_density_map(clean, varied, refusal):
    result = varied("ventilation", kinds.contrast_agent)
    assert result.summary["ventilation"]["contrast"] == "inhale"
    assert result.ventilation().mean() == pytest.approx(clean("ventilation").ventilation().mean(), rel=0.1)
    assert "contrast" in refusal("ventilation", result.inhale, "--map", "density")


def test_landmarks_in_every_form_land_in_the_same_place(clean, tmp_path, capfd):
    result = clean("tree")
    points, grid = result.inhale.landmarks_mm, result.inhale.scan.grid
    for name in ("a.mrk.json", "a.fcsv"):
        write_points(points, tmp_path / name)
    rows = [";".join(f"{x:.4f}".replace(".", ",") for x in row) for row in points * (-1, -1, 1)]
    (tmp_path / "a.csv").write_text("\n".join(["Case 1;;", "R;A;S", *rows]))
    np.savetxt(tmp_path / "a.txt", grid.to_index(points) + 1, "%.4f", "\t")

    def apply(name, *options):
        return run(
            ["apply", result.folder, tmp_path / name, "--to", "moving", "-o", tmp_path / f"{name}.csv", *options]
        )

    assert apply("a.txt") == 2
    assert "--frame" in capfd.readouterr().err
    for name in ("a.mrk.json", "a.fcsv", "a.csv", "a.txt"):
        assert apply(name, "--frame", "index1") == 0
        np.testing.assert_allclose(load_points(tmp_path / f"{name}.csv").positions_mm, result.landed_mm(), atol=0.01)
    write_points(result.exhale.landmarks_mm[1:], tmp_path / "b.csv")
    assert run(["report", result.folder, "--points", tmp_path / "a.csv", tmp_path / "b.csv"]) == 2
    assert f"has {len(points)} points, but" in capfd.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_paths_that_are_not_utf8(pair, clean, tmp_path):
    folder = tmp_path / os.fsdecode("Müller".encode("latin-1"))
    inhale, exhale = pair[0].saved(folder / f"{folder.name}.nrrd"), pair[1].saved(folder / "exhale.mhd")
    assert Run.of("ventilation", inhale, exhale, folder, "--quiet").status == 0
    assert run(["report", folder / "ventilation", "--quiet"]) == 0
    maps = [
        read_volume(home / "ventilation.nrrd").voxels for home in (folder / "ventilation", clean("ventilation").folder)
    ]
    np.testing.assert_array_equal(*maps)


def test_names_stay_text_in_the_report_and_in_tables(pair, tmp_path):
    sides = [
        replace(side, file=save(ct_slices(side.scan, PatientName="<script>p()</script>"), tmp_path / f"<i>{n}")[0])
        for n, side in enumerate(pair)
    ]
    folder = Run.of("ventilation", *sides, tmp_path).folder
    lobes = to_sitk(pair[1].lungs)
    for n, name in enumerate(["<script>s()</script>", "=1+1"]):
        for key, value in {"ID": n, "Name": name, "LabelValue": n + 1, "Layer": 0}.items():
            lobes.SetMetaData(f"Segment{n}_{key}", str(value))
    sitk.WriteImage(lobes, tmp_path / "lobes.seg.nrrd")
    assert run(["report", folder, "--lobes", tmp_path / "lobes.seg.nrrd", "--name-patient"]) == 0
    page = (folder / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;s()" in page
    assert "&lt;script&gt;p()" in page
    tables = [file.read_text("utf-8-sig").splitlines() for file in folder.glob("*.csv")]
    cells = {cell for table in tables for row in csv.reader(table) for cell in row}
    assert "'=1+1" in cells
    assert "=1+1" not in cells
