"""Rows of widgets for the fields of one of the engine's settings classes."""

import dataclasses
import functools
from typing import Any

from lungreg.errors import InputError
from LungRegLib.Panel.Bindings import Bindings, Choices
from LungRegLib.Panel.Layout import Form, Widget, Widgets


class SettingsForm:
    """A row shows the value of the settings that it is based on, until the user changes it."""

    def __init__(self, settingsClass: type, form: Form) -> None:
        self._fields = {f"setting_{part.name}": part for part in dataclasses.fields(settingsClass) if part.metadata}
        self.widgets = [_widgetFor(form.ui, name, part) for name, part in self._fields.items()]
        for (name, part), widget in zip(self._fields.items(), self.widgets, strict=True):
            unit = part.metadata.get("unit")
            form.addRow(name, part.metadata["label"] + f" ({unit})" * bool(unit), widget)

    @property
    def names(self) -> list[str]:
        return list(self._fields)

    def baseOn(self, settings: Any, bindings: Bindings) -> None:
        for name, part in self._fields.items():
            value = getattr(settings, part.name)
            if "choices" in part.metadata:
                bindings.choices[name] = functools.partial(_choices, part)
            if not isinstance(value, bool):
                value = "  ".join(map(_text, value if isinstance(value, tuple) else [value]))
            bindings.defaults[name] = value

    def changes(self, bindings: Bindings) -> dict[str, Any]:
        """Only what the user changed, since the engine fits some of the rest to the scans."""
        changed = (name for name in self._fields if bindings.stored(name) != bindings.defaults[name])
        return {self._fields[name].name: _parsed(self._fields[name], bindings.stored(name)) for name in changed}


def _text(item: str | float) -> str:
    return item if isinstance(item, str) else f"{item:.10g}"


def _choices(part: dataclasses.Field[Any]) -> Choices:
    return [(_text(choice),) * 2 for choice in part.metadata["choices"]]


def _widgetFor(ui: Widgets, name: str, part: dataclasses.Field[Any]) -> Widget:
    rules, default = part.metadata, part.default
    tips = [rules["help"]]
    if "limits" in rules:
        tips.append("From {:g} to {:g}.".format(*rules["limits"]))
    if isinstance(default, tuple):
        allowed = f" ({' or '.join(map(_text, rules['choices']))})" if "choices" in rules else ""
        tips.append(f"One value for each level{allowed}, with spaces between.")
    tip = " ".join([*tips, f"In Python: {part.name}."])
    if isinstance(default, bool):
        return ui.checkBox(name, "", tip)
    return ui.comboBox(name, tip) if "choices" in rules and not isinstance(default, tuple) else ui.edit(name, tip)


def _parsed(part: dataclasses.Field[Any], value: Any) -> Any:
    if isinstance(part.default, bool):
        return value
    read = str if part.metadata.get("kind") is str else float
    try:
        items = [read(item) for item in value.replace(", ", " ").split()]
        if isinstance(part.default, tuple):
            return items
        (single,) = items
    except ValueError:
        wanted = "numbers with spaces between them" if isinstance(part.default, tuple) else "one number"
        raise InputError(
            f'{part.metadata["label"]} needs {wanted}, with a point for decimals, not "{value}".'
        ) from None
    return single
