"""What each section of the report shows: a list of sentences, pictures, tables and plots."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import numpy as np

from lungreg.analysis.table import Column, Table, ratio
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import sample
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.reporting.pictures import Picture, Scale, Views, round_up
from lungreg.results.planning import FunctionalLung
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation
from lungreg.settings import PRESETS

_LARGEST_BREATH_MM = 50.0  # a mean displacement beyond this is the offset between two frames


def largest_voxel_mm(result: Registration) -> float:
    return float(max(result.fixed.grid.spacing_mm.max(), result.moving.grid.spacing_mm.max()))


def alignment(result: Registration, views: Views) -> list[Picture]:
    caption = "The {} scan in magenta and the {} scan in green. Where they agree, the picture is grey.".format(
        *result.roles
    )
    return [
        views.overlay("Before registration", caption, result.moving, None),
        views.overlay("After registration", caption, result.moving, result.motion.forward),
    ]


def motion(result: Registration, views: Views) -> list[Picture]:
    forward, points_mm = result.motion.forward, views.lung_points_mm
    steps_mm = move_points(forward, points_mm) - points_mm
    offset_mm = steps_mm.mean(axis=0) * (np.linalg.norm(steps_mm.mean(axis=0)) > _LARGEST_BREATH_MM)
    lengths_mm = np.linalg.norm(steps_mm - offset_mm, axis=1)
    moved = "From the {} to the {} scan; arrows to scale. ".format(*result.roles)
    moved += f"In the lungs {lengths_mm.mean():.1f} mm on average, and up to {lengths_mm.max():.1f} mm."
    if offset_mm.any():
        moved += f" The scans' offset of {np.linalg.norm(offset_mm):.0f} mm is left out."

    jacobian, uncertainty = result.extra_map("jacobian"), result.extra_map("uncertainty")
    factors, doubts_mm = sample(jacobian, points_mm), sample(uncertainty, points_mm)
    reach = 1 + round_up(max(np.percentile(np.abs(factors - 1), 98), 0.05))
    grown = f"The factor by which volume changes. In the lungs {factors.mean():.2f} on average, "
    grown += f"from {factors.min():.2f} to {factors.max():.2f}."
    unsure = f"How loosely the images fix the motion: a ranking, and no bound. Median {np.median(doubts_mm):.1f} mm."
    return [
        views.field(
            "Displacement", moved, forward, offset_mm, Scale("viridis", 0, round_up(max(lengths_mm.max(), 1)), "mm")
        ),
        views.map("Jacobian", grown, jacobian, Scale("RdBu_r", 1 / reach, reach, is_logarithmic=True)),
        views.map("Uncertainty", unsure, uncertainty, Scale("magma", 0, round_up(np.percentile(doubts_mm, 99)), "mm")),
    ]


def ventilation(functional: FunctionalLung, views: Views) -> list[Any]:
    result = functional.result
    caption = f"{result.kind.quantity.capitalize()}, on the exhale scan. {result.kind.help}"
    response = "Each voxel's class, from its HU at exhale and at inhale."
    return [
        *result.measured.notes,
        _map(views, f"{result.kind.label} map", caption, result.ventilation, result),
        views.segments("Functional lung", functional.settings.description, functional.segments),
        functional.regions,
        _volume_check(result),
        views.segments("Parametric response map", response, functional.response_segments),
        functional.densities,
    ]


def plan(functional: FunctionalLung) -> list[Any]:
    on = functional.plan
    assert on is not None
    views = Views(on.ct, on.lungs)
    aligned = "The planning CT in magenta, and the exhale scan, registered to it, in green."
    parts: list[Any] = [
        views.overlay("The registration that carried the map", aligned, functional.result.exhale, on.motion.forward),
        _map(views, "Ventilation", on.description, on.map, functional.result),
        views.segments("Functional lung", functional.settings.description, on.segments),
    ]
    if on.dose:
        from lungreg.reporting.plots import histogram_plot

        scale = Scale("inferno", 0, round_up(sample(on.dose, views.lung_points_mm).max()), "Gy")
        parts += [views.map("Dose", "In the lungs that the figures are for.", on.dose, scale), on.dose_figures]
        parts.append({"title": "Dose-function histogram", "source": histogram_plot(on)})
    return parts


def landmarks(result: Registration, distances_mm: Array) -> list[Any]:
    from lungreg.reporting.plots import landmark_plot

    columns = {
        Column("stage", "Registration"): ["Before", "After"],
        Column("mean_mm", "Mean", "mm", 2): distances_mm.mean(axis=1),
        Column("deviation_mm", "SD", "mm", 2): distances_mm.std(axis=1),
        Column("median_mm", "Median", "mm", 2): np.median(distances_mm, axis=1),
        Column("p95_mm", "95th percentile", "mm", 2): np.percentile(distances_mm, 95, axis=1),
        Column("largest_mm", "Largest", "mm", 2): distances_mm.max(axis=1),
    }
    plot = {"title": "Cumulative landmark error", "source": landmark_plot(distances_mm, largest_voxel_mm(result))}
    return [plot, Table.of(f"Distance between {distances_mm.shape[1]} pairs of landmarks", columns)]


def settings(result: Registration, functional: FunctionalLung | None) -> list[tuple[str, str]]:
    """Labels and values. A preset's file name is the user's, and may be a patient's."""
    preset = result.settings.preset
    rows = [
        (f"{role.title()} scan", _scan(scan))
        for role, scan in zip(result.roles, (result.fixed, result.moving), strict=True)
    ]
    if result.is_given:
        rows.append(("Method", "a transform given by the user"))
    else:
        rows += [("Method", result.settings.method), ("Preset", preset if preset in PRESETS else "from a file")]
        rows += [("Seed", str(result.seed)), *_declared(result.settings)]
    if functional:
        rows += [("Map", functional.result.kind.label), *_declared(functional.result.map_settings)]
    return rows + [(f"Version of {name}", version) for name, version in result.versions.items()]


