"""The spanning tree against SciPy, and min-sum against brute force."""

import itertools

import numpy as np
import pytest
from scipy import sparse, special

from lungreg.registration.tree.min_sum import best_labels, min_marginals
from lungreg.registration.tree.spanning_tree import Tree, lattice_edges, minimum_spanning_tree


def random_tree(random, count):
    order = random.permutation(count).astype(np.int32)
    parents = np.full(count, -1, np.int32)
    parents[order[1:]] = [order[random.integers(n)] for n in range(1, count)]
    return Tree(parents, order)


def all_energies(costs, tree, stiffness, offsets, knee):
    """One axis for each node's label."""
    count, labels = len(costs), np.array(list(np.ndindex(costs.shape[1:])))
    energies = np.zeros((len(labels),) * count)
    index = np.indices(energies.shape, sparse=True)
    for node, parent in enumerate(tree.parents):
        energies = energies + costs[node].ravel()[index[node]]
        if parent >= 0:
            apart = (labels + offsets[node])[:, None] - (labels + offsets[parent])[None]
            energies = energies + (2 * special.huber(knee, apart) @ stiffness)[index[node], index[parent]]
    return energies


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("count", "shape"), [(6, (5,)), (3, (35,)), (4, (3, 5)), (3, (3, 4, 5)), (2, (2, 17, 18)), (3, (2, 3, 3, 4))]
)
def test_min_sum_equals_brute_force(seed, count, shape):
    random = np.random.default_rng(seed)
    costs, tree = random.uniform(0, 10, (count, *shape)).astype(np.float32), random_tree(random, count)
    stiffness, offsets = random.uniform(0.1, 2, len(shape)), random.normal(0, 1.5, (count, len(shape)))
    knee = (np.inf, 0.4, 1.7)[seed]
    energies = all_energies(costs, tree, stiffness, offsets, knee)

    labels = best_labels(costs.copy(), tree, stiffness, offsets, knee)
    assert energies[tuple(np.ravel_multi_index(labels.T, shape))] == pytest.approx(energies.min(), abs=1e-4)
    for node, found in enumerate(min_marginals(costs, tree, stiffness, offsets, knee).reshape(count, -1)):
        expected = energies.min(axis=tuple(set(range(count)) - {node}))
        np.testing.assert_allclose(found - found.min(), expected - expected.min(), atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_spanning_tree_is_scipys(seed):
    random = np.random.default_rng(seed)
    nodes = random.random((5, 6, 7)) < 0.6  # falls into several pieces
    edges, _ = lattice_edges(nodes)
    places, count = np.argwhere(nodes), np.count_nonzero(nodes)
    neighbours = {
        (a, b) for a, b in itertools.combinations(range(count), 2) if np.abs(places[a] - places[b]).sum() == 1
    }
    assert set(map(tuple, edges.tolist())) == neighbours

    weights = random.uniform(1, 2, len(edges))
    tree = minimum_spanning_tree(count, edges, weights)
    expected = sparse.csgraph.minimum_spanning_tree(sparse.coo_array((weights, edges.T), (count, count)))
    found = {frozenset((node, parent)) for node, parent in enumerate(tree.parents.tolist()) if parent >= 0}
    assert found == {frozenset(edge) for edge in np.transpose(expected.nonzero()).tolist()}
    turn = np.argsort(tree.order)
    assert sorted(tree.order) == list(range(count))
    assert np.all((tree.parents < 0) | (turn[tree.parents] < turn))
