"""A scene that release 0.1.0 saved opens whole."""

from pathlib import Path

import numpy as np
import slicer

from Testing.Slicer import scene_facts as facts

ROLES = """fixed moving movingToFixed fixedToMoving movingOnFixed fixedLungs movingLungs jacobian ventilation
percentiles functionalLung regions responseMap densities planningCT planVentilation planFunctionalLung"""


def test_its_nodes_the_panels_state_and_further_jobs(host, logic):
    assert host.scene.ReadFromMRB(str(Path(__file__).parents[1] / "Stored" / "0.1.0.mrb"), True)
    (result,) = logic.results()
    assert result.passed and all(getattr(result, role) for role in ROLES.split())
    state = host.open_panel("LungMRFReg").state
    assert (state["first"], state["second"], state["planningCT"]) == (result.fixed, result.moving, result.fixed)
    assert (state["result"], state["preset"], state["segments"]) == (result.node, "fast", "thirds")
    for view in ("ventilation", "after", "jacobian", "functionalLung", "plan"):
        assert logic.show(result, view)
    lungs = logic.apply(result, result.movingLungs, to="exhale")
    assert facts.dice(*map(slicer.util.arrayFromVolume, (lungs, result.fixedLungs))) > 0.9
    percentiles = slicer.util.arrayFromVolume(result.percentiles).copy()
    assert np.array_equal(slicer.util.arrayFromVolume(logic.functionalLung(result).percentiles), percentiles)
