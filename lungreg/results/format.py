"""The format of a result's summary, and the migration of earlier ones."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from lungreg.errors import InputError

type Summary = dict[str, Any]

FORMAT_VERSION = 2
SUMMARY = "summary.json"
GIVEN = "given"
"""The method of a result whose motion came from another tool."""


def write_summary(summary: Summary, folder: Path) -> None:
    (folder / SUMMARY).write_text(json.dumps(summary, indent=2, default=lambda array: array.tolist()) + "\n", "ascii")


def migrated(summary: Summary) -> Summary:
    """A summary of any earlier format, in today's."""
    if summary["format_version"] > FORMAT_VERSION:
        raise InputError(f"The result was saved by a later release ({summary['versions']['lungreg']}). Upgrade.")
    return _from_format_1(summary) if summary["format_version"] == 1 else summary


def _from_format_1(summary: Summary) -> Summary:
    """It held paths, checksums of every seventh row, and one of our methods even for another tool's transform."""
    summary = summary | {"format_version": 2, "settings_method": summary["method"]}
    if "inputs" in summary:
        summary["inputs"] = {
            role: {("sampled_checksum" if key == "checksum" else key): about[key] for key in about if key != "path"}
            for role, about in summary["inputs"].items()
        }
    if summary.get("ventilation", {}).get("transform"):
        summary |= {"method": GIVEN, "ventilation": summary["ventilation"] | {"transform": GIVEN}}
    return summary
