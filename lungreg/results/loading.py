"""A saved result, read back."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from lungreg.errors import InputError
from lungreg.geometry.field import Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from lungreg.io.images import read_volume
from lungreg.io.scans import Source, load_scan
from lungreg.io.transforms import read_field
from lungreg.results.case import set_home
from lungreg.results.format import SUMMARY, Summary, migrated
from lungreg.results.phases import Phases
from lungreg.results.registration import Registration
from lungreg.results.saved_phases import read_phases, read_references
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
    if isinstance(folder, Phases):
        raise InputError(_ONE_PHASE.format("`result.registrations[number]`"))
    return _loaded(folder, scans, _read)


def load_any(folder: ResultSource | Phases, *, scans: Sequence[Source] = ()) -> Registration | Phases:
    """`load` for the jobs that also take a result of `lungreg phases`."""

    def read(home: Path, stored: Summary, given: Sequence[Scan]) -> Registration | Phases:
        return (read_phases if stored["job"] == "phases" else _read)(home, stored, given)

    return folder if isinstance(folder, Registration | Phases) else _loaded(folder, scans, read)


def _loaded[Result](
    folder: object, sources: Sequence[Source], read: Callable[[Path, Summary, list[Scan]], Result]
) -> Result:
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"A result or its folder is needed, not {type(folder).__name__}.")
    home = Path(folder).expanduser()
    if not (home / SUMMARY).is_file():
        raise InputError(f"{home} holds no result: there is no {SUMMARY} in it.")
    given = [load_scan(source, "the scan", need_hu=False) for source in sources]
    try:
        result = read(home, json.loads((home / SUMMARY).read_text("utf-8")), given)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The result in {home} is damaged: {type(error).__name__}: {error}.") from error
    set_home(result, home)
    return result


def _read(home: Path, stored: Summary, given: Sequence[Scan]) -> Registration:
    summary = migrated(stored)
    kind = result_class(summary)
    fixed, moving = kind.roles
    records = {role: ScanRecord(**summary["inputs"][role]) for role in kind.roles}
    for scan in given:
        if not any(record.describes(scan.voxels) for record in records.values()):
            raise InputError(f"{describe(scan.name, scan.path)} is not one of the two that this result was made from.")
    references = read_references(home)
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
