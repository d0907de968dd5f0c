"""A dose that the user gives, if it is one in Gy that was calculated on its CT."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lungreg.errors import InputError
from lungreg.geometry.dose import Dose
from lungreg.geometry.references import check_frame
from lungreg.geometry.scan import Scan
from lungreg.io.files import describe
from lungreg.io.scans import Source


def absolute_dose(*sources: Source, name: str = "the dose") -> Dose:
    """One plan's dose, or the sum of its beams."""
    from lungreg.io.doses import load_dose  # may load pydicom

    first = sources[0]
    dose = load_dose(first if len(sources) == 1 else list(sources), name)
    what = describe(name, Path(first) if isinstance(first, str | os.PathLike) else None)
    if dose.units != "GY":
        raise InputError(f"{what} is a relative dose (DoseUnits is {dose.units}). Export it in Gy.")
    if dose.header is not None and dose.header.get("DoseType") == "ERROR":
        raise InputError(f"{what} is a difference of doses (DoseType is ERROR).")
    return dose


def check_dose_on(dose: Dose, ct: Scan, name: str = "the dose") -> None:
    check_frame(dose.frame_of_reference, ct, describe(name))


@contextmanager
def naming_dose(name: str) -> Iterator[None]:
    """Say which of several doses an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace("The dose", describe(name), 1), option=error.option) from error
