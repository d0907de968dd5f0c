"""Rows of widgets for a job's options, built from its declaration."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, replace
from typing import Any

from lungreg.errors import InputError
from lungreg.jobs import job_class
from lungreg.jobs.option import Option, Takes
from LungRegLib.Panel import Layout
from LungRegLib.Panel.Bindings import Bindings, Choices
from LungRegLib.Request import keywordOf

REGIONS = "vtkMRMLLabelMapVolumeNode", "vtkMRMLSegmentationNode", Layout.SCALAR_VOLUME
TRANSFORMS = tuple(f"vtkMRML{kind}TransformNode" for kind in ("", "Linear", "Grid", "BSpline"))
_NODE_TYPES = {
    Takes.SCAN: (Layout.SCALAR_VOLUME,),
    Takes.MAP: (Layout.SCALAR_VOLUME,),
    Takes.DOSE: (Layout.SCALAR_VOLUME,),
    Takes.MASK: REGIONS,
    Takes.SEGMENTS: REGIONS,
    Takes.STRUCTURES: ("vtkMRMLSegmentationNode",),
    Takes.POINTS: ("vtkMRMLMarkupsFiducialNode",),
    Takes.TRANSFORM: TRANSFORMS,
    Takes.ITEM: (*REGIONS, *(f"vtkMRMLMarkups{kind}Node" for kind in ("Fiducial", "Curve", "ClosedCurve"))),
}
_NOT_IN_ROWS = "threads", "overwrite", "frame", "fresh", "method", "preset", "seed"
"""Those that the Scans tab sets for every job, and those that only files need."""
_FILE_WORDS = re.compile(r"(?:: | )(?:In Python|RTDOSE|RTSTRUCT or|NRRD)[^.]*")


def optionsOf(job: str) -> list[Option]:
    """Those that a row can give."""
    return [
        replace(option, count="one") if option.name == "dose" else option  # SlicerRT loads a plan's dose as one volume
        for option in job_class(job).options()
        if option.name not in _NOT_IN_ROWS and (option.takes in _NODE_TYPES or not isinstance(option.takes, Takes))
    ]


class OptionRows:
    """An option's parameter has the `prefix` and its keyword as its name. One of two scans is `fixedX` or `movingX`."""

    def __init__(self, state: Bindings, prefix: str = "", *, ofResult: bool = True) -> None:
        self._state, self._prefix, self._ofResult = state, prefix, ofResult
        self.options: dict[str, Option] = {}

    def nameOf(self, option: Option) -> str:
        return self._prefix + keywordOf(option)

    def add(
        self,
        form: Layout.Form,
        options: Iterable[Option],
        choices: Mapping[str, Callable[[], Choices]] | None = None,
        widgets: Mapping[str, Layout.Widget] | None = None,
    ) -> None:
        """Add those without a row so far. Some may get their `choices` from a function, or come with their widget."""
        for option in options:
            if option.name in self.options:
                continue
            self.options[option.name] = option
            name = self.nameOf(option)
            declared = functools.partial(_choices, option) if option.choices else None
            if lister := (choices or {}).get(option.name, declared):
                self._state.choices[name] = lister
            given = (widgets or {}).get(option.name)
            made = [given] if given else self._widgetsFor(form.ui, option, hasChoices=bool(lister))
            label = option.label + f" ({option.unit})" * bool(option.unit and not given)
            form.addRow(name, label * (option.takes is not bool), *made, stretched=len(made))
            self._state.bind(made, ofResult=self._ofResult)
            if option.takes in (Takes.SCAN, Takes.DOSE, Takes.MASK, Takes.SEGMENTS):
                self._state.withoutMaps |= set(self._names(option))

    def _names(self, option: Option) -> list[str]:
        name = self.nameOf(option)
        return [scan + name[0].upper() + name[1:] for scan in ("fixed", "moving")] if option.count == "two" else [name]

    def _widgetsFor(self, ui: Layout.Widgets, option: Option, hasChoices: bool) -> list[Layout.Widget]:
        name, usual = self.nameOf(option), _capital(option.default_text)
        tip = _FILE_WORDS.sub("", option.help) + f" By default: {option.default_text}." * bool(usual)
        if hasChoices:
            return [ui.comboBox(name, tip)]
        if option.takes is bool:
            return [ui.checkBox(name, option.label, tip, bool(option.default))]
        if not isinstance(option.takes, Takes):
            shown = option.default if isinstance(option.default, tuple) else [option.default]
            usual = usual or ", ".join(f"{part:g}" for part in shown if isinstance(part, int | float))
            return [ui.edit(name, tip + " Put commas between several." * (option.count == "many"), usual)]
        empty = (
            ["On exhale or fixed", "On the other scan"] if option.count == "two" else ["Automatic" if usual else "None"]
        )
        return [
            ui.selector(part, tip, _NODE_TYPES[option.takes], none, option.count == "many")
            for part, none in zip(self._names(option), empty, strict=True)
        ]

    def show(self, ui: Layout.Widgets, isShown: Callable[[Option], bool]) -> None:
        """Show the rows of the options for which `isShown` holds."""
        for option in self.options.values():
            Layout.showRow(ui, self.nameOf(option), isShown(option))

    def values(self, options: Iterable[Option]) -> dict[str, Any]:
        """By keyword, what the user has given. An `InputError` names an input that is missing or no number."""
        values = {}
        for option in options:
            value = self._value(option) if option.name in self.options else None
            if value is not None:
                values[keywordOf(option)] = value
            elif option.default is MISSING:
                raise InputError(f"Choose {option.words}.")
        return values

    def _value(self, option: Option) -> Any:
        parts = [self._state[name] for name in self._names(option)]
        value = parts[0]
        if option.count == "two":
            if any(parts) and not all(parts):
                raise InputError(f"Choose {option.words} on both scans, or on neither.")
            return tuple(parts) if value else None
        if isinstance(option.takes, Takes):
            return (list(value) if option.count == "many" else value) if value else None
        if not isinstance(value, str) or self.nameOf(option) in self._state.choices:
            return None if value == "" else value
        return _parsed(option, value) if value.strip() else None


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _choices(option: Option) -> Choices:
    usual = [(_capital(option.default_text) or "Automatic", "")] * (option.default is None)
    return usual + [(_capital(name), name) for name in sorted(option.choices, key=lambda name: name != option.default)]


def _parsed(option: Option, text: str) -> Any:
    isMany = option.count == "many"
    parts = re.split(r"\s*,\s*" if option.takes is str else r",?\s+|,$", text.strip()) if isMany else [text.strip()]
    try:
        values = [option.takes(part) for part in parts if part]  # type: ignore[operator]
    except ValueError:
        kind = "whole number" if option.takes is int else "number"
        wanted = f"{kind}s with a comma and a space between them" if isMany else f"one {kind}"
        raise InputError(f'{option.label} needs {wanted}, with a point for decimals, not "{text}".') from None
    return values if isMany else values[0]
