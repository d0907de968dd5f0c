"""The time and peak memory of a whole process, and the table in which the benchmarks print them."""

import json
import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lungreg.kernels.threads import available_cores

ROOT = Path(__file__).parents[2]
LUNGREG = (sys.executable, "-m", "lungreg")

# A child's peak memory starts at that of the process which started it, so a bare interpreter does the starting.
_LAUNCHER = """
import json, os, sys, time
began = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(json.dumps([os.waitstatus_to_exitcode(status), time.perf_counter() - began, usage.ru_maxrss]))
"""
_MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


class ProcessError(Exception):
    """A measured program failed. The message ends with its last output."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mb: float
    status: int = 0
    output: str = ""


def measure(command, folder: Path, *, accepted=(0,)) -> Usage:
    """Run a command in `folder`, from the start of its process to its end."""
    paths = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        errors="replace",
    )
    status, seconds, maxrss = json.loads(done.stdout) if done.returncode == 0 else (None, 0, 0)
    if status not in accepted:
        raise ProcessError(f"exit status {status}: {' '.join(done.stderr.split())[-400:]}")
    return Usage(seconds, maxrss / _MAXRSS_PER_MB, status, done.stderr)


def compile_kernels() -> None:
    """Fill the cache, so that no timed run compiles."""
    measure([sys.executable, "-c", "from lungreg.jobs.warm_up import warm_up; warm_up()"], ROOT)


def machine() -> str:
    """The processor and the cores in use, which belong with every time."""
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {available_cores()} cores"


def markdown_table(header, rows) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))
