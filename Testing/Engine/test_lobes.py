"""Lobes by name, from each tool's files, and in a registration."""

import itertools

import numpy as np
import pytest

import lungreg
from lungreg.analysis.regions.lobes import LOBES, LungPoints, lobe_called, lobe_labels, lobe_sources, name_lobes
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.volume import Volume
from lungreg.io.scans import load_scan
from lungreg.io.segmentations import write_segments
from lungreg.jobs.given_lobes import load_lobes
from Testing.Engine.lobe_maps import TOTAL_SEGMENTATOR, as_segments, breathing_lobes, cut_into_lobes, relabelled

IN_SLICER = [f"{lobe} lobe of {side} lung" for lobe, side in (("superior", "left"), ("inferior", "left"))]
IN_SLICER += [f"{lobe} lobe of right lung" for lobe in ("superior", "middle", "inferior")]


@pytest.fixture(scope="module")
def lobes(thorax):
    return breathing_lobes(thorax)


def register(thorax, **options):
    masks = {"fixed_mask": thorax.exhale_lungs, "moving_mask": thorax.inhale_lungs}
    return lungreg.register(thorax.exhale, thorax.inhale, **masks | {"transform": thorax.motion()} | options)


@pytest.fixture(scope="module")
def result(thorax):
    return register(thorax)


def inside_each(labels, points):
    return [points.inside(mask) for mask in as_segments(labels, LOBES).values()]


def names_of(masks, points, values):
    """The names that the lobes get under these label values, of which 0 leaves one out."""
    inside = {f"Label {value}": mask for value, mask in zip(values, masks, strict=True) if value}
    found = name_lobes(dict(sorted(inside.items())), points, "")
    return [found.get(f"Label {value}") for value in values]


def assert_named_under_any_numbering(lungs):
    random = np.random.default_rng(0)
    points = LungPoints(lungs)
    cuts = [inside_each(cut_into_lobes(lungs, slope), points) for slope in (0.0, 0.6, 1.3)]
    for masks, missing in itertools.product(cuts, (None, *range(5))):
        for values in (range(1, 6), range(10, 15), range(13, 18), random.permutation(5) + 1):
            values = [0 if n == missing else value for n, value in enumerate(values)]
            expected = [lobe if value else None for lobe, value in zip(LOBES, values, strict=True)]
            assert names_of(masks, points, values) == expected, values


def test_position_names_the_lobes_under_any_numbering_and_with_one_missing(thorax):
    assert_named_under_any_numbering(thorax.exhale_lungs)


def test_position_names_the_lobes_of_real_lungs(data):
    assert_named_under_any_numbering(lung_masks(load_scan(data / "dirlab10_2mm" / "exhale.nrrd")))


@pytest.mark.parametrize("missing", range(5))
def test_a_lobe_may_be_missing_from_the_lung_mask_too(thorax, lobes, missing):
    points = LungPoints(Volume(thorax.exhale_lungs.voxels * (lobes[0].voxels != missing + 1), thorax.grid))
    values = [0 if n == missing else value for n, value in enumerate((3, 5, 2, 1, 4))]
    assert names_of(inside_each(lobes[0], points), points, values) == [
        None if n == missing else lobe for n, lobe in enumerate(LOBES)
    ]


def test_after_a_lobectomy_a_known_numbering_names_the_lobes_that_fill_the_lung(thorax, lobes):
    points = LungPoints(thorax.exhale_lungs)
    filled = inside_each(relabelled(lobes[0], (2, 2, 4, 4, 5)), points)
    expected = [None, LOBES[1], None, *LOBES[3:]]
    assert names_of(filled, points, (0, 11, 0, 13, 14)) == expected


def test_other_regions_keep_their_names(thorax, lobes, result):
    mirrored = cut_into_lobes(relabelled(thorax.exhale_lungs, (2, 1)))
    for source, count in ((thorax.exhale_lungs, 2), (mirrored, 5)):
        found = load_lobes(source, result)
        assert list(found) == [f"Label {n + 1}" for n in range(count)]
        assert "keep their own names" in lobe_sources(found)


def test_names_are_read_in_each_tools_wording():
    for names in (TOTAL_SEGMENTATOR, IN_SLICER, ("LUL", "Lung_LLL", "RightSuperiorLobe", "Lung_RML", "R lower lobe")):
        assert tuple(map(lobe_called, names)) == LOBES
    assert not any(map(lobe_called, ("left lung", "right upper lobe tumour", "left lobe of liver", "right upper lung")))


def test_a_whole_body_label_map_gives_only_its_lobes(thorax, lobes, result, tmp_path):
    labels = relabelled(lobes[0], range(10, 15))
    labels.voxels[(labels.voxels == 0) & (thorax.exhale.voxels > 0)] = 5
    labels.save(tmp_path / "total.nii.gz")
    found = load_lobes(tmp_path / "total.nii.gz", result)
    assert tuple(found) == LOBES
    assert np.array_equal(lobe_labels(found, thorax.grid).voxels, lobes[0].voxels)
    assert "Label 13 is the right middle lobe" in lobe_sources(found)


