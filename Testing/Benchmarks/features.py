"""The time and peak memory of every feature, through the command, Python and the Slicer logic, at three sizes.

    python -m Testing.Benchmarks.features [--rows ROW ...] [--sizes SIZE ...] [--ways WAY ...] [-o FOLDER]

command  the whole process, from files to files
python   the call, from files to a result in memory, in a process whose kernels are loaded
slicer   the logic's call, from nodes to nodes, with its worker process; real MRML, without the application

The scans are generated, and kept in FOLDER for the next run. Writes features.md there. Run nothing else meanwhile.
"""

import argparse
import importlib.util
import re
import shutil
import sys
import time
from pathlib import Path

from Testing.Benchmarks.feature_rows import OUT, ROWS, SIZES, Scene, write_inputs
from Testing.Benchmarks.processes import LUNGREG, ProcessError, compile_kernels, machine, markdown_table, measure

WAYS = ("command", "python", "slicer")
_CALL = "import sys; from Testing.Benchmarks.features import time_call; time_call(*sys.argv[1:])"


def time_call(row, way):
    """In a process of its own, so that the peak memory is this call's."""
    if way == "python":
        from lungreg.jobs.warm_up import warm_up

        warm_up()
    call = ROWS[row].python() if way == "python" else ROWS[row].slicer(Scene())
    began = time.perf_counter()
    call()
    print(f"The call took {time.perf_counter() - began} s", flush=True)


def cell(row, way, folder):
    if getattr(ROWS[row], way) is None:
        return ""
    shutil.rmtree(folder / OUT, ignore_errors=True)
    try:
        if way == "command":
            usage = measure([*LUNGREG, *ROWS[row].command.split()], folder)
            seconds = usage.seconds
        else:
            usage = measure([sys.executable, "-c", _CALL, row, way], folder)
            seconds = float(re.search(r"The call took (\S+) s", usage.output)[1])
    except ProcessError as error:
        print(error, file=sys.stderr)
        return "failed"
    return f"{seconds:.2f} s, {usage.peak_mb:.0f} MB"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("-o", "--output", type=Path, default=Path("build/features"), metavar="FOLDER")
    options = parser.parse_args(arguments)
    ways = [way for way in options.ways if way != "slicer" or importlib.util.find_spec("slicer")]
    if len(ways) < len(options.ways):
        print("slicer-core is not installed, so the Slicer logic is left out.", file=sys.stderr)
    compile_kernels()
    parts = [f"{machine()}. Peak memory is that of the largest process, getting ready included."]
    for size in options.sizes:
        folder, rows = options.output / size, []
        if not (folder / "cohort.csv").exists():
            folder.mkdir(parents=True, exist_ok=True)
            write_inputs(folder, SIZES[size])
        for row in options.rows:
            rows.append([row, *(cell(row, way, folder) for way in ways)])
            print(size, *rows[-1], sep=" | ", file=sys.stderr)
        parts.append(markdown_table(["×".join(map(str, SIZES[size][::-1])), *ways], rows))
        (options.output / "features.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    print(*parts, sep="\n\n")


if __name__ == "__main__":
    main()
