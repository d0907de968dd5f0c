"""The supervoxel method as a whole, on the phantom and on real scans."""

import json

import numpy as np
import pytest

import lungreg
from lungreg.cli import run
from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import invert, jacobian, move_points
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import resample
from lungreg.io.images import read_volume
from lungreg.phantom import breathing_thorax
from lungreg.registration.supervoxel.search import Level, relaxed_graph
from lungreg.registration.supervoxel.symmetry import average_with_inverses
from lungreg.settings import load_settings
from Testing.Benchmarks.pairs import DIRLAB, load_pair, mover

SEARCH_ONLY = {"lung_finish_mm": [], "body_finish_mm": [], "extra_search": False}
COARSE_PAPER = {"preset": "paper", "voxel_mm": [8, 6, 5, 4, 3.5]}


def register(fixed, moving, **options):
    return lungreg.register(fixed, moving, method="supervoxel", **options)


def error_mm(thorax, result):
    moved_mm = move_points(result.motion.forward, thorax.inhale_landmarks)
    return np.linalg.norm(moved_mm - thorax.exhale_landmarks, axis=1).mean()


@pytest.mark.parametrize("options", [SEARCH_ONLY, {"preset": "fast", **SEARCH_ONLY}, COARSE_PAPER], ids=str)
def test_the_search_alone_brings_a_tidal_breath_within_reach_of_the_refinement(thorax, options):
    assert np.linalg.norm(thorax.inhale_landmarks - thorax.exhale_landmarks, axis=1).mean() > 8
    assert error_mm(thorax, register(thorax.inhale, thorax.exhale, **options)) < 2


def test_a_breath_hold_is_followed_without_folds():
    thorax = breathing_thorax((3.0, 2.8, 3.3), breath_mm=60, seed=1)
    result = register(thorax.inhale, thorax.exhale)
    assert error_mm(thorax, result) < 1.5
    assert jacobian(result.motion.forward).voxels.min() > 0
    assert result.passed


def test_a_scan_with_itself_does_not_move(thorax):
    result = register(thorax.exhale, thorax.exhale, preset="fast", **SEARCH_ONLY)
    assert np.abs(result.motion.forward.vectors_mm).max() < 0.05


def test_the_result_does_not_depend_on_the_thread_count(thorax):
    one, three = (register(thorax.inhale, thorax.exhale, preset="fast", symmetric=True, threads=n) for n in (1, 3))
    assert np.array_equal(one.motion.forward.vectors_mm, three.motion.forward.vectors_mm)


@pytest.mark.parametrize(("fixed", "moving"), [("inhale", "exhale"), ("exhale", "inhale")])
def test_saved_supervoxels_follow_the_lungs_of_the_fixed_scan(thorax, thorax_files, tmp_path, fixed, moving):
    scans = [str(getattr(thorax_files, name)) for name in (fixed, moving)]
    options = ["--method", "supervoxel", "--preset", "fast", "--with", "supervoxels", "--quiet"]
    assert run(["register", *scans, "-o", str(tmp_path / "out"), *options]) == 0
    assert json.loads((tmp_path / "out/summary.json").read_text())["method"] == "supervoxel"
    labels = resample(read_volume(tmp_path / "out/supervoxels.nrrd"), thorax.grid, order="nearest", outside=0).voxels

    def misplaced_share(name):
        """Of the lungs' volume, what the best union of supervoxels gets wrong."""
        lungs = getattr(thorax, f"{name}_lungs").voxels > 0
        inside, outside = (np.bincount(labels[side], minlength=labels.max() + 1) for side in (lungs, ~lungs))
        return np.minimum(inside, outside).sum() / lungs.sum()

    assert labels[getattr(thorax, f"{fixed}_lungs").voxels > 0].min() >= 1
    assert misplaced_share(fixed) < min(0.1, misplaced_share(moving))


@pytest.mark.parametrize(("relaxation", "kept"), [(0, [0, 1, 2]), (0.85, [0, 1]), (0.95, [0])])
def test_relaxation_drops_the_edges_between_unlike_supervoxels(relaxation, kept):
    level = Level(load_settings("supervoxel", "paper", kappa=0.5, relaxation=relaxation), 5, 8, 1, 1)
    graph = relaxed_graph(level, np.array([(0, 1), (1, 2), (2, 3)]), np.array([-800, -800, -600, 0]), np.zeros(4))
    onward = graph.heads > graph.tails
    assert graph.tails[onward].tolist() == kept
    assert graph.weights[onward] == pytest.approx(np.array([1, 1 / 2, 1 / 4])[kept] * 0.5 / 10**2)


def test_each_direction_becomes_its_mean_with_the_others_inverse():
    grids = Grid((12, 14, 16), (5, 6, 7), -40), Grid((15, 13, 14), 6, -42)
    forward = Field(3 * np.sin(grids[0].points_mm()[..., ::-1] / 20), grids[0])
    backward = Field(-2 * np.sin(grids[1].points_mm()[..., ::-1] / 25) + 1, grids[1])
    motion = average_with_inverses(forward, backward)
    for found, own, other in ((motion.forward, forward, backward), (motion.backward, backward, forward)):
        expected_mm = (own.vectors_mm + invert(other, own.grid).vectors_mm) / 2
        np.testing.assert_allclose(found.vectors_mm, expected_mm, atol=0.005)


def test_the_paper_preset_has_the_papers_labels_and_no_refinement():
    settings = load_settings("supervoxel", "paper")
    sizes = zip(settings.reach_voxels, settings.step_voxels, strict=True)
    assert [Level(settings, 1, 1, *size).cube.side for size in sizes] == [13, 15, 11, 9, 9]
    assert settings.symmetric
    assert not settings.lung_finish_mm + settings.body_finish_mm


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"step_voxels": [1, 1, 1, 0.6]}, "quarters of a voxel"),
        ({"reach_voxels": [5, 40, 4, 3]}, "1 to 15 steps"),
        ({"reach_voxels": [5, 7, 7, 0.5]}, "1 to 15 steps"),
        ({"voxel_mm": [5, 3]}, "voxel_mm has 2"),
        ({"supervoxel_voxels": [8, 64, 200, 125], "reach_voxels": [15, 7, 4, 3]}, "more than 1 GB"),
    ],
)
def test_levels_that_cannot_be_searched_are_refused(thorax, changes, cause):
    with pytest.raises(InputError, match=cause):
        register(thorax.inhale, thorax.exhale, **changes)


def test_the_default_meets_its_error_on_real_scans_without_folds(data):
    errors_mm = []
    for name in DIRLAB:
        pair = load_pair(data / name)
        forward = register(pair.fixed, pair.moving).motion.forward
        errors_mm.append(pair.errors_mm(mover(forward)).mean())
        assert jacobian(forward).voxels.min() > 0
    assert np.mean(errors_mm) <= 1.17
