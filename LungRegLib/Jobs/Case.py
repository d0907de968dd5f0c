"""What a result remembers of its last report: the next report and the export take what they are not given from it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import slicer

from lungreg.errors import InputError
from lungreg.jobs import job_class
from LungRegLib.Process import Answers
from LungRegLib.Request import keywordOf
from LungRegLib.Result import Result

_ROLE = "reported"
_FOR_ONE_CALL = {"result", "output", "fresh", "ignore_checks", "name_patient", "threads", "overwrite"}
_GO_WITH = {
    "planning_ct": ("structures", "tumour", "lungs", "dose", "plans"),
    "structures": ("tumour", "lungs"),
    "ventilation": ("ventilation_ct",),
    "segments": ("threshold",),
    "dose": ("plans",),
    "plans": ("dose",),
}
"""What is not taken over once another of these is given."""


def withCase(result: Result, job: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords by their options' names. One that is given as None stays None."""
    options = job_class(job).options()
    names = {keywordOf(option): option.name for option in options}
    given = {names.get(key, key): value for key, value in keywords.items()}
    stored = (isinstance(result, Result) and not given.get("fresh") and result.recall("reportOptions")) or {}
    dropped = set(given)
    for name in given.keys() & _GO_WITH.keys():
        if name in stored and given[name] != _decoded(stored[name], result, None):
            dropped.update(_GO_WITH[name])
    labels = {option.name: option.label for option in options if option.name in stored.keys() - dropped}
    return {name: _decoded(stored[name], result, label) for name, label in labels.items()} | given


def rememberCase(result: Result, keywords: Mapping[str, Any], report: Answers.Report) -> Answers.Report:
    nodes: list[Any] = []

    def encoded(value: Any) -> Any:
        if isinstance(value, slicer.vtkMRMLNode):
            nodes.append(value)
            return {"node": f"{_ROLE}{len(nodes)}"}
        if isinstance(value, Mapping):
            return {"named": {name: encoded(part) for name, part in value.items()}}
        return {type(value).__name__: list(map(encoded, value))} if type(value) in (list, tuple) else value

    kept = {name: encoded(value) for name, value in keywords.items() if name not in _FOR_ONE_CALL}
    for number, node in enumerate(nodes, 1):
        result.node.SetNodeReferenceID(f"{_ROLE}{number}", node.GetID())
    result.remember(reportOptions=kept, report=asdict(report) | {"path": None})
    return report


def _decoded(stored: Any, result: Result, label: str | None) -> Any:
    """With a `label`, a node that is gone is an error."""
    if not isinstance(stored, dict):
        return stored
    ((kind, content),) = stored.items()
    if kind == "named":
        return {name: _decoded(part, result, label) for name, part in content.items()}
    if kind != "node":
        parts = [_decoded(part, result, label) for part in content]
        return tuple(parts) if kind == "tuple" else parts
    if (node := result.node.GetNodeReference(content)) is None and label:
        raise InputError(f'The node that the last report used as "{label}" has been deleted. Give another.')
    return node