def _scan(scan: Scan) -> str:
    text = f"{'×'.join(map(str, scan.grid.size))} at {'×'.join(f'{mm:.3g}' for mm in scan.grid.spacing_mm)} mm"
    return text + (f", stored as HU + {scan.stored_offset_hu:g}" if scan.stored_offset_hu else "")


def _declared(values: Any) -> list[tuple[str, str]]:
    rows = []
    for declared in fields(values):
        if "label" in declared.metadata:
            value = getattr(values, declared.name)
            text = ", ".join(map(_text, value)) if isinstance(value, tuple) else _text(value)
            rows.append(
                (declared.metadata["label"], f"{text} {declared.metadata.get('unit') or ''}" if text else "none")
            )
    return rows


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _map(views: Views, title: str, caption: str, map: Volume, result: Ventilation) -> Picture:
    low, high = np.percentile(sample(map, views.lung_points_mm, order="nearest"), (1, 99))
    top = round_up(max(high, -low))
    unit = "ml" if result.kind.is_amount else ""
    return views.map(title, caption, map, Scale("turbo", -top if low < -top / 4 else 0, top, unit), masked=True)


def _volume_check(result: Ventilation) -> Table:
    ways = {
        "Inhale less exhale lung volume": "volume_change_ml",
        "Summed Jacobian": "jacobian_sum_ml",
        "Summed map": "map_sum_ml",
        "Summed map, without mass correction": "uncorrected_map_sum_ml",
    }
    change_ml = np.array([result.figures[key] for key in ways.values()], float)
    columns = {
        Column("way", "Measured by"): list(ways),
        Column("change_ml", "Breath", "ml", 0): change_ml,
        Column("difference_percent", "Against the lung volumes", "%"): 100 * (ratio(change_ml, change_ml[0]) - 1),
    }
    note = "Mass correction makes a map from densities agree almost by construction; the last row is the harder test."
    return Table.of("Three-way volume check", columns, note)
