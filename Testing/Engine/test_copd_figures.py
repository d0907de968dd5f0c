"""Densitometry, the parametric response map and mechanics, against closed forms and plain calculations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

import lungreg
from lungreg.analysis.regions.densitometry import MASS, densitometry
from lungreg.analysis.regions.lobes import LOBES
from lungreg.analysis.regions.mechanics import DeformationIndices, mechanics_table
from lungreg.analysis.regions.response_map import UNCLASSIFIED, response_map, response_shares
from lungreg.analysis.regions.sums import Regions
from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.jobs.given_lobes import load_lobes
from lungreg.results.copd import CopdFigures
from lungreg.settings.copd import CopdSettings
from Testing.Engine.lobe_maps import breathing_lobes

TURN = Rotation.from_euler("xyz", (20, -35, 50), degrees=True).as_matrix()
GRID = Grid((24, 30, 36), (1.5, 2, 2.5), (-10, 5, 20), TURN * (1, -1, 1))
FIELD_GRID = Grid.around(GRID.corners_mm(), (3, 3.5, 4))
FROM_CENTRE_MM = GRID.points_mm() - GRID.points_mm().mean(axis=(0, 1, 2))
LUNGS = Volume(
    ((np.linalg.norm(FROM_CENTRE_MM, axis=-1) < 24) * (1 + (FROM_CENTRE_MM[..., 0] > 0))).astype(np.uint8), GRID
)
INSIDE = LUNGS.voxels > 0


def stretched(stretches, seed=0):
    """A stretch along some oblique axes, and then a rotation."""
    axes, after = Rotation.random(2, seed).as_matrix()
    gradient = after @ axes @ np.diag(stretches) @ axes.T
    return Field(FIELD_GRID.points_mm() @ (gradient - np.eye(3)).T, FIELD_GRID)


@pytest.mark.parametrize(
    ("stretches", "adi", "sri"),
    [
        ((1.3, 1, 1), 0.3, 1),
        ((1.2, 1.2, 1), 0.2, 0),
        ((1.25, 1.25, 1.25), 0, 0.5),
        ((1, 1, 0.8), 0.25, 0),
        ((1.44, 1.2, 1), 0.2 * 2**0.5, 0.5),
    ],
)
def test_indices_of_a_rod_a_slab_and_a_uniform_expansion(stretches, adi, sri):
    indices = DeformationIndices(stretched(stretches), LUNGS)
    assert indices["adi"].voxels == pytest.approx(adi * INSIDE, abs=1e-4)
    assert indices["sri"].voxels == pytest.approx(sri * INSIDE, abs=1e-4)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.floats(0.6, 1.2), st.floats(1.01, 1.6), st.floats(1.01, 1.6), st.integers(0, 99))
def test_indices_follow_amelons_formulas(least, slab, rod, seed):
    a, b, c = least * slab * rod, least * slab, least
    indices = DeformationIndices(stretched((b, c, a), seed), LUNGS)
    assert np.abs(indices["adi"].voxels[INSIDE] - np.hypot((a - b) / b, (b - c) / c)).max() < 1e-4
    assert np.abs(indices["sri"].voxels[INSIDE] - np.arctan(c * (a - b) / (b * (b - c))) / (np.pi / 2)).max() < 1e-3


def test_sliding_along_the_pleura_is_no_deformation():
    field = stretched((1.3, 1, 1))
    wall = np.linalg.norm(FIELD_GRID.points_mm() - GRID.points_mm().mean(axis=(0, 1, 2)), axis=-1) > 26
    field.vectors_mm[wall] += 15
    assert np.percentile(np.abs(DeformationIndices(field, LUNGS)["adi"].voxels[INSIDE] - 0.3), 99) < 1e-3


@pytest.mark.parametrize(("most", "standard_errors"), [(10**6, 1e-3), (1500, 3)])
def test_an_indexs_figure_is_the_mean_of_its_map(most, standard_errors, monkeypatch):
    monkeypatch.setattr("lungreg.analysis.regions.mechanics._MOST_SAMPLES", most)
    field, lobe = Field(3 * np.sin(FIELD_GRID.points_mm() / 15), FIELD_GRID), FROM_CENTRE_MM[..., 2] > 5
    indices = DeformationIndices(field, LUNGS)
    row = mechanics_table(Regions(LUNGS, {"lobe": Volume(lobe, GRID)}), indices, LUNGS, 60)["lobe"]
    for name in ("adi", "sri"):
        values = indices[name].voxels[lobe & INSIDE]
        sampled = values.size * min(most / INSIDE.sum(), 1)
        assert abs(row[f"mean_{name}"] - values.mean()) < standard_errors * values.std() / sampled**0.5


def test_defects_and_variation_of_a_map_with_two_levels():
    is_low = INSIDE & (FROM_CENTRE_MM[..., 0] < -8)
    share, regions = is_low.sum() / INSIDE.sum(), Regions(LUNGS)
    indices, map = DeformationIndices(stretched((1, 1, 1)), LUNGS), Volume(np.where(is_low, 0.1, 0.4), GRID)
    table, mean = mechanics_table(regions, indices, map, 60), 0.4 - 0.3 * share
    assert table["Both lungs"]["defect_percent"] == pytest.approx(100 * share)
    assert table["Both lungs"]["coefficient_of_variation"] == pytest.approx(0.3 * (share * (1 - share)) ** 0.5 / mean)
    assert table["Left lung"]["defect_percent"] == 0
    assert mechanics_table(regions, indices, map, 99 * 0.1 / mean)["Both lungs"]["defect_percent"] == 0
    shrinking = mechanics_table(regions, indices, Volume(-map.voxels, GRID), 60)["Both lungs"]
    assert np.isnan([shrinking["defect_percent"], shrinking["coefficient_of_variation"]]).all()


@pytest.mark.parametrize(
    ("hu", "g_per_ml"), [(-1020, 0.00121), (-549, 0.465605), (0, 1.018), (50, 1.06145), (500, 1.313)]
)
def test_mass_follows_the_conversion_of_hu(hu, g_per_ml):
    mass_g = densitometry(Volume(np.full(GRID.shape, hu, np.int16), GRID), Regions(LUNGS))[MASS][0]
    assert mass_g == pytest.approx(g_per_ml * INSIDE.sum() * 7.5e-3)


@pytest.mark.parametrize("options", [CopdSettings(), CopdSettings(-930, -870, 3), CopdSettings(prm_filter_voxels=5)])
def test_prm_equals_thresholds_on_scipys_median_and_follows_the_motion(options):
    random, shift_mm = np.random.default_rng(0), np.array([30.0, 0, -200])
    limits = options.prm_exhale_hu, options.prm_inhale_hu
    exhale, inhale = (random.normal(hu - 0.5, 8, GRID.shape).round().astype(np.int16) for hu in limits)
    forward = Field(np.broadcast_to(shift_mm, (*FIELD_GRID.shape, 3)), FIELD_GRID)
    cut = Volume(inhale, GRID.shifted(shift_mm)).cropped((slice(18), slice(None), slice(None)))
    response = response_map(Volume(exhale, GRID), cut, forward, LUNGS, options)
    trapped, empty = (
        median_filter(hu, options.prm_filter_voxels, mode="nearest")[:18] < limit
        for hu, limit in zip((exhale, cut.voxels), limits, strict=True)
    )
    expected = np.full(GRID.shape, UNCLASSIFIED)
    expected[:18] = np.select([trapped & empty, trapped, ~empty], [3, 2, 1], 4)
    assert np.array_equal(response.voxels, expected * INSIDE)
    shares = [values[0] for values in response_shares(response, Regions(LUNGS)).values()]
    assert shares == pytest.approx([100 * np.mean(expected[INSIDE] == value) for value in (1, 2, 3, 4)])


@pytest.mark.parametrize(
    "options", [{"prm_inhale_hu": 950}, {"prm_exhale_hu": np.nan}, {"prm_filter_voxels": 2}, {"defect_threshold": 0.6}]
)
def test_settings_that_make_no_sense_are_refused(options):
    with pytest.raises(InputError) as refusal:
        CopdSettings(**options)
    assert refusal.value.option in options


def test_densitometry_of_a_lobe_equals_numpys(thorax):
    lungs, lobes = (thorax.exhale_lungs, thorax.inhale_lungs), breathing_lobes(thorax)
    result = lungreg.ventilation(thorax.exhale, thorax.inhale, masks=lungs, lobes=lobes, transform=thorax.motion())
    row, voxel_ml = (
        CopdFigures(result, CopdSettings(), load_lobes(None, result)).densities[LOBES[4]],
        thorax.grid.voxel_ml,
    )
    means = []
    for phase, labels, mask in zip(("exhale", "inhale"), lobes, lungs, strict=True):
        hu = getattr(result, phase).voxels[(labels.voxels == 5) & (mask.voxels > 0)]
        air_ml = np.clip(-hu / 1000, 0, 1).sum() * voxel_ml
        expected = {f"laa{limit}_percent": 100 * np.mean(hu < -limit) for limit in (950, 910, 856)}
        expected |= {"perc15_hu": np.percentile(hu, 15), "mean_density_hu": hu.mean(), "ml": hu.size * voxel_ml}
        expected |= {"air_ml": air_ml, "tissue_ml": hu.size * voxel_ml - air_ml}
        assert {key: row[f"{phase}_{key}"] for key in expected} == pytest.approx(expected, rel=1e-9)
        means.append(hu.mean())
    assert row["exhale_inhale_ratio"] == pytest.approx(means[0] / means[1], rel=1e-4)
    assert row["exhale_below_856_percent"] == row["exhale_laa856_percent"]
    assert row["inhale_mass_g"] == pytest.approx(row["exhale_mass_g"], rel=0.1)
