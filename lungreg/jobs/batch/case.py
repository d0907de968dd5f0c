"""One case of a batch, as a worker runs it, and the record by which a later run knows that it is done."""

from __future__ import annotations

import gc
import json
import secrets
import shutil
import time
from pathlib import Path
from typing import Any

from lungreg.errors import InputError, LungRegError
from lungreg.io.fingerprint import digest, files_of, stamp
from lungreg.io.output import check_output_folder, output_file, output_folder
from lungreg.jobs.batch.recipe import Recipe, Row
from lungreg.jobs.batch.table import Case
from lungreg.version import VERSION

PASSED, FAILED, ERROR = "ok", "failed checks", "error"
RECORD = "case.json"
_RECORD_FORMAT = 1


def error_row(cause: str) -> Row:
    return {"status": ERROR, "message": cause}


def untouched_row(recipe: Recipe, case: Case) -> Row | None:
    """The row of a finished case none of whose files has been written to since. It reads no scan."""
    record = _record(recipe, case)
    try:
        return record["row"] if record and record["stamp"] == stamp(_files(case)) else None
    except OSError:
        return None


def run_case(recipe: Recipe, case: Case) -> tuple[Row, bool]:
    """The case's row, and whether an earlier run had made it. No fault of a case escapes."""
    try:
        return _run(recipe, case)
    except LungRegError as error:
        return error_row(str(error)), False
    except MemoryError:
        return error_row("The worker has not enough memory for it."), False
    except Exception as error:
        return error_row(f"An unexpected {type(error).__name__}: {error}"), False
    finally:
        gc.collect()


def _run(recipe: Recipe, case: Case) -> tuple[Row, bool]:
    from lungreg.jobs.batch.figures import measured  # loads numba, which only workers need

    if recipe.version != VERSION:
        raise LungRegError(f"The worker has lungreg {VERSION}, but the batch was started with {recipe.version}.")
    for role, path in zip(case.roles, case.pair(), strict=True):
        if path is None:
            raise InputError(f"The cell for the {role} scan is empty, in line {case.line} of the table.")
    began, folder = time.perf_counter(), recipe.output / case.folder_name
    state = _state(case)  # before the files are read, so that a change during the run is seen by the next
    if (record := _record(recipe, case)) and record["digest"] == state["digest"]:
        with output_file(folder / RECORD) as file:
            file.write_text(json.dumps(record | state, indent=2), "ascii")
        return record["row"], True
    if folder.exists() and not (folder / RECORD).exists() and any(folder.glob("[!.]*")):
        raise InputError(
            f"{folder} holds files without the {RECORD} of a batch. Move them, or give the case another id."
        )
    check_output_folder(folder, overwrite=True)
    result, figures = measured(recipe, case)
    failed = [f"{check.name}: {check.message}" for check in result.checks if check.status == "fail"]
    row = {"status": FAILED if failed else PASSED, "message": " ".join(failed), **figures}

    written = recipe.scratch / secrets.token_hex(8)
    written.mkdir(parents=True)  # not mkdtemp: on Windows its files would stay readable by their owner only
    try:
        result.write(written, scans=False, warped=recipe.warped)
        row["seconds"] = round(time.perf_counter() - began, 1)
        sizes = {file.name: file.stat().st_size for file in written.iterdir()}
        record = {"format_version": _RECORD_FORMAT, "recipe": recipe.of_case(case), **state, "files": sizes, "row": row}
        (written / RECORD).write_text(json.dumps(record, indent=2), "ascii")
        with output_folder(folder, overwrite=True) as staging:
            for file in written.iterdir():
                shutil.move(file, staging)
    finally:
        shutil.rmtree(written, ignore_errors=True)
    return row, False


def _files(case: Case) -> list[Path]:
    return [file for _, path in sorted(case.inputs.items()) for file in files_of(path)]


def _state(case: Case) -> dict[str, str]:
    for column, path in case.inputs.items():
        if not path.exists():
            raise InputError(f"{path} does not exist (column {column}, line {case.line} of the table).")
    try:
        files = _files(case)
        return {"stamp": stamp(files), "digest": digest(files)}
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error


def _record(recipe: Recipe, case: Case) -> dict[str, Any] | None:
    """The record of a result that is whole and was made as this run would make it."""
    folder = recipe.output / case.folder_name
    try:
        record = json.loads((folder / RECORD).read_text("ascii"))
        is_whole = all((folder / name).stat().st_size == size for name, size in record["files"].items())
        is_alike = record["format_version"] == _RECORD_FORMAT and record["recipe"] == recipe.of_case(case)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return record if is_whole and is_alike else None
