"""SLIC against scikit-image; adjacency, MIND, its cost and the guided filter against plain versions."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage import graph as skimage_graph
from skimage import measure, metrics, segmentation

from lungreg.features.mind import BITS_PER_VALUE, MIND_BITS, mind
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import using_threads
from lungreg.registration.supervoxel.adjacency import Supervoxels
from lungreg.registration.supervoxel.guided_filter import guided_filter
from lungreg.registration.supervoxel.mind_cost import LabelCube, fill_mind_costs
from lungreg.registration.supervoxel.slic import slic

GRID = Grid((27, 46, 53), (1.0, 1.2, 2.1), (5, -8, 30), Rotation.from_rotvec([0.2, -0.3, 0.1]).as_matrix())
VOXELS_EACH, COMPACTNESS = 250, 200.0


@pytest.fixture(scope="module")
def blobs():
    """Two tissues with winding borders, and noise."""
    rng = np.random.default_rng(0)
    dense = ndimage.gaussian_filter(rng.normal(size=GRID.shape), 6 / GRID.spacing_mm[::-1]) > 0
    return Volume((800 * dense + rng.normal(-800, 40, GRID.shape)).astype(np.float32), GRID)


@pytest.fixture(scope="module")
def supervoxels(blobs):
    return Supervoxels(slic(blobs, VOXELS_EACH, COMPACTNESS))


def test_supervoxels_are_connected_and_of_about_the_wanted_size(supervoxels):
    assert measure.label(supervoxels.labels.voxels + 1, connectivity=1).max() == len(supervoxels.sizes)
    assert supervoxels.sizes.min() >= VOXELS_EACH // 4
    assert supervoxels.sizes.mean() == pytest.approx(VOXELS_EACH, rel=0.2)


def test_slic_follows_borders_and_is_as_compact_as_scikit_images(blobs, supervoxels):
    voxels, spacing_mm = blobs.voxels, GRID.spacing_mm[::-1]
    theirs = segmentation.slic(
        voxels,
        voxels.size // VOXELS_EACH,
        COMPACTNESS / np.ptp(voxels),
        spacing=spacing_mm / np.cbrt(spacing_mm.prod()),
        channel_axis=None,
        start_label=0,
        min_size_factor=0.25,
    )

    def spreads(cut):
        """Of the intensity and of the position within a supervoxel, the latter for its size."""
        layers = [voxels, *np.moveaxis(GRID.points_mm(), -1, 0)]
        shade, *place = (np.mean((layer - cut.means(layer)[cut.labels.voxels]) ** 2) for layer in layers)
        return np.sqrt([shade, sum(place) / cut.sizes.mean() ** (2 / 3)])

    reference = Supervoxels(Volume(theirs.astype(np.int32), GRID))
    assert np.all(spreads(supervoxels) < 1.05 * spreads(reference))
    assert metrics.adapted_rand_error(theirs + 1, supervoxels.labels.voxels + 1)[0] < 0.6


def test_slic_does_not_depend_on_the_thread_count(blobs, supervoxels):
    for threads in (1, 3):
        with using_threads(threads):
            assert np.array_equal(slic(blobs, VOXELS_EACH, COMPACTNESS).voxels, supervoxels.labels.voxels)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 40), (5, 4, 3)])
def test_an_image_thinner_than_a_supervoxel_is_still_covered(shape):
    labels = slic(Volume(np.zeros(shape, np.float32), Grid(shape)), 100, 10.0).voxels
    assert labels.min() == 0
    assert measure.label(labels + 1, connectivity=1).max() == labels.max() + 1


def test_edges_are_scikit_images_region_adjacency(supervoxels):
    theirs = skimage_graph.RAG(supervoxels.labels.voxels, connectivity=1).edges
    assert sorted(map(tuple, supervoxels.edges())) == sorted(tuple(sorted(edge)) for edge in theirs)


def plain_mind(voxels, sigma, noise):
    image = np.pad(voxels.astype(float), 2, "edge")
    distances = np.stack(
        [
            ndimage.gaussian_filter((np.roll(image, shift, axis) - image) ** 2, sigma, radius=1)[2:-2, 2:-2, 2:-2]
            for axis in (2, 1, 0)
            for shift in (-1, 1)
        ]
    )
    return np.exp(-(distances - distances.min(axis=0)) / (distances.mean(axis=0) + noise**2))


@pytest.mark.parametrize("shape", [(9, 14, 37), (1, 2, 3)])
def test_mind_is_the_plain_descriptor_rounded_to_fifths(shape):
    voxels = np.random.default_rng(1).normal(0, 50, shape).astype(np.float32)
    words = mind(voxels, patch_sigma_voxels=0.7, noise=10)
    bits = [np.bitwise_count(words >> BITS_PER_VALUE * n & 2**BITS_PER_VALUE - 1) for n in range(5, -1, -1)]
    assert np.abs(np.divide(bits, BITS_PER_VALUE) - plain_mind(voxels, 0.7, 10)).max() < 0.1001


def test_mind_ignores_brightness_and_contrast(blobs):
    differing = np.bitwise_count(mind(blobs.voxels) ^ mind(300 - 0.6 * blobs.voxels))
    assert differing.mean() < 0.001 * MIND_BITS


@pytest.mark.parametrize(("step", "steps"), [("1", 2), ("2", 1), ("1/2", 2), ("3/4", 3), ("1", 9)])
def test_costs_are_the_mean_difference_under_each_label(step, steps):
    grid = GRID.cropped(np.s_[:4, :5, :7])
    rng = np.random.default_rng(2)
    cut = Supervoxels(Volume(rng.integers(5, size=grid.shape, dtype=np.int32), grid))
    fixed_words = rng.integers(2**MIND_BITS, size=grid.shape, dtype=np.int32)
    cube = LabelCube(Fraction(step), steps)

    def words_at(points_mm):
        """Unrelated words at every quarter of a voxel."""
        quarters = np.rint(4 * grid.to_index(points_mm)).astype(int)
        return (quarters @ [738560931, 193496639, 834927917] % 2**MIND_BITS).astype(np.int32)

    costs = np.empty((5, cube.side**3), np.float32)
    fill_mind_costs(costs, cut, fixed_words, lambda on: words_at(on.points_mm()), cube)

    moved = grid.points_mm() + cube.moves_mm(grid)[:, None, None, None]
    differences = np.bitwise_count(words_at(moved) ^ fixed_words) / MIND_BITS
    expected = [differences[:, cut.labels.voxels == n].mean(axis=1) for n in range(5)]
    np.testing.assert_allclose(costs, expected, rtol=1e-5)


def test_guided_filter_is_the_mean_of_each_windows_ridge_regression():
    rng = np.random.default_rng(3)
    guide, vectors = rng.random((9, 10, 11)), rng.normal(size=(9, 10, 11, 3))
    centre, smoothness, fits = np.array([4, 5, 6]), 0.02, []
    for offset in np.ndindex(3, 3, 3):
        window = tuple(slice(at - 2, at + 1) for at in centre + offset)
        design = np.vstack([np.column_stack([guide[window].ravel(), np.ones(27)]), [np.sqrt(27 * smoothness), 0]])
        line = np.linalg.lstsq(design, np.vstack([vectors[window].reshape(27, 3), np.zeros(3)]))[0]
        fits.append([guide[tuple(centre)], 1] @ line)
    filtered = guided_filter(vectors, guide, 1, smoothness)
    np.testing.assert_allclose(filtered[tuple(centre)], np.mean(fits, axis=0), atol=1e-4)


def test_guided_filter_keeps_a_jump_at_an_edge_of_the_guide_and_smooths_one_elsewhere():
    k, _, i = np.indices((12, 5, 14))
    vectors = np.stack([i >= 7, k >= 6], axis=-1).astype(np.float32)
    filtered = guided_filter(vectors, 0.8 * (i >= 7), 2, 0.001)
    assert np.diff(filtered[..., 0], axis=2)[:, :, 6].min() > 0.98
    assert np.diff(filtered[..., 1], axis=0).max() < 0.21
