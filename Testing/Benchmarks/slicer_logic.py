"""Times the logic against the command.

python -m Testing.Benchmarks.slicer_logic FIXED MOVING [--job ventilation]
"""

import argparse
import subprocess
import sys
import tempfile
import time

import slicer

from Testing.Host import application


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs=2)
    parser.add_argument("--job", choices=("register", "ventilation"), default="register")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    host = application.start()
    host.load_checkout()
    panel = host.open_panel("LungMRFReg")
    nodes = [slicer.modules.volumes.logic().AddArchetypeVolume(file, file) for file in options.scans]

    def command():
        with tempfile.TemporaryDirectory() as folder:
            launch = [sys.executable, "-c", "from lungreg.cli import main; main()"]
            subprocess.run([*launch, options.job, *options.scans, "-o", folder], check=True, capture_output=True)

    def logic():
        getattr(panel.logic, options.job)(*nodes)

    runs = [(timed(command), timed(logic)) for _ in range(options.runs)]
    print("Command {:.2f} s, logic {:.2f} s".format(*map(min, zip(*runs, strict=True))), f"(best of {options.runs})")


if __name__ == "__main__":
    main()
