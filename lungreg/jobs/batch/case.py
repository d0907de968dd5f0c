"""One case of a batch, as a worker runs it, and the record by which a later run knows that it is done."""

from __future__ import annotations

import gc
import json
import secrets
import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lungreg.errors import InputError, LungRegError
from lungreg.io.fingerprint import digest, files_of, stamp
from lungreg.io.output import check_output_folder, output_file, output_folder
from lungreg.jobs.batch.findings import Findings
from lungreg.jobs.batch.recipe import Recipe
from lungreg.jobs.batch.table import Case
from lungreg.results.format import SUMMARY
from lungreg.version import VERSION

RECORD = "case.json"
_RECORD_FORMAT = 2  # format 1 had fewer figures, so its cases are run again


def untouched(recipe: Recipe, case: Case) -> Findings | None:
    """The findings of a finished case none of whose files has been written to since. It reads no scan."""
    record = _record(recipe, case)
    try:
        return Findings.restored(record) if record and record["stamp"] == stamp(_files(case)) else None
    except OSError:
        return None


def run_case(recipe: Recipe, case: Case) -> tuple[Findings, bool]:
    """The case's findings, and whether an earlier run had made them. No fault of a case escapes."""
    try:
        return _run(recipe, case)
    except LungRegError as error:
        return Findings.of_error(str(error)), False
    except MemoryError:
        return Findings.of_error("The worker has not enough memory for it."), False
    except Exception as error:
        return Findings.of_error(f"An unexpected {type(error).__name__}: {error}"), False
    finally:
        gc.collect()


def _run(recipe: Recipe, case: Case) -> tuple[Findings, bool]:
    from lungreg.jobs.batch.work import write_case  # loads numba, which only workers need

    if recipe.version != VERSION:
        raise LungRegError(f"The worker has lungreg {VERSION}, but the batch was started with {recipe.version}.")
    case.check()
    began, folder = time.perf_counter(), recipe.output / case.folder_name
    state = _state(case)  # before the files are read, so that a change during the run is seen by the next
    if (record := _record(recipe, case)) and record["digest"] == state["digest"]:
        with output_file(folder / RECORD) as file:
            file.write_text(json.dumps(record | state, indent=2), "ascii")
        return Findings.restored(record), True
    if folder.exists() and not (folder / RECORD).exists() and any(folder.glob("[!.]*")):
        raise InputError(
            f"{folder} holds files without the {RECORD} of a batch. Move them, or give the case another id."
        )
    check_output_folder(folder, overwrite=True)

    written = recipe.scratch / secrets.token_hex(8)
    recipe.scratch.mkdir(exist_ok=True)  # not its parent, which an interrupted run has removed
    written.mkdir()  # not mkdtemp: on Windows its files would stay readable by their owner only
    try:
        findings = write_case(recipe, case, written)
        findings.add("seconds", round(time.perf_counter() - began, 1), "s", "The time that the case took.")
        sizes = {file.name: file.stat().st_size for file in written.iterdir() if _is_final(file)}
        record = {"format_version": _RECORD_FORMAT, "recipe": recipe.of_case(case), **state, "files": sizes}
        (written / RECORD).write_text(json.dumps(record | asdict(findings), indent=2), "ascii")
        with output_folder(folder, overwrite=True) as staging:
            for file in written.iterdir():
                shutil.move(file, staging)
    finally:
        shutil.rmtree(written, ignore_errors=True)
    return findings, False


def _is_final(file: Path) -> bool:
    """A report on the case may replace its tables, segments, page and choices. That must not have it run again."""
    return file.name == SUMMARY or not file.name.endswith((".csv", ".seg.nrrd", ".html", ".json"))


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
