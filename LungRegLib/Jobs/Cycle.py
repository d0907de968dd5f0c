"""A result of `phases`, read from its nodes for a further job."""

from lungreg.errors import InputError
from LungRegLib.Inputs import ChosenScan
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Segmentations import everySegment, segmentsFromNode
from LungRegLib.Nodes.Transforms import fieldFromNode
from LungRegLib.Nodes.Volumes import volumeFromNode
from LungRegLib.Process.Handover import ShownCycle
from LungRegLib.Result import Result


def shownCycle(result: Result) -> ShownCycle:
    summary, transforms = result.summary, result.required("transforms")
    scans = result.required("browser").GetSequenceNode(result.required("playingScan"))
    values = result.recall("phaseValues") or list(map(transforms.GetNthIndexValue, range(len(summary["phases"]))))

    def frame(sequence: Node, value: str) -> int:
        if sequence is None or (number := sequence.GetItemNumberFromIndexValue(value)) < 0:
            raise InputError(f'A phase of "{result.name}" has been deleted. Press Apply again.')
        return number

    reference = summary["phases"].index(summary["reference"])
    shown = [ChosenScan((scans, frame(scans, value)), "a phase").shown for value in values]
    shown[reference] = result.scan("fixed")
    drawn = itv = None
    if summary["contour"]:
        contours = result.required("contours")
        drawn = segmentsFromNode(
            everySegment(contours.GetNthDataNode(frame(contours, values[reference]))), "the contour"
        )
        itv = segmentsFromNode(everySegment(result.required("itv")), "the ITV")
    fields = [fieldFromNode(transforms.GetNthDataNode(frame(transforms, value))) for value in values]
    middle = volumeFromNode(result.required("midPosition"), "the mid-position CT")
    return ShownCycle(summary, shown, reference, fields, middle, drawn, itv, result.recall("report"))
