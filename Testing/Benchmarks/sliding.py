"""What the relaxed graph and the guided filter do where the phantom's lungs slide along the chest wall.

    python -m Testing.Benchmarks.sliding [--only VARIANT ...] [--pairs PAIR ...]

Runs the supervoxel method's `paper` preset with one part changed at a time. Pairs add their mean landmark error.
"""

import argparse

import numpy as np
from scipy import ndimage

from lungreg.features.lung_masks import lung_masks
from lungreg.io.scans import load_scan
from lungreg.phantom import breathing_thorax
from lungreg.phantom.thorax import EXHALE, INHALE
from lungreg.progress import Progress
from lungreg.registration.driver import coarse_to_fine
from lungreg.registration.pair import Pair
from lungreg.registration.supervoxel.stages import stages
from lungreg.settings import load_settings
from Testing.Benchmarks.pairs import load_pair, mover
from Testing.Benchmarks.processes import markdown_table

PLEURA_MM = 5.0
VARIANTS = {
    "published": {},
    "sigmoid": {"relaxation_width": 0.03},  # 60 HU
    "no-relaxation": {"relaxation": 0},
    "unguided-filter": {"filter_smoothness": 100},
    "no-filter": {"filter_radius": 0},
    "neither": {"relaxation": 0, "filter_radius": 0},
}


def searched(changes, fixed, moving):
    """The function that moves fixed points, from the search over the body alone."""
    scans = load_scan(fixed, "the fixed scan"), load_scan(moving, "the moving scan")
    pair = Pair.of(scans, tuple(map(lung_masks, scans)))
    method = stages(load_settings("supervoxel", "paper", **changes))
    return mover(pair.in_patient(coarse_to_fine(method, "body", pair.body, 0, Progress())[0]).forward)


def pleura_errors_mm(thorax, move):
    """The mean error near the pleura: in the lungs, in the chest wall, and over everything on both of its sides."""
    lungs, spacing_mm = thorax.inhale_lungs.voxels > 0, thorax.grid.spacing_mm[::-1]
    near = sum(ndimage.distance_transform_edt(side, spacing_mm) for side in (lungs, ~lungs)) <= PLEURA_MM
    points_mm = thorax.grid.points_mm(near)
    errors_mm = np.linalg.norm(move(points_mm) - thorax.move(points_mm, INHALE, EXHALE), axis=1)
    return errors_mm[lungs[near]].mean(), errors_mm[thorax.anatomy.cavity(points_mm.T) < 0].mean(), errors_mm.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--pairs", nargs="+", default=(), metavar="PAIR")
    options = parser.parse_args()
    thorax, pairs = breathing_thorax(), [load_pair(source) for source in options.pairs]
    header = ["Error, mm", "Lung side", "Chest wall", f"Within {PLEURA_MM:g} mm", *(pair.name for pair in pairs)]
    rows = []
    for name in options.only:
        errors_mm = [
            *pleura_errors_mm(thorax, searched(VARIANTS[name], thorax.inhale, thorax.exhale)),
            *(pair.errors_mm(searched(VARIANTS[name], pair.fixed, pair.moving)).mean() for pair in pairs),
        ]
        rows.append([name, *(f"{error_mm:.2f}" for error_mm in errors_mm)])
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