def test_lobes_that_lost_their_place_are_refused_but_not_a_zone_or_a_lobe_on_another_grid(thorax, lobes, result):
    with pytest.raises(InputError, match="does not lie on the lungs"):
        load_lobes(Volume(lobes[0].voxels, thorax.grid.shifted((60, 45, 50))), result)
    slab = Volume(thorax.grid.points_mm()[..., 2] > 40, thorax.grid)
    assert list(load_lobes({"Apex": slab}, result)) == ["Apex"]
    assert list(load_lobes({"RLL": Volume(lobes[0].voxels == 5, thorax.grid.shifted(1))}, result)) == [LOBES[4]]


def test_a_folder_may_hold_other_organs_an_empty_lobe_and_the_other_scans_lobes(thorax, lobes, result, tmp_path):
    for name, mask in as_segments(relabelled(lobes[1], (1, 2, 3, 0, 5)), TOTAL_SEGMENTATOR).items():
        mask.save(tmp_path / f"{name}.nii.gz")
    thorax.inhale_lungs.save(tmp_path / "liver.nii.gz")
    found = load_lobes(tmp_path, result)
    assert list(found) == [*LOBES[:3], LOBES[4]]
    assert np.mean(found[LOBES[4]].voxels[lobes[0].voxels == 5]) > 0.93
    assert np.mean(lobes[0].voxels[found[LOBES[4]].voxels > 0] == 5) > 0.97


def test_propagated_lobes_fill_the_other_lungs_but_not_a_missing_lobes_place(thorax, lobes):
    short = Motion(*(field.scaled(0.7) for field in vars(thorax.motion()).values()))
    result, in_lungs = register(thorax, transform=short), thorax.inhale_lungs.voxels > 0
    found = load_lobes(lobes[0], result)
    whole = lobe_labels(result.lobes_on_moving(found), thorax.grid).voxels
    assert np.mean(whole[in_lungs] > 0) > 0.999
    del found[LOBES[3]]
    assert np.mean(lobe_labels(result.lobes_on_moving(found), thorax.grid).voxels[whole == 4] == 0) > 0.99


def test_a_segmentation_may_hold_the_lungs_beside_their_lobes(thorax, lobes, result, tmp_path):
    segments = as_segments(thorax.exhale_lungs, ("right lung", "left lung"))
    segments |= as_segments(lobes[0], [lobe.lower() for lobe in LOBES])
    write_segments(segments | {"ribs": Volume(thorax.exhale.voxels > 200, thorax.grid)}, tmp_path / "a.seg.nrrd")
    assert list(load_lobes(tmp_path / "a.seg.nrrd", result)) == [*LOBES, "right lung", "left lung"]


def test_position_outweighs_a_wrong_name_and_a_mirrored_file_is_refused(thorax, lobes, result):
    found = load_lobes(as_segments(lobes[0], ("LLL", "LUL", "RUL", "RML", "RLL")), result)
    assert np.array_equal(lobe_labels(found, thorax.grid).voxels, lobes[0].voxels)
    assert lobe_sources(found) == "By position, LLL is the left upper lobe; LUL is the left lower lobe."
    with pytest.raises(InputError, match="mirrored"):
        load_lobes(as_segments(cut_into_lobes(relabelled(thorax.exhale_lungs, (2, 1))), IN_SLICER), result)


def test_dice_is_that_of_the_warped_lobes_and_is_saved_with_them(thorax, lobes, tmp_path):
    still = Motion(Field.identity(thorax.grid), Field.identity(thorax.grid))
    given = {"fixed_lobes": relabelled(lobes[0], range(10, 15)), "moving_lobes": relabelled(lobes[1], (5, 1, 4, 0, 2))}
    result = lungreg.load(register(thorax, transform=still, **given).save(tmp_path / "result"))
    pairs = {lobe: [labels.voxels == n for labels in lobes] for n, lobe in enumerate(LOBES, 1) if n != 4}
    expected = {lobe: 2 * (a & b).sum() / (a.sum() + b.sum()) for lobe, (a, b) in pairs.items()}
    assert result.lobe_dice == pytest.approx(expected, abs=1e-4)
    assert np.array_equal(result.lobes[0].voxels, lobes[0].voxels)
    assert tuple(load_lobes(None, result)) == LOBES


def test_lobes_that_do_not_match_fail_their_check(thorax, lobes):
    for moving, status in ((lobes[1], "pass"), (cut_into_lobes(thorax.inhale_lungs, lower_share=0.2), "fail")):
        checks = register(thorax, fixed_lobes=lobes[0], moving_lobes=moving).checks
        assert {check.name: check.status for check in checks}["Lobe Dice"] == status


def test_lobes_that_would_mislead_a_registration_are_refused(thorax, lobes):
    for pair, cause in (
        ((lobes[0], None), "both scans"),
        (lobes[::-1], "exchanged"),
        ((lobes[0], lobes[0]), "same lobes"),
        ((lobes[0], thorax.inhale_lungs), "holds no lobes"),
    ):
        with pytest.raises(InputError, match=cause):
            register(thorax, fixed_lobes=pair[0], moving_lobes=pair[1])
