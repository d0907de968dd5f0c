"""Comparing two maps, and adding up doses."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from lungreg.geometry.volume import Volume
from lungreg.settings.maps import MAPS
from LungRegLib import Colours, Views
from LungRegLib.Inputs import ChosenScan
from LungRegLib.Nodes import Dicom, Tables
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Volumes import Part, addLabelMap, addVolume
from LungRegLib.Process import Answers
from LungRegLib.Process.Job import Job, blocking
from LungRegLib.Request import Request
from LungRegLib.Result import Result


class FollowUpCalls:
    method: str

    @blocking
    def compare(self, result: Result, second: Result | Part, *, show: bool = True, **options: Any) -> Job:
        """Compare a ventilation result with another, or with a map that lies on `secondCT`, and give the first back.

        It gains the change map and the tables. With `output`, a folder gets the report and the files too.
        """
        request = Request("compare", {"result": result, "second": second, **options})
        result.required("ventilation")
        name = second.name if isinstance(second, Result) else ChosenScan(second, "the second map").shown.name
        return request.start(lambda answer: Views.shown(_addComparison(answer, result, name), show, "change"))

    @blocking
    def accumulate(self, rows: Sequence[Mapping[str, Any]], *, on: Part, show: bool = True, **options: Any) -> Job:
        """Add up doses on the CT `on`, and give a new `Result`.

        Each row has the nodes "ct" and "dose", and may have "weight", "fractions" and "course". With `output`, a
        folder gets the report and the files too.
        """
        request = Request("accumulate", {"table": rows, "on": on, "method": self.method, **options})
        return request.start(
            lambda answer: Views.shown(_addAccumulation(answer, request.scans["on"][0]), show, "summedDose")
        )


def _addComparison(answer: Answers.Comparison, result: Result, name: str) -> Result:
    here, kind = result.required("fixed").GetName(), MAPS[result.recall("mapName")]
    reach = max(*map(abs, answer.change.usual), 1e-6)
    change = result.add("change", addVolume(answer.change.volume, f"Change to {name}"))
    Colours.describeMap(change, f"change in {kind.quantity}", kind.units, "Jacobian", (-reach, reach))
    compared = result.add("comparedMap", addVolume(answer.second, f"{name} on {here}"))
    Colours.describeMap(compared, kind.quantity, kind.units, "Ventilation", Colours.windowOf(result.ventilation))
    result.add("comparison", Tables.addTable(answer.figures, f"Agreement with {name}"))
    result.add("comparisonRegions", Tables.addTable(answer.regions, f"Change to {name}, by region"))
    for role in ("doseResponse", "doseResponseChart"):
        result.refer(role, None)
    if response := answer.doseResponse:
        table = result.add("doseResponse", Tables.addTable(response, f"{response.title} (table)"))
        keys = [column.key for column in response.columns]
        curve = range(keys.index("change_percent"), len(keys))
        chart = Tables.addChart(table, response.title, curve, "Change in function (%)", keys.index("mean_dose_gy"))
        result.add("doseResponseChart", chart)
    result.remember(comparisonChecks=[asdict(check) for check in answer.checks], comparisonSummary=answer.summary)
    return result


def _addAccumulation(answer: Answers.Accumulation, ct: ChosenScan) -> Result:
    here = ct.shown.name
    result = Result.create(f"Summed dose on {here}", ct.source)
    result.remember(**asdict(answer.verdict))
    ct.record(result, "fixed")
    result.add("fixedLungs", addLabelMap(answer.lungs, f"Lungs of {here}"), answer.lungs)

    def addDose(role: str, volume: Volume, quantity: str) -> Node:
        node = result.add(role, addVolume(volume, f"{quantity[0].upper()}{quantity[1:]} on {here}"))
        Colours.describeMap(node, quantity, "Gy", "Error", Colours.fromZero(0, answer.highest[role]))
        return node

    Dicom.markAsDose(addDose("summedDose", answer.dose, "summed dose"), "GY")
    addDose("doseUncertainty", answer.uncertainty, "uncertainty of the summed dose")
    if answer.eqd2:
        Dicom.markAsDose(addDose("eqd2", answer.eqd2, "EQD2"), "GY")
    result.add("accumulation", Tables.addTable(answer.figures, answer.figures.title))
    return result
