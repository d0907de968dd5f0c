"""How far each kind of input moves the landmarks from where the clean pair puts them, on a real pair.

python -m Testing.Benchmarks.input_kinds $LUNGREG_DATA/dirlab04_2mm [--jobs tree ventilation] [--kinds padding]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from lungreg.features.lung_masks import lung_masks
from lungreg.io.points import load_points
from lungreg.io.scans import load_scan
from Testing.Engine.input_variants import JOBS, PARTIAL, RESAMPLED, SAME, Run, Side, still_seen


def read_side(folder, name):
    scan = load_scan(folder / f"{name}.nrrd")
    return Side(scan, lung_masks(scan), load_points(folder / f"{name}_landmarks.csv").positions_mm)


def compare(pair, jobs, variants, scratch):
    clean = {job: Run.of(job, *pair, scratch, "--quiet") for job in jobs}
    print("| Kind | Job | Exit status | Shift, mm | Error, mm | Clean error, mm | Map correlation |")
    print("| --- " * 7 + "|")
    for variant in variants:
        folder = scratch / variant.__name__
        folder.mkdir()
        sides = tuple(variant(*pair, folder))
        seen = still_seen(pair[1], sides[1]) if variant in PARTIAL else slice(None)
        for job in jobs:
            run, figures = Run.of(job, *sides, folder, "--quiet"), [""] * 4
            if run.folder.exists():
                shifts_mm = np.linalg.norm(run.landed_mm() - clean[job].landed_mm(), axis=1)
                figures[:3] = (
                    f"{each[seen].mean():.2f}" for each in (shifts_mm, run.errors_mm(), clean[job].errors_mm())
                )
                if job == "ventilation":
                    figures[3] = f"{np.corrcoef(run.ventilation()[seen], clean[job].ventilation()[seen])[0, 1]:.3f}"
            print("|", " | ".join([variant.__name__, job, str(run.status), *figures]), "|", flush=True)


def main():
    variants = {variant.__name__: variant for variant in (*SAME, *RESAMPLED, *PARTIAL)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pair", type=Path, help="a folder with inhale.nrrd, exhale.nrrd and their landmarks")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--kinds", nargs="+", choices=variants, default=list(variants))
    options = parser.parse_args()
    pair = [read_side(options.pair, name) for name in ("inhale", "exhale")]
    with tempfile.TemporaryDirectory() as scratch:
        compare(pair, options.jobs, [variants[kind] for kind in options.kinds], Path(scratch))


if __name__ == "__main__":
    main()
