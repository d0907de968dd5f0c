"""A saved result, read back."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from lungreg.errors import InputError
from lungreg.geometry.field import Motion
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from lungreg.io.images import read_volume
from lungreg.io.scans import Source, load_scan
from lungreg.io.transforms import read_field
from lungreg.results.format import SUMMARY, Summary, migrated
from lungreg.results.registration import REFERENCES, Registration
from lungreg.results.scan_record import ScanRecord, restore_scan
from lungreg.results.ventilation import Ventilation

type ResultSource = Registration | str | os.PathLike[str]

_ONE_PHASE = "A 4DCT's result holds a registration for each phase. Give one of them: {}."


def result_class(summary: Summary) -> type[Registration]:
    """The class that can restore the result with this summary."""
    for kind in (Registration, Ventilation):
        if kind.job == summary["job"]:
            return kind
    if summary["job"] == "phases":
        raise InputError(_ONE_PHASE.format("a folder inside it, such as phase_03"))
    raise InputError(f"The result comes from `lungreg {summary['job']}`; one of register or ventilation is needed.")


def load(folder: ResultSource, *, scans: Sequence[Source] = ()) -> Registration:
    """Read what `lungreg register` or `lungreg ventilation` saved. A result in memory passes through.

    Parameters
    ----------
    scans
        The result's own scans, in any order. They are needed only if the folder has no copies of them, and they are
        not where they were on this computer.
    """
    if isinstance(folder, Registration):
        return folder
    if hasattr(folder, "registrations"):
        raise InputError(_ONE_PHASE.format("`result.registrations[number]`"))
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"A result or its folder is needed, not {type(folder).__name__}.")
    home = Path(folder).expanduser()
    if not (home / SUMMARY).is_file():
        raise InputError(f"{home} holds no result: there is no {SUMMARY} in it.")
    try:
        return _read(home, json.loads((home / SUMMARY).read_text("utf-8")), scans)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The result in {home} is damaged: {type(error).__name__}: {error}.") from error


def _read(home: Path, stored: Summary, sources: Sequence[Source]) -> Registration:
    summary = migrated(stored)
    kind = result_class(summary)
    fixed, moving = kind.roles
    records = {role: ScanRecord(**summary["inputs"][role]) for role in kind.roles}
    given = [load_scan(source, "the scan", need_hu=False) for source in sources]
    for scan in given:
        if not any(record.describes(scan.voxels) for record in records.values()):
            raise InputError(f"{describe(scan.name, scan.path)} is not one of the two that this result was made from.")
    references = json.loads((home / REFERENCES).read_text("utf-8")) if (home / REFERENCES).exists() else {}
    (first, has_first), (second, has_second) = (
        restore_scan(
            home / f"{role}.nrrd",
            f"the {role} scan",
            record,
            references.get(role, {}),
            given,
            stored["inputs"][role].get("path"),
        )
        for role, record in records.items()
    )

    def volume(stem: str) -> Volume:
        return read_volume(home / f"{stem}.nrrd", "the result's file")

    motion = Motion(read_field(home / f"{moving}_to_{fixed}.h5"), read_field(home / f"{fixed}_to_{moving}.h5"))
    return kind.restored(summary, volume, fixed=first, moving=second, motion=motion, has_scans=has_first and has_second)
