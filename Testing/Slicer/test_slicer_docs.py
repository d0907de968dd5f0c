"""The manual's console examples run, and it names what the code offers."""

import re

import slicer

from LungRegLib.Result import ROLES
from LungRegLib.Views import VIEWS
from Testing.Host.application import CHECKOUT
from Testing.Slicer import scene_facts as facts

MANUAL = (CHECKOUT / "docs" / "slicer.md").read_text("utf-8")


def test_the_console_examples(host):
    console = {"slicer": slicer}
    for example in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(example, console)
    demo = console["demo"]
    warped, under, truth = (
        slicer.util.arrayFromMarkupsControlPoints(node, world=True)
        for node in (console["warped"], demo["inhalePoints"], demo["exhalePoints"])
    )
    assert facts.distances(warped, truth).mean() < 1 and facts.distances(warped, under).mean() < 0.2
    assert console["ventilation"].max() > 0.1 and "Left lung" in facts.table_rows(console["table"])


def test_every_node_and_view_is_listed():
    assert [name for name in (*ROLES, *VIEWS) if f"`{name}`" not in MANUAL] == []


def test_the_tutorial_shows_every_screenshot():
    shown = re.findall(
        r"\]\(\.\./Resources/Screenshots/(.*?)\)", (CHECKOUT / "docs" / "tutorial.md").read_text("utf-8")
    )
    assert sorted(shown) == sorted(path.name for path in (CHECKOUT / "Resources" / "Screenshots").iterdir())
