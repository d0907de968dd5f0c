"""The maps on scans whose every voxel is known: two boxes of lung, stretched evenly or not."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lungreg.analysis.ventilation import hyper_labels
from lungreg.analysis.ventilation.maps import Mapper
from lungreg.analysis.ventilation.pair import Matched, covered_ml
from lungreg.analysis.ventilation.smoothing import SmoothingInside
from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.settings.maps import MAPS, MapSettings

TURNED = Rotation.from_euler("xyz", (10, -20, 30), degrees=True).as_matrix() * (1, -1, 1)  # and left-handed
GRID = Grid.around(np.array([(-110, -60, -90), (110, 60, 90)]), (3.0, 1.6, 2.4)).transformed(
    np.block([[TURNED, np.zeros((3, 1))], [np.zeros(3), 1]])
)
X, Y, Z = np.moveaxis(GRID.points_mm() @ TURNED, -1, 0)
TISSUE = 0.25
AS_SCANNED = {"even_breathing": False}


def boxes(z):
    return ((abs(abs(X) - 55) < 40) & (abs(Y) < 45) & (abs(z) < 35)) * (1 + (X > 0)).astype(np.uint8)


def stretched(right, left, *, tissue=TISSUE, blood=1.0, noise_hu=0):
    """Scans, masks and the field, for lungs that grow by these factors."""
    factor = np.where(X > 0, left, right)
    lungs = [Volume(boxes(z), GRID) for z in (Z, Z / factor)]
    random = np.random.default_rng(0)
    scans = [
        Volume(np.where(mask.voxels, 1000 * density - 1000, 30) + random.normal(0, noise_hu, GRID.shape), GRID)
        for mask, density in zip(lungs, (tissue, tissue * blood / factor), strict=True)
    ]
    return scans, lungs, Field((Z * (factor - 1))[..., None] * TURNED[:, 2], GRID)


def mapped(scans, lungs, forward, name, **options):
    settings = MapSettings(**options)
    pair = Matched.of(scans, lungs, forward, settings.exclude_vessels, size=1)
    mapper = Mapper(pair, settings)
    drawn = mapper.map(name, lungs[0])
    return drawn.values.voxels, {
        "mean": drawn.mean,
        "mass_ratio": mapper.mass_ratio,
        "jacobian_sum_ml": pair.breath_ml,
        "map_sum_ml": drawn.sum_ml,
        "uncorrected_map_sum_ml": drawn.uncorrected_sum_ml,
        "reliability": drawn.reliability.voxels,
    }


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize(("right", "left"), [(1.2, 0.9), (2.2, 1.0)])
def test_every_map_has_its_formulas_value_in_each_lung(name, right, left):
    scans, lungs, forward = stretched(right, left)
    values, figures = mapped(scans, lungs, forward, name)
    unit = (
        GRID.voxel_ml if name == "absolute" else 1 / (1 - TISSUE) if name in ("specific", "corrected-jacobian") else 1
    )
    for side, factor in ((1, right), (2, left)):
        tolerance = 0.011 * factor if name == "hyper-label" else 0.002  # half a label's step
        assert values[lungs[0].voxels == side] / unit == pytest.approx(factor - 1, abs=tolerance)
    assert not values[lungs[0].voxels == 0].any()
    breath_ml = np.count_nonzero(lungs[0].voxels) * GRID.voxel_ml * ((right + left) / 2 - 1)
    assert figures["jacobian_sum_ml"] == pytest.approx(breath_ml, rel=0.05)
    assert figures["map_sum_ml"] == pytest.approx(
        figures["jacobian_sum_ml"], rel=0.1 if name == "hyper-label" else 0.01
    )


@pytest.mark.parametrize("name", ["density", "hyper-label"])
def test_blood_is_allowed_for(name):
    scans, lungs, forward = stretched(1.2, 1.2, blood=1.05, noise_hu=20)
    _, figures = mapped(scans, lungs, forward, name)
    _, plain = mapped(scans, lungs, forward, name, mass_correction=False)
    assert figures["mass_ratio"] == pytest.approx(1.05, abs=0.003)
    assert figures["mean"] == pytest.approx(0.2, abs=0.008)
    assert plain["mean"] == pytest.approx(1.2 / 1.05 - 1, abs=0.008)
    assert figures["uncorrected_map_sum_ml"] == pytest.approx(plain["map_sum_ml"], rel=0.07)


def test_hyper_labels_follow_the_densities_where_the_motion_shows_nothing():
    (exhale, inhale), lungs, forward = stretched(1.2, 1.2)
    growth = np.where(Y > 0, 1.3, 1.1)
    inhale = Volume(np.where(lungs[1].voxels, 1000 * TISSUE / growth - 1000, inhale.voxels), GRID)
    values, _ = mapped(
        [exhale, inhale], lungs, forward, "hyper-label", smoothing_mm=4, mass_correction=False, **AS_SCANNED
    )
    inside = (lungs[0].voxels > 0) & (abs(Y) > 20)
    assert np.abs(values - (growth - 1))[inside].mean() < 0.015


def test_the_trees_hold_the_hyper_labels_together_in_noise(monkeypatch):
    def error():
        values, _ = mapped(scans, lungs, forward, "hyper-label", smoothing_mm=0, **AS_SCANNED)
        return np.abs(values[lungs[0].voxels > 0] - 0.2).mean()

    scans, lungs, forward = stretched(1.2, 1.2, noise_hu=80)
    held = error()
    monkeypatch.setattr(hyper_labels, "_BETA", 1e-6)
    assert held < 0.85 * error()


def test_a_tumour_wider_than_the_smoothing_is_filled_from_the_lung_around_it():
    scans, lungs, forward = stretched(1.2, 1.2)
    for scan, z in zip(scans, (Z, Z / 1.2), strict=True):
        scan.voxels[(X - 55) ** 2 + Y**2 + z**2 < 25**2] = 40
    core = (X - 55) ** 2 + Y**2 + Z**2 < 10**2
    assert mapped(scans, lungs, forward, "density", smoothing_mm=4)[0][core] == pytest.approx(0.2, abs=0.04)
    assert mapped(scans, lungs, forward, "density", smoothing_mm=4, exclude_vessels=False)[0][core].max() < 0.15


def test_emphysema_does_not_blow_up_the_default_map():
    scans, lungs, forward = stretched(1.2, 1.2, tissue=np.where(X > 0, 0.005, TISSUE), noise_hu=40)
    assert mapped(scans, lungs, forward, "combined")[0][lungs[0].voxels == 2] == pytest.approx(0.2, abs=0.03)
    assert np.abs(mapped(scans, lungs, forward, "density")[0]).max() < 1


def test_lung_beyond_the_inhale_scan_is_filled_and_not_counted():
    (exhale, inhale), lungs, forward = stretched(1.2, 1.2)
    inhale = inhale.cropped((slice(np.searchsorted(Z[:, 0, 0], -21), None), slice(None), slice(None)))
    values, figures = mapped([exhale, inhale], lungs, forward, "combined")
    assert values[lungs[0].voxels > 0] == pytest.approx(0.2, abs=0.005)
    whole_ml = np.count_nonzero(lungs[0].voxels) * GRID.voxel_ml
    assert covered_ml(lungs[0], forward, inhale) == pytest.approx(0.75 * whole_ml, rel=0.04)
    assert figures["jacobian_sum_ml"] == pytest.approx(0.2 * 0.75 * whole_ml, rel=0.04)
    assert np.mean(figures["reliability"][lungs[0].voxels > 0] == 0) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("name", ["combined", "hyper-label"])
def test_a_collapsed_lung_in_the_users_mask_is_not_ventilated(name):
    scans, lungs, forward = stretched(1.2, 1.0, tissue=np.where(X > 0, 1.03, TISSUE))
    values, _ = mapped(scans, lungs, forward, name)
    assert values[lungs[0].voxels == 2] == pytest.approx(0, abs=0.01)


def test_a_lung_that_the_inhale_scan_misses_altogether_takes_the_others_mean():
    (exhale, inhale), lungs, forward = stretched(1.2, 1.2)
    values, _ = mapped([exhale, Volume(np.where(X > 0, -1000, inhale.voxels), GRID)], lungs, forward, "combined")
    assert values[lungs[0].voxels > 0] == pytest.approx(0.2, abs=0.005)


def test_the_trachea_in_a_users_mask_is_left_out():
    scans, lungs, forward = stretched(1.2, 1.2)
    airway = (X - 55) ** 2 + Y**2 < 10**2
    for scan in scans:
        scan.voxels[airway] = -985
    pair = Matched.of(scans, lungs, forward, airways=Volume(airway, GRID))
    values = Mapper(pair, MapSettings(smoothing_mm=3)).map("density", lungs[0]).values.voxels
    kept = mapped(scans, lungs, forward, "density", smoothing_mm=3)[0]
    assert values[lungs[0].voxels > 0] == pytest.approx(0.2, abs=0.01)
    assert kept[airway & (lungs[0].voxels > 0)].min() < 0.15


def test_smoothing_is_a_normalised_convolution_in_mm():
    random = np.random.default_rng(1)
    grid = Grid((14, 25, 19), (2.0, 1.0, 3.0))
    mask, values = random.random(grid.shape) < 0.6, random.random(grid.shape, np.float32)
    top, bottom = (
        ndimage.gaussian_filter(part.astype(float), (4 / 3, 4, 2), mode="nearest", truncate=3)
        for part in (values * mask, mask)
    )
    assert SmoothingInside(Volume(mask, grid), 4.0)(values) == pytest.approx(top / bottom, abs=1e-3)


@pytest.mark.parametrize("options", [{"smoothing_mm": -1}, {"smoothing_mm": float("nan")}, {"mass_correction": "no"}])
def test_bad_settings_are_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        MapSettings(**options)
