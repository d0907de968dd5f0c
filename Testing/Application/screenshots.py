"""In Slicer: redraws Resources/Screenshots, from generated scans."""

from pathlib import Path

import numpy as np
import slicer
from PIL import Image

from Testing.Application.user import User

FOLDER = Path(__file__).parents[2] / "Resources" / "Screenshots"


def grab(user, widget):
    user.photograph(widget, user.folder / "picture.png")
    return Image.open(user.folder / "picture.png").convert("RGB")


def save(picture, name):
    picture.save(FOLDER / f"{name}.png", optimize=True)


def main(folder):
    user = User(folder)
    slicer.util.setStatusBarVisible(False)

    def window(name):
        save(grab(user, user.window), name)

    def coronal(name, *views):
        pictures = []
        for view in views:
            user.click(view)
            pictures.append(grab(user, slicer.app.layoutManager().sliceWidget("Green").sliceView()))
        save(Image.fromarray(np.hstack(pictures)), name)

    panel = user.open("LungMRFReg")
    user.click("Load the demo pair")
    window("scans")
    user.click("Apply")
    window("ventilation")
    coronal("before-after", "Before", "After", "Checkerboard")
    coronal("field-jacobian-uncertainty", "DVF", "Jacobian", "Uncertainty")
    user.click("functionalButton")
    window("functional-lung")

    slicer.mrmlScene.Clear()
    exhale, between, inhale, stranger = map(user.load, ("CT 50%", "CT 30%", "CT 0%", "Stranger"))
    user.apply(exhale, stranger)
    window("failed")
    later = user.apply(exhale, between)
    user.apply(exhale, inhale)
    panel.state["planningCT"], panel.state["dose"] = exhale, user.load_dose()
    user.click("functionalButton")
    user.reveal(panel.ui.planningCTSelector)
    window("plan")
    user.choose("laterResultSelector", later.name)
    user.click("compareButton")
    user.reveal(panel.ui.laterResultSelector)
    window("compare")
    panel.state["task"], panel.state["phases"] = "phases", (exhale, between, inhale)
    user.click("Apply")
    window("cycle")

    panel = user.open("LungSupervoxelGC")
    panel.state["task"], panel.state["supervoxels"] = "register", True
    user.apply(exhale, inhale)
    user.click("Supervoxels")
    window("supervoxels")
