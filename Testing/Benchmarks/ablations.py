"""The tree paper's Table I and Fig. 4: the `paper` preset with one stage or one value changed at a time.

python -m Testing.Benchmarks.ablations [--only VARIANT ...] [--pairs PAIR ...]
"""

import argparse
import sys

import numpy as np

import lungreg
from lungreg.geometry.field_algebra import jacobian
from lungreg.geometry.resample import sample
from Testing.Benchmarks.pairs import DIRLAB, load_pair, mover
from Testing.Benchmarks.processes import compile_kernels, machine, markdown_table

VARIANTS = {
    "baseline": {},
    "axial-labels": {"labels": "axial"},
    "random-tree": {"tree_edges": "random"},
    "one-direction": {"symmetric": False},
    "graph-cut": {"optimiser": "graph-cut", "alpha": 30},
    "all-samples": {"samples": 512},
    "hyper-labels": {"maps": ["hyper_label"]},
    **{f"alpha-{alpha}": {"alpha": alpha} for alpha in (20, 40, 160)},
    **{f"K-{samples}": {"samples": samples} for samples in (4, 16)},
}


def scores(changes, pair):
    result = lungreg.register(pair.fixed, pair.moving, preset="paper", **changes)
    forward, lungs = result.motion.forward, result.fixed_lungs
    in_lungs = sample(jacobian(forward), lungs.grid.points_mm(lungs.voxels))
    seconds = sum(result.seconds[stage] for stage in ("Aligning", "Searching the body", "Inverting"))
    return pair.errors_mm(mover(forward)).mean(), in_lungs.std(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--only", nargs="+", choices=VARIANTS, default=VARIANTS, metavar="VARIANT", help=", ".join(VARIANTS)
    )
    parser.add_argument("--pairs", nargs="+", default=DIRLAB, metavar="PAIR")
    options = parser.parse_args()
    compile_kernels()
    pairs, rows = [load_pair(source) for source in options.pairs], []
    for name in options.only:
        error_mm, deviation, seconds = np.mean([scores(VARIANTS[name], pair) for pair in pairs], axis=0)
        rows.append([name, f"{error_mm:.2f}", f"{deviation:.3f}", f"{seconds:.1f}"])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    print(machine(), markdown_table(["Variant", "Mean, mm", "SD of Jacobian", "Seconds a pair"], rows), sep="\n\n")


if __name__ == "__main__":
    main()
