"""The landmark-free checks on real pairs, and on the same pairs with faults.

python -m Testing.Benchmarks.checks
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np

import lungreg
from lungreg.analysis.checks.registration import MATCH, PATIENT, RESIDUAL, SORTING, check_registration
from lungreg.analysis.checks.verdict import all_passed
from lungreg.features.lung_masks import LEFT
from lungreg.geometry.field import Motion
from lungreg.geometry.volume import Volume
from Testing.Benchmarks.pairs import DIRLAB, load_pair
from Testing.Benchmarks.processes import markdown_table
from Testing.Benchmarks.spoiling import point_in_lung, scattered, spoiled, with_slab

SOUND, SLAB, QUARTER = "Registered", "A slab displaced by 8 mm", "10 mm wrong in a scattered quarter"
FOUND_BY = {SLAB: SORTING, QUARTER: RESIDUAL}


def rechecked(result, **changes):
    result = replace(result, **changes)
    return check_registration(result.fixed, result.moving, result.motion, result.fixed_lungs, result.moving_lungs)


def main():
    pairs = [load_pair(name) for name in (*DIRLAB, "elastix_spread")]
    trials = defaultdict(list)
    for pair in pairs:
        result = lungreg.register(pair.fixed, pair.moving)
        trials[SOUND].append(result.checks)
        still = Motion(result.motion.forward.scaled(0), result.motion.backward.scaled(0))
        trials["Not registered"].append(rechecked(result, motion=still))
        for height, error_mm, shift_mm in ((0.25, (0, 0, 10), 8), (0.7, (10, 0, 0), -8)):
            centre_mm = point_in_lung(result.fixed_lungs, height)
            trials["10 mm wrong in one lobe"].append(
                rechecked(result, motion=spoiled(result.motion, centre_mm, error_mm))
            )
            scan = replace(result.fixed, voxels=with_slab(result.fixed, centre_mm, shift_mm).voxels)
            trials[SLAB].append(rechecked(result, fixed=scan))
        for error_mm in np.eye(3) * 10:
            trials[QUARTER].append(rechecked(result, motion=scattered(result.motion, result.fixed_lungs, error_mm)))
        if LEFT in result.moving_lungs.voxels:
            right = Volume(result.moving_lungs.voxels * (result.moving_lungs.voxels != LEFT), result.moving_lungs.grid)
            trials["One mask lacks a lung"].append(rechecked(result, moving_lungs=right))
    for n in range(len(DIRLAB)):
        trials["Two patients"].append(lungreg.register(pairs[n].fixed, pairs[(n + 1) % len(DIRLAB)].moving).checks)

    rows, is_met = [], True
    for name, runs in trials.items():
        failed = sum(not all_passed(c for c in checks if c.name == FOUND_BY.get(name, c.name)) for checks in runs)
        is_met &= failed == (0 if name == SOUND else len(runs))
        rows.append([name, f"{failed} of {len(runs)}"])
        for wanted, form in ((MATCH, ".0%"), (RESIDUAL, ".0%"), (PATIENT, ".0%"), (SORTING, ".1f")):
            values = [check.value for checks in runs for check in checks if check.name == wanted]
            rows[-1].append(f"{min(values):{form}} to {max(values):{form}}")
    print(
        markdown_table(
            ["Pairs", "Fail", "Regional mismatch", "Residual", "Vessels that agree", "Largest jump, mm"], rows
        )
    )
    return is_met


if __name__ == "__main__":
    sys.exit(not main())
