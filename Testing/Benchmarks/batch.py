"""`lungreg batch` on a real `dask scheduler` with two `dask worker` processes, all on loopback.

    python -m Testing.Benchmarks.batch [--cases 40] [--preset default]

Three cases are bad. The run is interrupted after a quarter of them, and in the second run a worker is killed.
"""

import argparse
import csv
import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

import lungreg
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.jobs.batch.run import FILES
from lungreg.phantom import breathing_thorax
from Testing.Benchmarks.processes import LUNGREG, compile_kernels, markdown_table

LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


def write_cases(folder, count):
    """The good ids. Each is another patient."""
    ids = [f"{n:03}" for n in range(count)]
    for n, name in enumerate(ids):
        thorax = breathing_thorax(3.5, seed=n)
        write_volume(thorax.inhale, folder / f"{name}_in.nrrd")
        write_volume(thorax.exhale, folder / f"{name}_ex.nrrd")
    (folder / "cases.csv").write_text("id,fixed,moving\n" + "".join(f"{n},{n}_in.nrrd,{n}_ex.nrrd\n" for n in ids))
    bad = missing, cut, solid = ids[1], ids[count // 2], ids[-2]
    (folder / f"{missing}_in.nrrd").unlink()
    (folder / f"{cut}_ex.nrrd").write_bytes((folder / f"{cut}_ex.nrrd").read_bytes()[:50_000])
    write_volume(Volume(np.maximum(thorax.inhale.voxels, -100), thorax.grid), folder / f"{solid}_in.nrrd")
    return [name for name in ids if name not in bad]


def started(stack, *arguments):
    process = subprocess.Popen([sys.executable, "-m", "dask", *map(str, arguments)], stderr=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def start_cluster(stack, folder):
    """The scheduler's address, and the workers' processes."""
    contact = folder / "scheduler.json"
    started(stack, "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", contact)
    while not contact.exists() or not contact.read_text().endswith("}"):
        time.sleep(0.1)
    address = json.loads(contact.read_text())["address"]
    limits = "--no-nanny", "--nthreads", 1, "--memory-limit", "2GB", "--local-directory", folder
    return address, [started(stack, "worker", address, *LOOPBACK, *limits) for _ in range(2)]


def run_batch(command, folder, on_case):
    """Call `on_case(process, count)` after each good case. Returns the exit status and those cases."""
    done = []
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if ": ok" in line:
                done.append(line.split(":")[0])
                on_case(process, len(done))
    return process.returncode, done


def equals_single_run(folder, name, preset):
    single = lungreg.register(folder / f"{name}_in.nrrd", folder / f"{name}_ex.nrrd", preset=preset).motion
    saved = lungreg.load(folder / "out" / name).motion
    return all(np.array_equal(getattr(single, way).vectors_mm, getattr(saved, way).vectors_mm) for way in vars(single))


def main(folder, count, preset):
    good, out = write_cases(folder, count), folder / "out"
    memory_mb = []
    with ExitStack() as stack:
        address, (victim, survivor) = start_cluster(stack, folder)
        command = [*LUNGREG, "batch", "cases.csv", "-o", "out", "--scheduler", address, "--preset", preset]

        def interrupt(process, done):
            if done == count // 4:
                process.send_signal(signal.SIGINT)

        def kill_and_watch(process, done):
            if done == count // 4:
                time.sleep(0.3)
                victim.kill()
            memory_mb.append(psutil.Process(survivor.pid).memory_info().rss / 1e6)

        first_status, first = run_batch(command, folder, interrupt)
        finished = {file: file.stat().st_mtime_ns for file in out.glob("[!.]*/*.h5")}
        second_status, second = run_batch(command, folder, kill_and_watch)
    with (out / "results.csv").open(encoding="utf-8-sig") as table:
        errors = [row for row in csv.DictReader(table) if row["status"] == "error"]
    repeated = set(first) & set(second) | {
        file.parent.name for file, at in finished.items() if file.stat().st_mtime_ns != at
    }
    stray = {path.name for path in out.iterdir()} - {*good, *FILES, ".lungreg-batch"}
    equal = sum(equals_single_run(folder, name, preset) for name in good)
    early_mb, late_mb = (np.median(part) for part in np.array_split(memory_mb, 3)[::2])
    rows = [
        ["Exit status of the interrupted and the second run", f"{first_status}, {second_status}"],
        ["Results equal to single runs", f"{equal} of {len(good)}"],
        ["Errors", len(errors)],
        ["Finished cases that were repeated", len(repeated)],
        ["Stray or half-written files", len(stray)],
        ["A worker's memory in the first and the last third", f"{early_mb:.0f}, {late_mb:.0f} MB"],
    ]
    print(markdown_table(["Figure", "Value"], rows), *(f"{row['id']}: {row['message']}" for row in errors), sep="\n")
    return equal == len(good) and len(errors) == 3 and not repeated and not stray and late_mb < 1.15 * early_mb


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--preset", default="default")
    options = parser.parse_args()
    compile_kernels()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch), options.cases, options.preset))
