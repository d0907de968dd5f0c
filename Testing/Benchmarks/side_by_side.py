"""This project and every installed peer, one after another on the same pairs.

    python -m Testing.Benchmarks.side_by_side [--only NAME ...] [--pairs PAIR ...] [-o FOLDER]

A pair is a folder with landmarks, the folder of an original DIR-Lab 4DCT or COPDgene case, or the name of one in
LUNGREG_DATA. Writes runs.json, table.md and error_against_time.png. Run nothing else meanwhile.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from lungreg.errors import LungRegError
from Testing.Benchmarks.pairs import DIRLAB, load_pair, mover
from Testing.Benchmarks.peers import CONTENDERS
from Testing.Benchmarks.processes import ProcessError, compile_kernels, machine, markdown_table

# By score: its heading, its format, and how the pairs' values make one.
COLUMNS = {
    "mean_mm": ("Mean, mm", ".2f", np.mean),
    "snapped_mm": ("Snapped, mm", ".2f", np.mean),
    "p95_mm": ("95th percentile, mm", ".2f", np.mean),
    "folds": ("Folded lung voxels", ".0f", np.sum),
    "log_jacobian_sd": ("SD of log Jacobian", ".3f", np.mean),
    "wall_hu": ("Chest wall, HU", ".1f", np.mean),
    "seconds": ("Seconds a pair", ".2f", np.mean),
    "peak_mb": ("Peak MB", ".0f", np.max),
}


def run_once(contender, pair):
    """The scores of one registration, or why there are none."""
    run = {"name": contender.name, "pair": pair.name}
    with tempfile.TemporaryDirectory() as folder:
        try:
            usage, field = contender.run(pair, Path(folder))
        except (ProcessError, LungRegError) as error:
            return run | {"failure": str(error)}
    move = mover(field)
    usage_scores = {"seconds": usage.seconds, "peak_mb": usage.peak_mb, "status": usage.status}
    return run | pair.scores(move) | pair.jacobian_scores(move) | usage_scores


def summarise(runs):
    """The scores over all pairs, by name. One failure leaves a contender without any: a mean of fewer would flatter."""
    summary = {}
    for name in dict.fromkeys(run["name"] for run in runs):
        own = [run for run in runs if run["name"] == name]
        if not any("failure" in run for run in own):
            summary[name] = {key: float(over([run[key] for run in own])) for key, (_, _, over) in COLUMNS.items()}
    return summary


def report(runs):
    summary = summarise(runs)
    first = next(iter(summary), None)
    pairs = list(dict.fromkeys(run["pair"] for run in runs))
    errors = {(run["name"], run["pair"]): f"{run['mean_mm']:.2f}" for run in runs if "mean_mm" in run}
    overall = [
        [
            name,
            *(format(scores[key], style).replace("nan", "") for key, (_, style, _) in COLUMNS.items()),
            f"{scores['seconds'] / summary[first]['seconds']:.1f}",
        ]
        for name, scores in summary.items()
    ]
    names = dict.fromkeys(run["name"] for run in runs)
    by_pair = [[name, *(errors.get((name, pair), "failed") for pair in pairs)] for name in names]
    notes = [
        f"- {run['name']} on {run['pair']}: {run.get('failure', 'the result failed its own checks')}"
        for run in runs
        if "failure" in run or run["status"]
    ]
    parts = [
        f"{machine()}. Whole processes, inhale fixed.",
        markdown_table(["Set-up", *(heading for heading, _, _ in COLUMNS.values()), f"Time ÷ {first}"], overall),
        markdown_table(["Mean error, mm", *pairs], by_pair),
        "\n".join(notes),
    ]
    return "\n\n".join(parts).strip() + "\n"


def plot(summary, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

    figure = Figure((8, 5), dpi=150, layout="constrained")
    axes = figure.subplots()
    programs = list(dict.fromkeys(contender.program for contender in CONTENDERS.values()))
    for name, scores in summary.items():
        colour, at = f"C{programs.index(CONTENDERS[name].program)}", (scores["seconds"], scores["mean_mm"])
        axes.plot(*at, "s" if name.endswith("-lung") else "o", color=colour)
    axes.set(xscale="log", yscale="log", xlabel="Seconds a pair, whole process", ylabel="Mean landmark error, mm")
    axes.set_title(machine())
    axes.margins(0.15)
    for axis, ticks in ((axes.xaxis, (1, 2, 5)), (axes.yaxis, (1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 5, 7))):
        axis.set(major_locator=LogLocator(subs=ticks), major_formatter=FormatStrFormatter("%g"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    _name_points(axes, summary)
    figure.savefig(path)


def _name_points(axes, summary):
    """Put each name on the first side of its point where it covers nothing, with a line to the point."""
    axes.figure.draw_without_rendering()
    taken = [line.get_window_extent() for line in axes.lines]
    sides = [(side * 9, lift) for lift in (0, 9, -9, 18, -18) for side in (1, -1)]
    for line, name in zip(axes.lines, summary, strict=True):
        label = axes.annotate(name, line.get_xydata()[0], (0, 0), textcoords="offset points", color=line.get_color())
        for offset in sides:
            label.set(position=offset, ha="left" if offset[0] > 0 else "right", va="center")
            box = label.get_window_extent()
            if not box.count_overlaps(taken) and axes.bbox.x0 < box.x0 and box.x1 < axes.bbox.x1:
                break
        taken.append(box)
        leader = {"arrowstyle": "-", "color": line.get_color(), "linewidth": 0.6, "shrinkA": 0}
        axes.annotate("", label.xy, offset, textcoords="offset points", arrowprops=leader)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, metavar="NAME", help=", ".join(CONTENDERS))
    parser.add_argument("--pairs", nargs="+", default=DIRLAB, metavar="PAIR", help=f"default: {' '.join(DIRLAB)}")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/benchmark"), metavar="FOLDER")
    options = parser.parse_args(arguments)
    wanted = [CONTENDERS[name] for name in dict.fromkeys(options.only or CONTENDERS)]
    contenders = [contender for contender in wanted if contender.is_installed()]
    if missing := sorted({contender.program for contender in wanted if contender not in contenders}):
        print(f"Not installed, so left out: {', '.join(missing)}", file=sys.stderr)
    if not contenders:
        parser.error("none of the chosen programs is installed")
    try:
        pairs = [load_pair(source) for source in options.pairs]
    except LungRegError as error:
        parser.error(str(error))
    options.output.mkdir(parents=True, exist_ok=True)
    if any(contender.program == "lungreg" for contender in contenders):
        compile_kernels()
    runs = []
    while pairs:
        pair = pairs.pop(0)
        for contender in contenders:
            runs.append(run := run_once(contender, pair))
            outcome = run.get("failure") or f"{run['mean_mm']:.2f} mm in {run['seconds']:.1f} s"
            print(f"{pair.name}, {contender.name}: {outcome}", file=sys.stderr)
            (options.output / "runs.json").write_text(json.dumps(runs, indent=1).replace("NaN", "null"))
    (options.output / "table.md").write_text(report(runs), encoding="utf-8")
    print(report(runs))
    if summary := summarise(runs):
        plot(summary, options.output / "error_against_time.png")


if __name__ == "__main__":
    main()
