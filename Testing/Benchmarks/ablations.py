"""The tree paper's Table I and Fig. 4: the `paper` preset with one stage or one value changed at a time.

python -m Testing.Benchmarks.ablations [--only VARIANT ...] [--pairs PAIR ...]
"""

import argparse
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np

from lungreg.features.lung_masks import lung_masks
from lungreg.geometry.field_algebra import jacobian
from lungreg.geometry.resample import sample
from lungreg.io.scans import load_scan
from lungreg.progress import Progress
from lungreg.registration.pair import Pair
from lungreg.registration.pipeline import find_motion
from lungreg.registration.tree import search as tree
from lungreg.registration.tree.spanning_tree import lattice_edges, minimum_spanning_tree
from lungreg.registration.tree.stages import stages
from lungreg.settings import load_settings
from Testing.Benchmarks.pairs import DIRLAB, load_pair, mover
from Testing.Benchmarks.processes import compile_kernels, machine, markdown_table

PAPER = load_settings("tree", "paper")
_AXIAL_ROUNDS = 2
_FORBIDDEN = np.float32(1e7)


def random_trees(level, problem):
    edges, _ = lattice_edges(problem.fixed.nodes)
    return [minimum_spanning_tree(problem.fixed.count, edges, problem.random.random(len(edges)))]


def axial_search(level, problem):
    """Only the labels on the three axes are allowed. The others are still computed, so the time says nothing."""
    costs = tree.data_costs(level, problem)[:, 0]
    costs += _FORBIDDEN * (np.count_nonzero(np.indices(costs.shape[1:]) - level.radius, axis=0) > 1)
    labels = tree.solve(costs, tree.image_trees(level, problem), level.stiffness, tree.prior_steps(level, problem))
    return tree.Labels(tree.as_update(level, problem.fixed, labels))


def variants():
    baseline = stages(PAPER)
    repeated = {"body": [level for level in baseline.levels["body"] for _ in range(_AXIAL_ROUNDS)]}
    return {
        "baseline": baseline,
        "axial-labels": replace(baseline, search=axial_search, levels=repeated),
        "random-tree": replace(baseline, search=partial(tree.search, trees=random_trees)),
        "one-direction": replace(baseline, symmetrise=None),
        "all-samples": stages(replace(PAPER, samples=512)),
        "hyper-labels": stages(PAPER, ["hyper_label"]),
        **{f"alpha-{alpha}": stages(replace(PAPER, alpha=alpha)) for alpha in (20, 40, 160)},
        **{f"K-{samples}": stages(replace(PAPER, samples=samples)) for samples in (4, 16)},
    }


def scores(method, pair):
    scans = load_scan(pair.fixed), load_scan(pair.moving)
    lungs = lung_masks(scans[0]), lung_masks(scans[1])
    began, prepared = time.perf_counter(), Pair.of(scans, lungs)
    forward = prepared.in_patient(find_motion(prepared, method, PAPER, 0, Progress())[0]).forward
    seconds = time.perf_counter() - began
    in_lungs = sample(jacobian(forward), lungs[0].grid.points_mm(lungs[0].voxels))
    return pair.errors_mm(mover(forward)).mean(), in_lungs.std(), seconds


def main():
    methods = variants()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--only", nargs="+", choices=methods, default=methods, metavar="VARIANT", help=", ".join(methods)
    )
    parser.add_argument("--pairs", nargs="+", default=DIRLAB, metavar="PAIR")
    options = parser.parse_args()
    compile_kernels()
    pairs, rows = [load_pair(source) for source in options.pairs], []
    for name in options.only:
        error_mm, deviation, seconds = np.mean([scores(methods[name], pair) for pair in pairs], axis=0)
        rows.append([name, f"{error_mm:.2f}", f"{deviation:.3f}", f"{seconds:.1f}"])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    print(machine(), markdown_table(["Variant", "Mean, mm", "SD of Jacobian", "Seconds a pair"], rows), sep="\n\n")


if __name__ == "__main__":
    main()
