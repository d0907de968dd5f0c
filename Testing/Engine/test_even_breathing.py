"""The map of one even breath, on the phantom in a cine 4DCT and on real scans."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import lungreg
from lungreg.analysis.checks.sorting import SORTING, slab_boundaries
from lungreg.analysis.ventilation.all_phases import along_the_breath
from lungreg.analysis.ventilation.map_checks import AGREEMENT, BANDS
from lungreg.analysis.ventilation.maps import Mapper
from lungreg.analysis.ventilation.pair import Matched
from lungreg.analysis.ventilation.slices import Slices, heights_along, slice_normal
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.settings.maps import MAPS, MapSettings
from Testing.Benchmarks.map_quality import band_ratio, negative_share, rank_correlation

DEPTHS = (1.1, 0.8, 1.15, 0.85, 1.2, 0.8, 1.1)


@pytest.fixture(scope="module")
def even(thorax):
    return lungreg.ventilation(thorax.exhale, thorax.inhale)


@pytest.fixture(scope="module")
def cine(thorax):
    return thorax.with_depths(np.resize(np.repeat(DEPTHS, 7), thorax.grid.shape[0]))


@pytest.fixture(scope="module")
def uneven(thorax, cine):
    return lungreg.ventilation(thorax.exhale, cine.inhale)


def again(result, exhale=None, **options):
    return lungreg.ventilation(exhale or result.exhale, result.inhale, transform=result.motion, **options)


def pair_of(result):
    return Matched.of((result.exhale, result.inhale), (result.exhale_lungs, result.inhale_lungs), result.motion.forward)


def failed(result):
    return {check.name for check in result.checks if check.status == "fail"}


def likeness(first, second):
    return rank_correlation(first, second.ventilation, second.exhale_lungs)


def test_slabs_are_taken_out_and_a_map_that_keeps_them_fails(even, uneven):
    banded = again(uneven, even_breathing=False)
    assert likeness(uneven, even) > max(0.8, likeness(banded, even) + 0.1)
    assert band_ratio(uneven) < 1.5 < 2.5 < band_ratio(banded)
    assert uneven.passed
    assert BANDS in failed(banded)
    assert uneven.figures["map_sum_ml"] == pytest.approx(uneven.figures["jacobian_sum_ml"], rel=0.06)
    assert banded.figures["slice_depths"] == []


def test_the_depths_are_those_of_the_slabs(thorax, cine, uneven):
    levels_mm, depths = (np.array(uneven.figures[name]) for name in ("slice_levels_mm", "slice_depths"))
    lungs = thorax.exhale_lungs.voxels > 0
    slices = np.flatnonzero(lungs.any(axis=(1, 2)))
    middles = np.array(
        [thorax.grid.points_mm(lungs & (np.arange(len(lungs)) == k)[:, None, None]).mean(0) for k in slices]
    )
    true = cine.depths[np.rint(thorax.grid.to_index(thorax.move(middles, 0, 0.5))[:, 2]).astype(int)]
    assert np.corrcoef(np.interp(middles[:, 2], levels_mm, depths)[8:-12], true[8:-12])[0, 1] > 0.7


def test_every_kind_of_map_is_evened(even, uneven):
    def maps(result, **options):
        mapper = Mapper(pair_of(result), MapSettings(**options))
        return np.array([mapper.map(name, even.exhale_lungs).values.voxels[inside] for name in MAPS])

    inside = even.exhale_lungs.voxels > 0
    wanted = maps(even)
    errors = [
        (found / found.mean(axis=1, keepdims=True) - wanted / wanted.mean(axis=1, keepdims=True)).std(axis=1)
        for found in (maps(uneven), maps(uneven, even_breathing=False))
    ]
    assert (errors[0] < 0.9 * errors[1]).all()


def test_an_even_breath_keeps_its_map_and_its_defect(thorax, even):
    plain = again(even, even_breathing=False)
    ranks = [rank_correlation(each, thorax.ventilation, thorax.exhale_lungs) for each in (even, plain)]
    assert ranks[0] > ranks[1] - 0.005
    assert band_ratio(even) == pytest.approx(band_ratio(plain), abs=0.1)
    defect = np.linalg.norm(thorax.grid.points_mm() - thorax.anatomy.defect_mm, axis=-1) < 10
    assert even.ventilation.voxels[defect] == pytest.approx(plain.ventilation.voxels[defect], abs=0.003)
    assert even.figures["slice_depths"] == pytest.approx(np.ones(len(even.figures["slice_depths"])), abs=0.03)
    assert even.figures["unknown_share"] == 0


def test_a_slab_without_a_breath_is_unknown_and_not_dead(thorax):
    levels_mm = thorax.grid.to_mm([(*(thorax.grid.size[:2] / 2), k) for k in range(thorax.grid.shape[0])])[:, 2]
    slab = abs(levels_mm - 40) < 20
    result = lungreg.ventilation(thorax.exhale, thorax.with_depths(np.where(slab, 0, 1)).inhale)
    lungs, reliability = result.exhale_lungs.voxels > 0, result.reliability.voxels
    core, far = (lungs & where[:, None, None] for where in (abs(levels_mm - 40) < 10, abs(levels_mm - 40) > 40))
    assert np.mean(reliability[core] == 0) > 0.9
    assert reliability[far].min() > 0
    assert np.median(reliability[far]) > 0.8
    assert result.ventilation.voxels[core].mean() > 0.7 * result.figures["mean"]
    assert result.figures["unknown_share"] == pytest.approx(np.mean(reliability[lungs] == 0), abs=1e-3)
    assert any("no usable breath" in note for note in result.figures["notes"])


def shaded(result, pattern):
    x, y, z = np.moveaxis(result.exhale.grid.points_mm(), -1, 0)
    return Volume(result.exhale.voxels + np.rint(pattern(x, y, z)).astype(np.int16), result.exhale.grid)


@pytest.mark.parametrize("pattern", [lambda x, y, z: 40 * np.sin(y / 60), lambda x, y, z: 60 * (x / 100) ** 2 - 30])
def test_shading_is_taken_out(even, pattern):
    result = again(even, shaded(even, pattern))
    assert result.passed
    assert result.figures["shading_hu"] > 8
    assert likeness(result, even) > 0.75


def test_densities_that_contradict_the_motion_fail_a_check(even):
    blotched = shaded(even, lambda x, y, z: 150 * np.sin(x / 20) * np.sin(y / 16) * np.sin(z / 22))
    assert AGREEMENT in failed(again(even, blotched, map="combined", contrast="none"))
    assert AGREEMENT not in failed(again(even, blotched, map="jacobian"))


@pytest.mark.parametrize("count", [1, 2, 4])
def test_doubled_slices_are_measured_whole(thorax, count):
    slices = np.r_[:40, 40 - count : thorax.grid.shape[0] - count]
    found = slab_boundaries(Volume(thorax.exhale.voxels[slices], thorax.grid), thorax.exhale_lungs.voxels[slices] > 0)
    worst = max(found, key=lambda boundary: boundary.jump_mm)
    assert (worst.jump_mm, worst.is_copied) == (pytest.approx(count * 4.2), True)
    assert thorax.grid.to_index(worst.point_mm)[2] == pytest.approx(39.5)


@pytest.mark.parametrize("count", [2, -2], ids=["doubled", "missing"])
def test_slices_that_slip_fail_a_check_and_keep_the_maps_level(thorax, even, count):
    slices = np.r_[:40, 40 - count : thorax.grid.shape[0]]
    grid = replace(thorax.grid, shape=(len(slices), *thorax.grid.shape[1:]))
    result = lungreg.ventilation(Volume(thorax.exhale.voxels[slices], grid), thorax.inhale, preset="fast")
    assert SORTING in failed(result)
    assert result.figures["mean"] == pytest.approx(even.figures["mean"], rel=0.2)
    assert not result.reliability.voxels[40].any()


def test_the_line_through_all_phases_has_less_noise_and_no_hysteresis(even):
    pair, random = pair_of(even), np.random.default_rng(0)
    loop = 0.05 * np.sin(pair.grid.points_mm()[..., 1] / 20).astype(np.float32)

    def phase(share):
        depth, noise = (1 - np.cos(2 * np.pi * share)) / 2, random.normal(0, 0.02, pair.grid.shape).astype(np.float32)
        jacobian = 1 + depth * (pair.jacobian - 1) + np.sin(2 * np.pi * share) * loop + noise
        return replace(pair, jacobian=jacobian, inhale=pair.exhale + depth * (pair.inhale - pair.exhale))

    whole = along_the_breath(phase(0.5), [phase(n / 10) for n in (1, 2, 3, 4, 6, 7, 8, 9)])
    assert (whole.jacobian - pair.jacobian)[pair.parenchyma].std() < 0.019
    assert np.abs(whole.inhale - pair.inhale)[pair.parenchyma].mean() < 0.002


def test_a_4dct_is_mapped_from_all_its_phases(thorax, even):
    phases = [thorax.exhale, thorax.scan(0.3), thorax.inhale, thorax.scan(0.7)]
    whole, extremes = (lungreg.ventilation(phases, preset="fast", all_phases=choice) for choice in (True, False))
    assert [each.figures["phases_used"] for each in (whole, extremes)] == [4, 2]
    assert whole.passed
    assert 0.9 < likeness(whole, extremes) < 0.9999
    assert np.array_equal(whole.motion.forward.vectors_mm, extremes.motion.forward.vectors_mm)


def test_a_mouse_gets_the_map_of_an_adult(uneven):
    def small(volume):
        return Volume(volume.voxels, volume.grid.scaled(0.07))

    forward = uneven.motion.forward
    scans, lungs = (
        map(small, both) for both in ((uneven.exhale, uneven.inhale), (uneven.exhale_lungs, uneven.inhale_lungs))
    )
    pair = Matched.of(list(scans), list(lungs), Field(0.07 * forward.vectors_mm, forward.grid.scaled(0.07)))
    values = Mapper(pair, MapSettings(9 * pair.size)).map("combined", small(uneven.exhale_lungs)).values.voxels
    assert np.abs(values - uneven.ventilation.voxels)[uneven.exhale_lungs.voxels > 0].mean() < 0.005


angles = st.tuples(*[st.floats(-30, 30)] * 3)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(angles, st.permutations(range(3)), st.sampled_from((-1, 1)))
def test_heights_are_level_in_each_slice_of_any_grid(degrees, order, sense):
    direction = (Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * sense)[:, order]
    grid = Grid((4, 5, 6), (1, 2, 3), (7, -8, 9), direction)
    normal = slice_normal(grid)
    heights_mm = heights_along(normal, grid)
    assert normal[2] > 0.7
    assert heights_mm == pytest.approx(grid.points_mm() @ normal, abs=1e-4)
    assert np.diff(heights_mm, axis=2 - order.index(2)) == pytest.approx(
        sense * grid.spacing_mm[order.index(2)], abs=1e-4
    )


@pytest.mark.parametrize("degrees", [0, 25])
def test_a_shift_or_turn_of_the_patient_is_no_breath(even, degrees):
    pair = pair_of(even)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([Rotation.from_euler("x", degrees, degrees=True).as_matrix(), (5, -20, 150)])
    field_grid = pair.forward.grid
    moved_mm = move_points(pair.forward, field_grid.points_mm()) @ matrix[:3, :3].T + matrix[:3, 3]
    moved = replace(
        pair,
        forward=Field(moved_mm - field_grid.points_mm(), field_grid),
        inhale_grid=pair.inhale_grid.transformed(matrix),
    )
    before, after = (slices.travel_mm(*slices.heights_mm(pair.grid)) for slices in map(Slices.of, (pair, moved)))
    assert np.abs(after - before)[pair.parenchyma].mean() < 2


def test_scans_of_two_days_are_not_taken_for_a_4dct(data):
    result = lungreg.ventilation(
        *(data / "elastix_spread" / f"{name}.nrrd" for name in ("fixed", "moving")), preset="fast"
    )
    assert (result.figures["slice_depths"], result.figures["contrast"]) == ([], None)
    assert BANDS not in failed(result)


def test_a_real_4dct_pair_loses_its_bands(data):
    result = lungreg.ventilation(*(data / "dirlab05_2mm" / f"{name}.nrrd" for name in ("exhale", "inhale")))
    banded = again(result, even_breathing=False)
    assert (result.passed, failed(banded)) == (True, {BANDS})
    assert band_ratio(result) < 1.3 < 1.9 < band_ratio(banded)
    assert negative_share(result) < 0.01
