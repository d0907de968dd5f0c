"""A large cohort of phantoms through `lungreg.batch` on two local workers, and the cost of a case's figures.

    python -m Testing.Benchmarks.cohort [--cases 200] [--pair FOLDER]

With --pair, a folder that holds inhale.nrrd and exhale.nrrd, only the cost is measured: in CPU seconds on one thread.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import lungreg
from lungreg.jobs.batch import figures
from lungreg.jobs.batch.findings import Findings
from lungreg.jobs.given_lobes import load_lobes
from lungreg.kernels.threads import using_threads
from lungreg.phantom import breathing_thorax
from lungreg.reporting.thumbnail import write_thumbnail
from lungreg.results.copd import CopdFigures
from lungreg.settings.copd import CopdSettings
from Testing.Benchmarks.processes import compile_kernels, markdown_table
from Testing.Engine.lobe_maps import cut_into_lobes

PATIENTS = 10


def cohort(folder, count):
    for n in range(PATIENTS):
        thorax = breathing_thorax(4.5, seed=n)
        for name, volume in (
            ("in", thorax.inhale),
            ("ex", thorax.exhale),
            ("lobes", cut_into_lobes(thorax.exhale_lungs)),
        ):
            volume.save(folder / f"{n}_{name}.nrrd")
    lines = ("{0},{1}_in.nrrd,{1}_ex.nrrd,{1}_lobes.nrrd,{2}\n".format(n, n % PATIENTS, n % 4) for n in range(count))
    (folder / "cases.csv").write_text("id,inhale,exhale,lobes,GOLD\n" + "".join(lines))
    client, memory_mb = psutil.Process(), []

    def watch(row):
        workers = sorted(child.memory_info().rss for child in client.children(recursive=True))[-2:]
        memory_mb.append(np.array([client.memory_info().rss, np.mean(workers)]) / 1e6)

    result = lungreg.batch(folder / "cases.csv", folder / "out", workers=2, threads=1, preset="fast", on_case=watch)
    quarters = np.array([np.median(part, axis=0) for part in np.array_split(np.array(memory_mb), 4)])
    return [
        ["Cases", ", ".join(f"{number} {status}" for status, number in result.counts.items())],
        ["A worker's memory in each quarter of the run", ", ".join(f"{mb:.0f}" for mb in quarters[:, 1]) + " MB"],
        ["The command's own", ", ".join(f"{mb:.0f}" for mb in quarters[:, 0]) + " MB"],
        ["Size of review.html", f"{result.review.stat().st_size / 1e3:.0f} kB"],
    ]


def cost(folder, pair):
    for _ in range(2):  # the first loads the kernels
        began = time.process_time()
        result = lungreg.ventilation(pair / "inhale.nrrd", pair / "exhale.nrrd", threads=1)
        result.write(folder, scans=False, warped=False)
        case_s = time.process_time() - began
        cut_into_lobes(result.exhale_lungs).save(folder / "lobes.nrrd")
        began = time.process_time()
        copd = CopdFigures(result, CopdSettings(), load_lobes(folder / "lobes.nrrd", result))
        figures.add_ventilation(Findings({}), copd)
        copd.write_files(folder, indices=False)
        write_thumbnail(result, copd, folder / "review.jpg")
        figures_s = time.process_time() - began
    share = figures_s / (case_s + figures_s)
    return [["All figures by five lobes, the PRM and the picture", f"{figures_s:.2f} s, {share:.0%} of the case"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--pair", type=Path)
    options = parser.parse_args()
    compile_kernels()
    with tempfile.TemporaryDirectory() as scratch, using_threads(1):
        rows = cost(Path(scratch), options.pair) if options.pair else cohort(Path(scratch), options.cases)
    print(markdown_table(["Figure", "Value"], rows))
