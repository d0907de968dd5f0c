"""One page with every case's picture and verdict, worst first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lungreg.jobs.batch.cohort import Cohort
from lungreg.jobs.batch.findings import ERROR, FAILED, PASSED, PICTURE, Findings
from lungreg.version import VERSION

REVIEW = "review.html"
_FIGURES = {
    "fixed_ml": "Fixed lungs {:.0f} ml",
    "moving_ml": "Moving lungs {:.0f} ml",
    "exhale_ml": "Exhale {:.0f} ml",
    "inhale_ml": "Inhale {:.0f} ml",
    "inhale_laa950_percent": "LAA-950 {:.1f}%",
    "small_airways_percent": "fSAD {:.1f}%",
    "defect_percent": "Defect {:.1f}%",
    "lung_dice": "Lung Dice {:.3f}",
    "lobe_dice": "Lobe Dice {:.3f}",
    "landmark_mean_mm": "TRE {:.2f} mm",
}
_WARNINGS = {
    ("scans_swapped", True): "The scan in the inhale column has the smaller lungs, and was used as exhale.",
    ("kernel_mismatch", "yes"): "The two scans' reconstruction kernels differ.",
}


def worst_first(found: Mapping[str, Findings]) -> list[tuple[str, str]]:
    """Each id, with the check that it failed most clearly or passed most narrowly.

    Checks have different units, so each margin counts as a share of that check's median margin in the cohort.
    """
    margins = defaultdict[str, list[float]](list)
    for findings in found.values():
        for check, margin in findings.margins.items():
            margins[check].append(abs(margin))
    usual = {check: median(values) for check, values in margins.items()}
    ranks = {}
    for name, findings in found.items():
        shares = [(margin / usual[check], check) for check, margin in findings.margins.items() if usual[check]]
        failures = sum(key.startswith("check_") and value == "fail" for key, value in findings.row.items())
        ranks[name] = (ERROR, FAILED, PASSED).index(findings.row["status"]), -failures, min(shares, default=(0.0, ""))
    return [(name, ranks[name][2][1]) for name in sorted(ranks, key=ranks.__getitem__)]


def write_review(cohort: Cohort, path: Path) -> None:
    """The pictures stay in the cases' folders, and load as the page is scrolled."""
    rows = {row["id"]: row for row in cohort.rows}
    cases = []
    for name, weakest in worst_first({name: cohort.found[name] for name in rows}):
        row = rows[name]
        own = cohort.found[name].row
        notes = [text for (key, value), text in _WARNINGS.items() if own.get(key) == value]
        cases.append(
            {
                "id": name,
                "status": row["status"],
                "message": row["message"],
                "weakest": weakest,
                "notes": " ".join([*notes, own.get("notes", "")]).strip(),
                "figures": [form.format(own[key]) for key, form in _FIGURES.items() if own.get(key) is not None],
                "picture": row["folder"] and quote(f"{row['folder']}/{PICTURE}"),
            }
        )
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template(REVIEW).render(
        cases=cases,
        counts=Counter(case["status"] for case in cases),
        has_maps=any("map" in findings.row for findings in cohort.found.values()),
        version=VERSION,
    )
    path.write_text(page, "utf-8", "replace")
