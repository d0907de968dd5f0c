"""Registration and its checks on real pairs that were made hard: cut, turned, shrunk, diseased or noisy.

python -m Testing.Benchmarks.hard_pairs GENERATOR.py [KIND ...] [--cases dirlab04_2mm ...]

The generator is a script with `Scan(path, points, seed)`, whose `hu`, `lungs`, `points`, `mm` and `origin` are in
(z, y, x) order, and `make(kind, inhale, exhale)`, which changes both and returns which landmarks are kept.
"""

# ruff: noqa: SIM905

import argparse
import copy
import runpy
import sys
from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

import lungreg
from lungreg.analysis.checks.registration import SORTING
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import sample
from lungreg.geometry.volume import Volume
from Testing.Benchmarks.pairs import DIRLAB, load_pair, mover
from Testing.Benchmarks.processes import markdown_table

MAPPED = """clean fov:280 fov:300@both fov:250@in roll:30 pitch:25+roll:15 gas:2@both scale:0.35@both
    scale:0.07@both""".split()
KINDS = (
    MAPPED
    + """fov:180:0.5@both cutbase:0.3 cutapex:0.3 wholebody:700 offset:300 roll:45 yaw:45 pitch:45 deep:60@both
    slide:15 deep:60@both+slide:20 prone:20 noise:60@both sharp:2 smooth:2 thick:5 shade:40 contrast:250 cbct:60
    cbct:60+fov:250+cutapex:0.2 tumour:25 consolidation:50 collapse:35 effusion:40 pneumothorax:30 pneumonectomy@both
    glass:150 dense:400 fibrosis:550@both emphysema:0.25@both bulla:50@both doubled:10 missing:10""".split()
)
SORTED_WRONGLY = ("doubled", "missing")

MOST_EXTRA_MM = 0.75
FAR_MM, MOST_FAR = 5.0, 0.1
LOWEST_MASK_DICE = 0.9


@dataclass(frozen=True)
class Trial:
    errors_mm: np.ndarray
    """As in an adult: divided by the scale."""
    kept: np.ndarray
    mask_dice: float
    failed: list[str]
    ventilation: np.ndarray | None
    """At the landmarks."""

    def is_wrong(self, clean: "Trial") -> bool:
        extra_mm = self.errors_mm.mean() - clean.errors_mm[self.kept].mean()
        return (
            extra_mm > MOST_EXTRA_MM or np.mean(self.errors_mm > FAR_MM) > MOST_FAR or self.mask_dice < LOWEST_MASK_DICE
        )

    def map_agreement(self, clean: "Trial") -> tuple[float, float]:
        """The rank correlation with the clean pair's map, and the ratio of their means."""
        theirs = clean.ventilation[self.kept]
        return spearmanr(self.ventilation, theirs).statistic, self.ventilation.mean() / theirs.mean()


def run_trial(kind, make, sources) -> Trial:
    scans = copy.deepcopy(sources)
    kept = make(kind, *scans)
    inhale, exhale = (
        Volume(
            np.clip(np.rint(scan.hu), -1024, 3071).astype(np.int16),
            Grid(scan.hu.shape, scan.mm[::-1], scan.origin[::-1]),
        )
        for scan in scans
    )
    inhale_mm, exhale_mm = (scan.points[:, ::-1] for scan in scans)
    if kind in MAPPED:
        result = lungreg.ventilation(inhale, exhale)
        to_exhale, lungs = result.motion.backward, (result.moving_lungs, result.fixed_lungs)
        ventilation = sample(result.ventilation, exhale_mm)
    else:
        result = lungreg.register(inhale, exhale)
        to_exhale, lungs, ventilation = result.motion.forward, (result.fixed_lungs, result.moving_lungs), None
    errors_mm = np.linalg.norm(mover(to_exhale)(inhale_mm) - exhale_mm, axis=1) * sources[0].mm[1] / scans[0].mm[1]
    dice = min(_dice(found.voxels > 0, scan.lungs) for found, scan in zip(lungs, scans, strict=True))
    return Trial(errors_mm, kept, dice, [check.name for check in result.checks if check.status == "fail"], ventilation)


def _dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def outcome(kind, trial, clean) -> str:
    """A scan with a sorting artefact must fail, however well it is registered."""
    is_faulty = kind.startswith(SORTED_WRONGLY)
    if not trial.failed:
        return "WRONG AND PASSES" if is_faulty or trial.is_wrong(clean) else ""
    return "caught" if trial.is_wrong(clean) or (is_faulty and SORTING in trial.failed) else "false alarm"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("generator")
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--cases", nargs="+", default=DIRLAB)
    given = parser.parse_args()
    generator = runpy.run_path(given.generator)
    sources = [
        [
            generator["Scan"](path, points_mm[:, ::-1], seed)
            for seed, path, points_mm in zip(
                (1, 2), pair.files, (pair.fixed_points_mm, pair.moving_points_mm), strict=True
            )
        ]
        for pair in map(load_pair, given.cases)
    ]
    cleans = [run_trial("clean", generator["make"], scans) for scans in sources]
    rows, outcomes = [], []
    for kind in given.kinds:
        trials = cleans if kind == "clean" else [run_trial(kind, generator["make"], scans) for scans in sources]
        row = [f"`{kind}`"]
        for trial, clean in zip(trials, cleans, strict=True):
            outcomes.append(outcome(kind, trial, clean))
            row.append(f"{trial.errors_mm.mean():.2f} {outcomes[-1]}".strip())
        row += [
            f"{max(np.mean(t.errors_mm > FAR_MM) for t in trials):.0%}",
            f"{min(t.mask_dice for t in trials):.2f}",
            "",
        ]
        if kind in MAPPED[1:]:
            ranks, ratios = np.transpose([t.map_agreement(clean) for t, clean in zip(trials, cleans, strict=True)])
            row[-1] = f"{ranks.min():.2f}, {ratios[np.abs(ratios - 1).argmax()] - 1:+.0%}"
        rows.append([*row, ", ".join(sorted({name for trial in trials for name in trial.failed}))])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print(markdown_table(["Kind", *given.cases, "Over 5 mm", "Mask Dice", "Map", "Failed checks"], rows))
    counts = {name: outcomes.count(name) for name in ("WRONG AND PASSES", "caught", "false alarm")}
    print(f"Of {len(outcomes)} pairs:", ", ".join(f"{name.lower()} {count}" for name, count in counts.items()))
    return counts["WRONG AND PASSES"] == 0


if __name__ == "__main__":
    sys.exit(not main())
