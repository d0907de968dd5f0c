"""The findings of all cases, as tables for statistics."""

from __future__ import annotations

from pathlib import Path

from lungreg.io.tables import write_table
from lungreg.jobs.batch.findings import ERROR, Findings, Meanings
from lungreg.jobs.batch.recipe import Row
from lungreg.jobs.batch.table import Case

TABLE, BY_REGION, DICTIONARY = "results.csv", "results_by_region.csv", "data_dictionary.csv"
_HEAD = {
    "id": ["", "The case's id in the table of cases."],
    "status": ["", "ok, failed checks or error. Leave out or review the cases that are not ok."],
    "message": ["", "The failed checks, or the cause of the error."],
    "folder": ["", "The case's folder, beside this table."],
}
_REGION = {"region": ["", "Both lungs, a lung or a lobe. Regions overlap, so choose some before you sum or test."]}


class Cohort:
    """Collects the cases in any order, and gives them in the table's."""

    def __init__(self, cases: list[Case]) -> None:
        self.cases, self.found = cases, dict[str, Findings]()
        self._meanings: Meanings = {}
        self._region_meanings: Meanings = {}

    def add(self, case: Case, findings: Findings) -> None:
        self._meanings |= findings.meanings
        self._region_meanings |= findings.region_meanings
        self.found[case.id] = Findings(findings.row, regions=findings.regions, margins=findings.margins)

    def row(self, case: Case) -> Row:
        found = self.found[case.id].row
        head = {"id": case.id, "status": found["status"], "message": found["message"]}
        return head | {"folder": "" if found["status"] == ERROR else case.folder_name} | self._own(case) | found

    @property
    def rows(self) -> list[Row]:
        return [self.row(case) for case in self.cases]

    def write(self, folder: Path) -> None:
        long = [
            {"id": case.id, "status": self.found[case.id].row["status"], **self._own(case), **region}
            for case in self.cases
            for region in self.found[case.id].regions or [{"region": ""}]
        ]
        own = {title: ["", "Copied from the table of cases."] for title in self._own(self.cases[0])}
        entries = []
        for name, rows, meanings in ((TABLE, self.rows, self._meanings), (BY_REGION, long, self._region_meanings)):
            # In the order of the fullest row, so that lobes stand in place although the first case has none.
            columns = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
            write_table(rows, folder / name, columns)
            known = own | _HEAD | _REGION | meanings
            entries += [
                {"file": name, "column": key, "unit": known[key][0], "meaning": known[key][1]} for key in columns
            ]
        write_table(entries, folder / DICTIONARY)

    def _own(self, case: Case) -> Row:
        """A title that is also one of ours gets an ending, so that neither column is lost."""
        own: Row = {}
        for typed, cell in case.own.items():
            title = typed
            while title in own or any(
                title in ours for ours in (_HEAD, _REGION, self._meanings, self._region_meanings)
            ):
                title += "_given"
            own[title] = cell
        return own
