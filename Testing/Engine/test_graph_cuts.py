"""Max-flow against SciPy, and alpha-beta swap against brute force."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

from lungreg.registration.supervoxel.graph import graph_of
from lungreg.registration.supervoxel.labelling import add_offsets, blank_problem, coupled_start, energy
from lungreg.registration.supervoxel.max_flow import CUT_OFF, max_flow, network_for
from lungreg.registration.supervoxel.swap import swap_rounds, swap_to_convergence
from lungreg.registration.supervoxel.swap_bounds import open_moves

ROUNDING = 1e-5


def random_edges(rng, count, degree):
    edges = np.unique(np.sort(rng.integers(count, size=(int(count * degree / 2), 2)), axis=1), axis=0)
    return edges[edges[:, 0] != edges[:, 1]]


def random_problem(rng, nodes, labels, stiffness):
    edges = random_edges(rng, nodes, rng.uniform(1, 8))
    graph = graph_of(nodes, edges, rng.exponential(stiffness, len(edges)))
    problem = blank_problem(rng.normal(size=(labels, 3)), graph)
    problem.costs[:, :labels] = rng.random((nodes, labels))
    return problem


def least_energy(problem, labels, nodes, alpha, beta):
    """The least energy of all ways to share out two labels among some nodes, by trying each."""
    trials = np.tile(labels, (2 ** len(nodes), 1))
    trials[:, nodes] = list(itertools.product((alpha, beta), repeat=len(nodes)))
    moves, graph = problem.moves.T.astype(float), problem.graph
    gaps = ((moves[trials[:, graph.tails]] - moves[trials[:, graph.heads]]) ** 2).sum(axis=-1)
    return (problem.costs[np.arange(len(labels)), trials].sum(axis=1, dtype=float) + gaps @ graph.weights / 2).min()


def scipy_flow(graph, capacity, supply):
    count = len(supply)
    matrix = np.zeros((count + 2, count + 2), np.int32)
    matrix[graph.tails, graph.heads] = capacity
    matrix[count, :count], matrix[:count, count + 1] = supply.clip(0), (-supply).clip(0)
    return csgraph.maximum_flow(sparse.csr_array(matrix), count, count + 1).flow_value


@pytest.mark.parametrize("seed", range(40))
def test_max_flow_equals_scipys_and_marks_a_cut_of_that_size(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 300))
    edges = random_edges(rng, count, rng.uniform(1, 14))
    graph = graph_of(count, edges, np.ones(len(edges)))
    chosen = rng.random(count) < (1 if seed % 2 else 0.7)
    capacity = rng.integers(rng.integers(2, 60), size=len(graph.heads)) * chosen[graph.tails] * chosen[graph.heads]
    supply = rng.integers(-100, 101, count) * chosen * (rng.random(count) < rng.uniform(0.05, 1))
    network = network_for(graph)
    network.capacity[:], network.supply[:] = capacity, supply
    nodes = rng.permutation(np.flatnonzero(chosen)).astype(np.int32)

    flow = max_flow(graph, network, nodes, len(nodes))

    assert flow == scipy_flow(graph, capacity, supply)
    source_side = network.height == CUT_OFF
    across = source_side[graph.tails] & ~source_side[graph.heads]
    assert flow == capacity[across].sum() + supply[~source_side].clip(0).sum() - supply[source_side].clip(max=0).sum()


@pytest.mark.parametrize("seed", range(40))
def test_no_swap_raises_the_energy_and_at_the_end_none_lowers_it(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 20))
    problem = random_problem(rng, 11, count, stiffness=10 ** rng.uniform(-2.5, 0))
    labels = rng.integers(count if seed % 2 else 1, size=11).astype(np.int32)

    energies = [energy(problem, labels), *(energy(problem, labels) for _ in swap_rounds(problem, labels))]

    assert np.all(np.diff(energies) <= 0)
    for alpha, beta in itertools.combinations(range(count), 2):
        if len(nodes := np.flatnonzero((labels == alpha) | (labels == beta))):
            assert least_energy(problem, labels, nodes, alpha, beta) > energies[-1] - ROUNDING


@pytest.mark.parametrize("seed", range(10))
def test_with_two_labels_the_swap_finds_the_global_minimum(seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, 12, 2, stiffness=0.03)
    labels = swap_to_convergence(problem, rng.integers(2, size=12))
    assert energy(problem, labels) == pytest.approx(least_energy(problem, labels, np.arange(12), 0, 1), abs=ROUNDING)


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_never_promises_less_than_a_patch_can_gain(seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, 10, 18, stiffness=10 ** rng.uniform(-2, -0.5))
    labels = rng.integers(2, size=10).astype(np.int32)
    unsettled, bounds = np.ones(10, bool), np.zeros((18, 18))
    while unsettled.any():
        moves = open_moves(problem, labels, unsettled)
        np.add.at(bounds, tuple(moves.rows[:, 2:].T), moves.bounds)
    for alpha, beta in itertools.product(np.unique(labels), range(18)):
        change = least_energy(problem, labels, np.flatnonzero(labels == alpha), alpha, beta) - energy(problem, labels)
        assert bounds[alpha, beta] <= change + ROUNDING


def test_offsets_regularise_the_total_displacement():
    rng = np.random.default_rng(0)
    problem, offsets = random_problem(rng, 70, 20, stiffness=0.1), rng.normal(size=(70, 3))
    (costs, moves, graph), labellings = problem, rng.integers(20, size=(5, 70))
    totals = moves.T[labellings] + offsets
    smoothness = np.square(totals[:, graph.tails] - totals[:, graph.heads]).sum(axis=-1) @ graph.weights / 2
    expected = costs[np.arange(70), labellings].sum(axis=1) + smoothness
    add_offsets(problem, offsets)
    np.testing.assert_allclose(
        np.diff([energy(problem, labels) for labels in labellings]), np.diff(expected), atol=0.01
    )


def test_bounds_skip_nearly_all_pairs_and_the_swaps_recover_a_smooth_field():
    rng = np.random.default_rng(0)
    index = np.arange(8 * 9 * 10).reshape(8, 9, 10)
    edges = np.concatenate(
        [np.column_stack([np.delete(index, -1, a).ravel(), np.delete(index, 0, a).ravel()]) for a in range(3)]
    )
    moves = np.indices((11,) * 3).reshape(3, -1).T - 5.0
    truth = 4 * np.sin(np.indices(index.shape).reshape(3, -1).T / 5 - 1)
    problem = blank_problem(moves, graph_of(index.size, edges, np.full(len(edges), 0.02)))
    distances = np.linalg.norm(moves - truth[:, None], axis=-1)
    problem.costs[:, : len(moves)] = np.minimum(distances / 3, 1) + rng.normal(0, 0.4, distances.shape)
    labels = coupled_start(problem)
    before = energy(problem, labels)

    pairs_solved = sum(swap_rounds(problem, labels))

    assert energy(problem, labels) < before
    assert 0 < pairs_solved < 0.002 * len(moves) ** 2 / 2
    cheapest = problem.costs.argmin(axis=1)
    assert distances[index.ravel(), labels].mean() < 1.2 < 2 < distances[index.ravel(), cheapest].mean()
