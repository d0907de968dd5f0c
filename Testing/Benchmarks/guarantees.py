"""What the side-by-side table leaves out: the other direction, the inverse, the uncertainty, and the use of threads.

python -m Testing.Benchmarks.guarantees [--method METHOD] [--preset PRESET] [--pairs PAIR ...]
"""

import argparse
import tempfile
import time

import numpy as np

import lungreg
from lungreg.geometry.resample import sample
from lungreg.io.scans import load_scan
from Testing.Benchmarks.pairs import DIRLAB, load_pair, mover
from Testing.Benchmarks.processes import machine, markdown_table
from Testing.Engine.plain_geometry import least_corner_jacobian

HEADINGS = "Error, mm", "Swapped, mm", "There and back, mm", "Least Jacobian", "1 thread, s", "2 threads, s"
_REPEATS = 3


def distance_mm(a, b):
    return np.linalg.norm(a - b, axis=1).mean()


def best_seconds(scans, settings, threads):
    times = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        lungreg.register(*scans, preset=settings, threads=threads)
        times.append(time.perf_counter() - began)
    return min(times)


def figures(pair, settings):
    """The row of a pair, and its landmarks' errors and uncertainties. The motion is read back from its files."""
    scans = load_scan(pair.fixed), load_scan(pair.moving)
    with tempfile.TemporaryDirectory() as folder:
        result = lungreg.load(lungreg.register(*scans, preset=settings, maps=["uncertainty"]).save(folder))
    fields = result.motion.forward, result.motion.backward
    (forward, backward), swapped = map(mover, fields), lungreg.register(*scans[::-1], preset=settings)
    lung_mm, errors_mm = pair.fixed.grid.points_mm(result.fixed_lungs.voxels)[::11], pair.errors_mm(forward)
    row = [
        errors_mm.mean(),
        distance_mm(mover(swapped.motion.forward)(pair.moving_points_mm), pair.fixed_points_mm),
        distance_mm(backward(forward(lung_mm)), lung_mm),
        min(map(least_corner_jacobian, fields)),
        *(best_seconds(scans, settings, threads) for threads in (1, 2)),
    ]
    return row, errors_mm, sample(result.maps["uncertainty"], pair.fixed_points_mm)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--method")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--pairs", nargs="+", default=DIRLAB, metavar="PAIR")
    options = parser.parse_args()
    settings, pairs = lungreg.load_settings(options.method, options.preset), list(map(load_pair, options.pairs))
    rows, errors_mm, spreads_mm = zip(*(figures(pair, settings) for pair in pairs), strict=True)
    named = zip([*(pair.name for pair in pairs), "mean"], [*rows, np.mean(rows, axis=0)], strict=True)
    table = markdown_table(["Pair", *HEADINGS], [[name, *(f"{value:.3f}" for value in row)] for name, row in named])
    ranked_mm = np.concatenate(errors_mm)[np.argsort(np.concatenate(spreads_mm))]
    unsure_mm, sure_mm = ranked_mm[-len(ranked_mm) // 10 :].mean(), ranked_mm[: len(ranked_mm) // 2].mean()
    print(machine(), table, sep="\n\n")
    print(f"\nMean uncertainty at the landmarks: {np.concatenate(spreads_mm).mean():.2f} mm.")
    print(f"Least certain tenth: {unsure_mm:.2f} mm; most certain half: {sure_mm:.2f} mm ({unsure_mm / sure_mm:.2f}×).")


if __name__ == "__main__":
    main()
