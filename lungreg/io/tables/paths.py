"""The paths that a table's cells name."""

from __future__ import annotations

from pathlib import Path


def path_in_table(cell: str, home: Path) -> Path:
    """A table typed on Windows has backslashes, and quotes where a path was copied from the Explorer."""
    text = cell.strip('"').replace("\\", "/")
    return Path.home() / text[2:] if text.startswith("~/") else home / text
