"""Rows of widgets for the fields of one of the engine's settings classes."""

import dataclasses
import html
from typing import Any

import qt

from lungreg.errors import InputError
from LungRegLib.Panel.Bindings import Bindings, Widget


class SettingsForm:
    """A row shows the value of the settings that it is based on, until the user changes it."""

    def __init__(self, settingsClass: type, parent: Widget) -> None:
        self._fields = {f"setting_{part.name}": part for part in dataclasses.fields(settingsClass) if part.metadata}
        self.widgets = [_widgetFor(name, part) for name, part in self._fields.items()]
        for part, widget in zip(self._fields.values(), self.widgets, strict=True):
            unit = part.metadata.get("unit")
            parent.layout().addRow(f"{part.metadata['label']}{f' ({unit})' if unit else ''}:", widget)

    @property
    def names(self) -> list[str]:
        return list(self._fields)

    def baseOn(self, settings: Any, bindings: Bindings) -> None:
        for name, part in self._fields.items():
            value = getattr(settings, part.name)
            if isinstance(value, str):
                bindings.choices[name] = lambda part=part: [(choice, choice) for choice in part.metadata["choices"]]  # type: ignore[misc]
            elif not isinstance(value, bool):
                items = value if isinstance(value, tuple) else [value]
                value = "  ".join(item if isinstance(item, str) else f"{item:.10g}" for item in items)
            bindings.defaults[name] = value

    def values(self, bindings: Bindings) -> dict[str, Any]:
        return {part.name: _parsed(part, bindings[name]) for name, part in self._fields.items()}


def _widgetFor(name: str, part: dataclasses.Field[Any]) -> Widget:
    rules, default = part.metadata, part.default
    ending = "CheckBox" if isinstance(default, bool) else "ComboBox" if isinstance(default, str) else "Edit"
    widget = {"CheckBox": qt.QCheckBox, "ComboBox": qt.QComboBox, "Edit": qt.QLineEdit}[ending]()
    widget.objectName = name + ending
    tips = [rules["help"]]
    if "limits" in rules:
        tips.append("From {:g} to {:g}.".format(*rules["limits"]))
    if isinstance(default, tuple):
        allowed = f" ({' or '.join(rules['choices'])})" if "choices" in rules else ""
        tips.append(f"One value for each level{allowed}, with spaces between.")
    widget.toolTip = f"<p>{html.escape(' '.join(tips))}</p><p>In Python: {part.name}</p>"
    return widget


def _parsed(part: dataclasses.Field[Any], value: Any) -> Any:
    if isinstance(part.default, bool | str):
        return value
    try:
        items = [item if "choices" in part.metadata else float(item) for item in value.replace(", ", " ").split()]
        if isinstance(part.default, tuple):
            return items
        (number,) = items
    except ValueError:
        wanted = "numbers with spaces between them" if isinstance(part.default, tuple) else "one number"
        raise InputError(
            f'{part.metadata["label"]} needs {wanted}, with a point for decimals, not "{value}".'
        ) from None
    return number
