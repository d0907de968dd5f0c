"""The searches as wholes: the papers' presets and ablations, a start, lobes, and the second search."""

from types import SimpleNamespace

import numpy as np
import pytest

import lungreg
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.resample import resample
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume
from lungreg.phantom.thorax import EXHALE, INHALE
from lungreg.registration.supervoxel import search as supervoxel_search
from lungreg.settings import METHODS, load_settings, stored_settings
from Testing.Benchmarks.pairs import load_pair, mover

SEARCH_ONLY = {"lung_finish_mm": [], "body_finish_mm": [], "extra_search": False}
ONE_STEP = {  # a search that reaches 2 mm
    "tree": {"parts": ["body"], "voxel_mm": [2], "grid_mm": [16], "step_mm": [2], "radius": [1]},
    "supervoxel": {
        "parts": ["body"],
        "voxel_mm": [4],
        "supervoxel_voxels": [100],
        "reach_voxels": [0.5],
        "step_voxels": [0.5],
    },
}


def errors_mm(result, case):
    return np.linalg.norm(move_points(result.motion.forward, case.inhale_landmarks) - case.exhale_landmarks, axis=1)


@pytest.fixture(scope="module")
def piece(thorax):
    """The lower right lung alone, which the `paper` presets search in a second or two."""
    lung = Volume(thorax.inhale_lungs.voxels == 1, thorax.grid)
    k, j, i = lung.bounding_box(4)
    box = slice(k.start, k.start + 30), slice(j.stop - 26, j.stop), slice(i.start, i.start + 24)
    scans = thorax.inhale.cropped(box), thorax.exhale.cropped(box)
    inner = scans[0].grid.cropped((slice(2, -2),) * 3)
    inhale_mm = inner.points_mm(resample(lung, inner, order="nearest").voxels)[::7]
    exhale_mm = thorax.move(inhale_mm, INHALE, EXHALE)
    seen = inner.contains(exhale_mm)
    masks = {"fixed_mask": thorax.inhale_lungs.cropped(box), "moving_mask": thorax.exhale_lungs.cropped(box)}
    return SimpleNamespace(
        register=lambda **options: lungreg.register(*scans, **masks, **options),
        inhale_landmarks=inhale_mm[seen],
        exhale_landmarks=exhale_mm[seen],
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_paper_presets_unchanged_find_the_motion(piece, method):
    assert np.linalg.norm(piece.inhale_landmarks - piece.exhale_landmarks, axis=1).mean() > 8
    assert errors_mm(piece.register(method=method, preset="paper"), piece).mean() < 1.9  # half a voxel


@pytest.mark.parametrize("method", METHODS)
def test_without_a_refinement_the_search_begins_at_the_start(thorax, piece, method):
    options = {"method": method, "preset": "paper", **ONE_STEP[method]}
    truth = thorax.motion().swapped()
    cold, warm = (errors_mm(piece.register(start=start, **options), piece).mean() for start in (None, truth))
    assert warm < 1.3 < 2.5 < cold


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("tree", {"tree_edges": "random"}),
        ("tree", {"labels": "axial"}),
        ("tree", {"optimiser": "graph-cut", "alpha": 0.05}),
        ("supervoxel", {"relaxation_width": 0.03}),
    ],
    ids=str,
)
def test_an_ablation_takes_another_way_to_the_motion(piece, method, change):
    usual = {
        "method": method,
        "preset": "fast",
        **SEARCH_ONLY,
        **{name: change[name] for name in change.keys() & {"alpha"}},
    }
    plain, changed = (errors_mm(piece.register(**usual | each), piece) for each in ({}, change))
    assert np.abs(plain - changed).max() > 0.1
    assert changed.mean() < np.linalg.norm(piece.inhale_landmarks - piece.exhale_landmarks, axis=1).mean() / 2


def test_the_graph_cuts_find_the_motion_from_a_start_that_has_none(piece, monkeypatch):
    def no_motion(problem):
        return np.full(len(problem.costs), np.square(problem.moves).sum(axis=0).argmin(), np.int32)

    monkeypatch.setattr(supervoxel_search, "coupled_start", no_motion)
    cuts = errors_mm(piece.register(method="supervoxel", preset="fast", **SEARCH_ONLY), piece).mean()
    monkeypatch.setattr(supervoxel_search, "swap_to_convergence", lambda _, labels: labels)
    no_cuts = errors_mm(piece.register(method="supervoxel", preset="fast", **SEARCH_ONLY), piece).mean()
    assert cuts < 2.5 < 4 < no_cuts


@pytest.mark.parametrize("method", METHODS)
def test_a_failed_check_starts_a_wider_search(thorax, method):
    wrong = Field(np.full((*thorax.grid.shape, 3), 15.0), thorax.grid)
    options = {"method": method, "preset": "fast", "start": wrong}
    once = lungreg.register(thorax.inhale, thorax.exhale, extra_search=False, **options)
    shares = []
    again = lungreg.register(thorax.inhale, thorax.exhale, progress=lambda share, _: shares.append(share), **options)
    assert not once.passed
    assert again.passed
    assert errors_mm(again, thorax).mean() < 0.8
    assert again.settings == load_settings(method, "fast")
    assert "Searching again" in again.seconds
    assert shares == sorted(shares)


@pytest.mark.parametrize("method", METHODS)
def test_given_lobes_slide_along_their_fissure(thorax, method):
    """The lower lobes of one scan are pushed 14 mm along a plane."""
    grid, lungs, points_mm = thorax.grid, thorax.inhale_lungs.voxels, thorax.grid.points_mm()
    centre_mm, across, along = points_mm[lungs > 0].mean(axis=0), np.array([0, 1, -1]), np.array([0, 10, 10])
    depth = np.clip(2.5 * gaussian(lungs > 0, 3) - 1.25, 0, 1)
    is_lower = (points_mm - centre_mm) @ across > 0
    slip = Field((depth * is_lower)[..., None] * along, grid)
    slid = resample(thorax.inhale, grid, slip, dtype=np.int16)
    lobes = Volume(np.select([lungs == 2, lungs == 1], [1 + is_lower, 3 + 2 * is_lower]).astype(np.uint8), grid)
    near_mm = points_mm[(depth > 0.8) & (np.abs((points_mm - centre_mm) @ across) < 15)]
    case = SimpleNamespace(inhale_landmarks=near_mm, exhale_landmarks=move_points(slip, near_mm))
    without, given = (
        errors_mm(lungreg.register(slid, thorax.inhale, method=method, extra_search=False, **options), case).mean()
        for options in ({}, {"fixed_lobes": resample(lobes, grid, slip, order="nearest"), "moving_lobes": lobes})
    )
    assert given < 0.85 * without


def test_stored_settings_get_what_they_lack_from_their_preset():
    assert stored_settings("tree", {"preset": "paper", "alpha": 40}) == load_settings("tree", "paper", alpha=40)
    assert stored_settings("supervoxel", {"preset": "mine.toml"}) == load_settings("supervoxel")


@pytest.mark.parametrize("method", METHODS)
def test_accuracy_on_real_breath_holds(data, method):
    pairs = [load_pair(data / f"copd0{case}_two_level") for case in (2, 4)]
    results = [lungreg.register(*pair.files, method=method) for pair in pairs]
    means_mm = [
        pair.errors_mm(mover(result.motion.forward)).mean() for pair, result in zip(pairs, results, strict=True)
    ]
    assert np.mean(means_mm) < 2.15
