"""The evidence for the map of one even breath. Each figure is printed with and without it.

    python -m Testing.Benchmarks.uneven_breathing [real] [cycle] [seeds] [defects] [picture]

The exit status is 1 if a target is missed. Needs LUNGREG_DATA, but for `picture`, which redraws the one in the docs.
"""

import argparse
import os
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import lungreg
from lungreg.geometry.resample import regrid, sample
from lungreg.io.images import read_volume
from lungreg.phantom import breathing_thorax
from Testing.Benchmarks.cine_patient import Disease, Patient
from Testing.Benchmarks.map_quality import band_ratio, negative_share, rank_correlation
from Testing.Benchmarks.pairs import DIRLAB
from Testing.Benchmarks.ventilation import judged, missed

SPREAD = 0.15
PICTURE = Path(__file__).parents[2] / "docs" / "uneven_breathing.png"


def data(name):
    return Path(os.environ["LUNGREG_DATA"], name)


def both_ways(*scans):
    """The default result, and the map of the same registration as the slabs leave it."""
    even = lungreg.ventilation(*scans)
    return even, lungreg.ventilation(even.exhale, even.inhale, transform=even.motion, even_breathing=False)


def failures(result):
    return ", ".join(check.name for check in result.checks if check.status == "fail") or "passes"


def retest(first, second):
    return rank_correlation(first, second.ventilation, second.exhale_lungs)


def real():
    print("DIR-Lab: band ratio (1.3), negative share (0.01), retest with the 90% phase (0.90), checks")
    rows = []
    for name in DIRLAB:
        first, second = (both_ways(data(name) / "exhale.nrrd", data(name) / f"{n}.nrrd") for n in ("inhale", "phase90"))
        rows.append([(band_ratio(a), negative_share(a), retest(a, b)) for a, b in zip(first, second, strict=True)])
        judged(f"{name} passes", first[0].passed and second[0].passed, 1)
        print(f"  {name}", *np.round(rows[-1], 3), *map(failures, first), sep="  ")
    (band, negative, again), uneven = np.mean(rows, axis=0)
    means = judged("bands", band, most=1.3), judged("negative", negative, most=0.01), judged("retest", again, 0.9)
    print("  mean", *means, uneven.round(3), sep="  ")


