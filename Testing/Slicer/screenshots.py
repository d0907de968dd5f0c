"""Redraws Resources/Screenshots from generated scans: `python -m Testing.Slicer.screenshots`. Needs OpenGL."""

import os
import sys

import numpy as np
import slicer
from PIL import Image, ImageDraw, ImageFont

from Testing.Host import application

FOLDER = application.CHECKOUT / "Resources" / "Screenshots"
PANEL_NOTE = "Taken outside the Slicer application, with stand-in widgets."
VIEW_NOTE = "Slicer's slice views, rendered outside the application. Generated scans."


def save(pixels, name, note):
    picture = Image.new("RGB", (pixels.shape[1], pixels.shape[0] + 22), "#404040")
    picture.paste(Image.fromarray(pixels))
    ImageDraw.Draw(picture).text((8, pixels.shape[0] + 3), note, "white", ImageFont.load_default(13))
    picture.save(FOLDER / f"{name}.png", optimize=True)


def panel_pixels(panel):
    for _ in range(3):
        slicer.app.processEvents()
        panel.parent.resize(480, panel.parent.heightForWidth(480))
    return np.array(Image.fromqpixmap(panel.parent.grab()).convert("RGB"))


def views(host, panel, names, planes=("Red", "Green", "Yellow")):
    pictures = []
    for name in names:
        panel.results.viewButtons[name].click()
        pictures.append(host.views.picture(planes))
    return np.hstack(pictures)


def main():
    host = application.start()
    host.views.open_windows()
    host.load_checkout()
    tree = host.open_panel("LungMRFReg")
    host.press(tree, "demoButton")
    host.press(tree, "applyButton")
    save(panel_pixels(tree), "tree-panel", PANEL_NOTE)
    save(host.views.picture(), "ventilation", VIEW_NOTE)
    save(views(host, tree, ["before", "after", "checkerboard"], ["Green"]), "before-after", VIEW_NOTE)
    save(views(host, tree, ["field", "jacobian", "uncertainty"], ["Green"]), "field-jacobian-uncertainty", VIEW_NOTE)

    host.press(tree, "functionalButton")
    save(host.views.picture(), "functional-lung", VIEW_NOTE)
    for name in ("scans", "outputs", "carry", "plan", "functional", "report"):
        getattr(tree.ui, f"{name}Section").collapsed = name in ("scans", "outputs")
    save(panel_pixels(tree), "planning-panel", PANEL_NOTE)

    supervoxel = host.open_panel("LungSupervoxelGC")
    for name in ("first", "second"):
        supervoxel.state[name] = tree.state[name]
    supervoxel.state["task"], supervoxel.state["supervoxels"] = "register", True
    host.press(supervoxel, "applyButton")
    save(views(host, supervoxel, ["supervoxels"]), "supervoxels", VIEW_NOTE)
    supervoxel.ui.parametersSection.collapsed = False
    save(panel_pixels(supervoxel), "supervoxel-panel", PANEL_NOTE)
    sys.stdout.flush()
    os._exit(0)  # Slicer's legends log errors when their windows are taken apart


if __name__ == "__main__":
    main()
