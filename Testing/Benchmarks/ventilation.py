"""The evidence for the ventilation maps.

    python -m Testing.Benchmarks.ventilation [truth] [blood] [sorting] [real] [paper] [time] [--method supervoxel]

Each figure is printed beside its target, and the exit status is 1 if one is missed. Needs LUNGREG_DATA.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.stats import spearmanr

import lungreg
from lungreg.analysis.checks.registration import SORTING
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume
from Testing.Benchmarks.known_motion import known_pair, with_noise, write_pair
from Testing.Benchmarks.pairs import DIRLAB, load_pair

BREATHS = ("tidal", "breath_hold")
VOLUME_MAPS = ("combined", "hyper-label", "jacobian", "density")
SLAB_MM = 21

known = cache(known_pair)
missed = []


def judged(what, value, least=-np.inf, most=np.inf):
    if least <= value <= most:
        return f"{value:.3f}"
    missed.append(f"{what}: {value:.3f} is outside {least:g} to {most:g}")
    return f"{value:.3f} MISSED"


def lowest_fifth_dice(first, second):
    a, b = (values <= np.percentile(values, 20) for values in (first, second))
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))


def other_map(result, name):
    """Another map from the same registration."""
    if name == result.map_name:
        return result
    return lungreg.ventilation(result.exhale, result.inhale, map=name, transform=result.motion)


@cache
def known_result(name, method):
    return lungreg.ventilation(known(name).exhale, known(name).inhale, method=method)


def truth(method):
    print("Known truth: rank correlation (default 0.93, hyper-label 0.85), Dice of the lowest fifths (default 0.85)")
    for breath in ("even_tidal", *BREATHS):
        pair, result = known(breath), known_result(breath, method)
        inside = result.exhale_lungs.voxels > 0
        true = pair.ventilation.voxels[inside]
        for name in VOLUME_MAPS:
            found = other_map(result, name).ventilation.voxels[inside]
            least = {"combined": (0.93, 0.85), "hyper-label": (0.85, 0)}.get(name, (0, 0))
            rank = judged(f"{breath} {name} correlation", spearmanr(found, true)[0], least[0])
            dice = judged(f"{breath} {name} Dice", lowest_fifth_dice(found, true), least[1])
            print(f"  {breath:12}{name:12} {rank}  {dice}  mean {found.mean():.3f}, truly {true.mean():.3f}")


def blood(method):
    print("5% more tissue in the inhale lungs: change of the map's mean (0.01 at most), and without mass correction")
    for breath in BREATHS:
        result = known_result(breath, method)
        hu = result.inhale.voxels
        heavier = np.where(result.inhale_lungs.voxels > 0, np.rint(1.05 * (hu - AIR_HU) + AIR_HU), hu)
        scans = result.exhale, Volume(heavier, result.inhale.grid)
        again = lungreg.ventilation(*scans, method=method)
        raw = [
            lungreg.ventilation(each.exhale, each.inhale, transform=each.motion, mass_correction=False).figures["mean"]
            for each in (result, again)
        ]
        change = judged(f"{breath} blood", again.figures["mean"] - result.figures["mean"], -0.01, 0.01)
        print(f"  {breath:12}{change}  {raw[1] - raw[0]:.3f}")


def sorting(method):
    print(f"A {SLAB_MM} mm slab of the tidal inhale scan, displaced from head to foot: is it flagged?")
    clean = known_result("tidal", method)
    grid = clean.inhale.grid
    middle = int(ndimage.center_of_mass(clean.inhale_lungs.voxels > 0)[0])
    slab = np.arange(middle - round(SLAB_MM / grid.spacing_mm[2]), middle)
    for slices in (0, 2, 3, -3):
        hu = clean.inhale.voxels.copy()
        hu[slab] = hu[slab + slices]
        result = lungreg.ventilation(clean.exhale, Volume(hu, grid), method=method) if slices else clean
        check = next(check for check in result.checks if check.name == SORTING)
        judged(f"slab moved by {slices} slices", (check.status == "fail") == bool(slices), 1)
        print(f"  {slices * grid.spacing_mm[2]:3.0f} mm: {check.status}. {check.message}")
    print("  The slab lies from S = {:.0f} to {:.0f} mm.".format(*grid.to_mm([(0, 0, k) for k in slab[[0, -1]]])[:, 2]))


def real(method):
    print(
        "Real pairs: ml by the masks; as shares of that, the Jacobian (0.9 to 1.1), the default map (0.85 to 1.15) and"
    )
    print("the uncorrected density map; rank correlation after fresh noise (0.95), and of Jacobian with density")
    for name in DIRLAB:
        pair, random = load_pair(name), np.random.default_rng(1)
        result = lungreg.ventilation(pair.fixed, pair.moving, method=method)
        again = lungreg.ventilation(
            with_noise(pair.fixed, random), with_noise(pair.moving, random), method=method, seed=1
        )
        figures, inside = result.figures, (result.exhale_lungs.voxels > 0) & (again.exhale_lungs.voxels > 0)
        breath_ml = figures["volume_change_ml"]
        map_ml = result.ventilation.voxels.sum(dtype=float) * result.exhale.grid.voxel_ml
        row = (
            judged(f"{name} Jacobian sum", figures["jacobian_sum_ml"] / breath_ml, 0.9, 1.1),
            judged(f"{name} map sum", map_ml / breath_ml, 0.85, 1.15),
            f"{other_map(result, 'density').figures['uncorrected_map_sum_ml'] / breath_ml:.3f}",
            judged(f"{name} repeat", spearmanr(*(r.ventilation.voxels[inside] for r in (result, again)))[0], 0.95),
            f"{figures['motion_density_correlation']:.2f}",
        )
        print(f"  {name}  {breath_ml:.0f}", *row, *(c.name for c in result.checks if c.status == "fail"), sep="  ")


def paper(method):
    print("The paper preset: landmark error in mm and seconds, without and with hyper-labels (1.51 mm, 60 s)")
    rows = []
    for name in DIRLAB:
        pair, row = load_pair(name), []
        for kind in ("jacobian", "hyper-label"):
            began = time.perf_counter()
            result = lungreg.ventilation(pair.fixed, pair.moving, preset="paper", map=kind)
            row += [
                pair.errors_mm(lambda p, r=result: move_points(r.motion.backward, p)).mean(),
                time.perf_counter() - began,
            ]
        rows.append(row)
        print(f"  {name}", *(f"{value:.2f}" for value in row), sep="  ")
    without_mm, _, with_mm, _ = np.mean(rows, axis=0)
    slowest = judged("paper seconds", max(row[3] for row in rows), most=60)
    print(f"  mean {without_mm:.3f}, {judged('paper error', with_mm, most=min(1.51, without_mm))}; slowest {slowest}")


def timing(method):
    print("Seconds of the whole commands, best of three: register, ventilation, and their ratio (1.3 at most)")
    with tempfile.TemporaryDirectory() as folder:
        write_pair(known("tidal"), Path(folder, "tidal_512"))
        for source in (DIRLAB[-1], Path(folder, "tidal_512")):
            pair, seconds = load_pair(source), {"register": [], "ventilation": []}
            for command in [*seconds] * 3:
                line = [Path(sys.executable).with_name("lungreg"), command, *pair.files, "--method", method]
                began = time.perf_counter()
                run = subprocess.run([*line, "-o", Path(folder, command), "--overwrite"], capture_output=True)
                seconds[command].append(time.perf_counter() - began)
                assert run.returncode in (0, 3), run.stderr
            plain, mapped = map(min, seconds.values())
            print(f"  {pair.name}  {plain:.2f}  {mapped:.2f}  {judged(f'{pair.name} time', mapped / plain, most=1.3)}")


if __name__ == "__main__":
    parts = {"truth": truth, "blood": blood, "sorting": sorting, "real": real, "paper": paper, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", type=str, help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--method", default="tree")
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments.method)
    sys.exit("\n".join(missed) or None)