def cycle():
    print("A whole 4DCT: band ratio (1.2), negative share (0.02), odd against even phases (0.85), checks")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(data("4dct_dicom.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
        phases = sorted({file.parent for file in Path(folder).rglob("*") if file.is_file()})
        for options in ({}, {"all_phases": False}, {"all_phases": False, "even_breathing": False}):
            whole, odd, even = (lungreg.ventilation(part, **options) for part in (phases, phases[1::2], phases[::2]))
            band, negative, again = band_ratio(whole), negative_share(whole), retest(odd, even)
            print(f"  {band:.2f}  {negative:.3f}  {again:.3f}  {failures(whole)}  {options}")
            if not options:
                judged("4DCT bands", band, most=1.2), judged("4DCT negative", negative, most=0.02)
                judged("odd and even", again, 0.85), judged("4DCT passes", whole.passed, 1)


@cache
def anatomy():
    scan = read_volume(data("thorax_512.nrrd")).cropped((slice(None), slice(110, 400), slice(70, 440)))
    return regrid(scan, scan.grid.respaced((2, 2, 3)))


def scanned(patient, spread):
    return both_ways(*map(patient.scan, patient.breaths(spread)))


def truthfulness(results, patient):
    return [rank_correlation(result, patient.ventilation, patient.lungs) for result in results]


def seeds():
    print(f"A real CT, breathing unevenly by {SPREAD:.0%}: rank correlation with the truth (mean 0.95), checks")
    ranks = []
    for seed in range(10):
        patient = Patient(anatomy(), seed=seed)
        results = scanned(patient, SPREAD)
        ranks.append(truthfulness(results, patient))
        judged(f"seed {seed} passes", results[0].passed, 1)
        print(f"  {seed}", np.round(ranks[-1], 3), *map(failures, results), sep="  ")
    print("  mean", judged("uneven phantoms", np.mean(ranks, axis=0)[0], 0.95), f"{np.mean(ranks, axis=0)[1]:.3f}")


def defects():
    print("Rank correlation, band ratio, and the defects' ventilation over the lungs' mean, whose truth comes last")
    diseases = {
        "60 mm": Disease(),
        "30 mm": Disease(defect_mm=30),
        "shrinking": Disease(kept=-0.7),
        "one base": Disease(defects=0, dead_bases=(1,)),
        "both bases": Disease(defects=0, dead_bases=(-1, 1)),
    }
    for name, disease in diseases.items():
        patient = Patient(anatomy(), disease)
        lungs, truth = patient.lungs.voxels, patient.ventilation
        points = patient.centres or truth.grid.points_mm(lungs & (truth.voxels < 0.02))[::50]
        for spread in (0, SPREAD):
            results = scanned(patient, spread)
            ranks, bands = truthfulness(results, patient), [band_ratio(result) for result in results]
            maps = [
                *((result.ventilation, result.measured.mean) for result in results),
                (truth, truth.voxels[lungs].mean()),
            ]
            cores = [np.median(sample(volume, points)) / mean for volume, mean in maps]
            print(
                f"  {name:11}{spread:5.0%}", *(np.round(row, 3) for row in (ranks, bands, cores)), failures(results[0])
            )
            if spread == 0:
                judged(f"{name} rank lost", ranks[1] - ranks[0], most=0.005)
                judged(f"{name} depth lost", cores[0] - cores[1], most=0.02)


def picture():
    from matplotlib.figure import Figure

    thorax = breathing_thorax(2.0, unevenness=SPREAD)
    even, uneven = both_ways(thorax.exhale, thorax.inhale)
    grid, lungs = thorax.grid, thorax.exhale_lungs
    (low, _, high), row = (
        (lungs.bounding_box(10)[n] for n in range(3)),
        round(grid.to_index(thorax.anatomy.defect_mm)[1]),
    )
    heights_mm = grid.to_mm([(0, 0, k) for k in range(grid.shape[0])])[low, 2]
    figure = Figure((11, 2.9), layout="constrained")
    *panels, plot = figure.subplots(1, 4, sharey=True, width_ratios=(3, 3, 3, 1.7))
    maps = {
        "Truth": thorax.ventilation,
        "As the slabs leave it": uneven.ventilation,
        "One even breath": even.ventilation,
    }
    for panel, (title, volume) in zip(panels, maps.items(), strict=True):
        shown = np.where(lungs.voxels * even.exhale_lungs.voxels, volume.voxels, np.nan)[low, row, high]
        extent = 0, shown.shape[1] * grid.spacing_mm[0], heights_mm[0], heights_mm[-1]
        image = panel.imshow(shown, origin="lower", extent=extent, vmin=0, vmax=0.22)
        panel.set(title=title, xticks=[])
    figure.colorbar(image, ax=panels, label="Volume change", location="left", shrink=0.8)
    true = thorax.depths[
        np.rint(grid.to_index(thorax.move([(-60, 20, s) for s in heights_mm], 0, 0.5))[:, 2]).astype(int)
    ]
    plot.plot(true, heights_mm, "k:")
    plot.plot(even.measured.slice_depths, even.measured.slice_levels_mm)
    plot.set(title="Depth of breath", xlabel="dots: true")
    panels[0].set(ylabel="S, mm")
    figure.savefig(PICTURE, dpi=90)
    print("The phantom's rank correlation:", [rank_correlation(r, thorax.ventilation, lungs) for r in (even, uneven)])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (real, cycle, seeds, defects, picture)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all but the last")
    for part in parser.parse_args().parts or list(parts)[:-1]:
        parts[part]()
    sys.exit("\n".join(missed) or None)
