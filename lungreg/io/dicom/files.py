"""Finding DICOM files, whatever their names, and reading their headers."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lungreg.errors import InputError
from lungreg.io.files import natural_key

if TYPE_CHECKING:
    from pydicom import Dataset

_FILTERS = threading.RLock()  # the warning filters are global, and scans are read side by side
_BARE_STARTS = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", *(b"\x08\x00%c\x00" % n for n in (0, 1, 5, 8, 0x12, 0x16)))


def is_dicom(path: Path) -> bool:
    """Whether `path` is a folder, or a file that starts as DICOM does, with or without the preamble."""
    try:
        with path.open("rb") as stream:
            start = stream.read(132)
    except OSError:
        return path.is_dir()
    return start[128:] == b"DICM" or start.startswith(_BARE_STARTS)


def dicom_files(folder: Path, *, recursive: bool = True) -> list[Path]:
    """The DICOM files in a folder, in the order of their names. A DICOMDIR only repeats what they say."""
    files = []
    for parent, children, names in os.walk(folder):
        children[:] = [child for child in children if recursive and not child.startswith(".")]
        files += [Path(parent, name) for name in names if name.upper() != "DICOMDIR"]
    return sorted((file for file in files if file.is_file() and is_dicom(file)), key=natural_key)


def read_dataset(file: Path, **options: Any) -> Dataset:
    """`pydicom.dcmread`, also for a file without the preamble and the header that names its encoding."""
    from pydicom import dcmread, uid

    dataset = dcmread(file, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    return dataset


@contextmanager
def parsing(file: Path, what: str) -> Iterator[None]:
    """Report pydicom's failures, which are of many types, and hush its warnings, which can quote a patient's data."""
    with _FILTERS, warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"{what} has a DICOM file that is truncated or damaged: {file}.") from error
