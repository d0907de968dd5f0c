"""What each section of the report shows: a list of sentences, pictures, tables and plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Protocol

import numpy as np

from lungreg.analysis.table import Column, Table, ratio
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import sample
from lungreg.reporting.page import Part, Rows
from lungreg.reporting.pictures import Picture, Scale, Views, round_up
from lungreg.results.function_map import FunctionMap
from lungreg.results.planning import FunctionalLung
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation
from lungreg.settings import PRESETS
from lungreg.settings.registration import RegistrationSettings

_LARGEST_BREATH_MM = 50.0  # a mean displacement beyond this is the offset between two frames


class LandmarkDistances(Protocol):
    @property
    def direction(self) -> str: ...
    @property
    def before_mm(self) -> Array: ...
    @property
    def after_mm(self) -> Array: ...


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
    unsure = f"Higher values are less certain. They are no bound on the error. Median {np.median(doubts_mm):.1f} mm."
    return [
        views.field(
            "Displacement (DVF)",
            moved,
            forward,
            offset_mm,
            Scale("viridis", 0, round_up(max(lengths_mm.max(), 1)), "mm"),
        ),
        views.map("Jacobian", grown, jacobian, Scale("RdBu_r", 1 / reach, reach, is_logarithmic=True)),
        views.map("Uncertainty", unsure, uncertainty, Scale("magma", 0, round_up(np.percentile(doubts_mm, 99)), "mm")),
    ]


def ventilation(functional: FunctionalLung, views: Views) -> list[Part]:
    result, function = functional.result, functional.function
    caption = f"{function.quantity.capitalize()}, on the exhale scan."
    parts: list[Part] = [
        function_picture(views, function.label, caption + f" {result.kind.help}" * function.is_ours, function)
    ]
    if function.is_ours:
        parts = [*parts, *_reliability(result, views)]
    parts += [
        views.segments("Functional lung", functional.settings.description, functional.segments),
        functional.regions,
    ]
    return [*parts, _volume_check(result)] if function.is_ours else parts


def function_picture(views: Views, title: str, caption: str, map: FunctionMap) -> Picture:
    low, high = np.percentile(sample(map.values, views.lung_points_mm, order="nearest"), (1, 99))
    top = round_up(max(high, -low))
    scale = Scale("turbo", -top if low < -top / 4 else 0, top, "ml" if map.is_amount else "")
    return views.map(title, caption, map.values, scale, masked=True, unknown=map.unknown)


def landmarks(errors: Sequence[LandmarkDistances], limit_mm: float) -> list[Part]:
    from lungreg.reporting.plots import landmark_plot

    first = errors[0]
    distances_mm = np.array([first.before_mm, *(error.after_mm for error in errors)])
    columns = {
        Column("stage", "Registration"): ["Before", *(f"After, {error.direction}" for error in errors)],
        Column("mean_mm", "Mean", "mm", 2): distances_mm.mean(axis=1),
        Column("deviation_mm", "SD", "mm", 2): distances_mm.std(axis=1),
        Column("median_mm", "Median", "mm", 2): np.median(distances_mm, axis=1),
        Column("p95_mm", "95th percentile", "mm", 2): np.percentile(distances_mm, 95, axis=1),
        Column("largest_mm", "Largest", "mm", 2): distances_mm.max(axis=1),
    }
    note = f"The first scan's points are mapped onto the second. The check and a batch's table quote {first.direction}."
    return [
        landmark_plot(first.before_mm, first.after_mm, first.direction, limit_mm),
        Table.of(f"Target registration error (TRE) of {distances_mm.shape[1]} landmarks", columns, note),
    ]


def settings(result: Registration) -> Rows:
    rows = [("Method", "a transform given by the user")]
    if not result.is_given:
        rows = [*method(result.settings), ("Seed", str(result.seed))]
    if isinstance(result, Ventilation):
        rows += [("Map", result.kind.label), *_declared(result.map_settings)]
    return rows + versions(result.versions)


def method(chosen: RegistrationSettings) -> Rows:
    """A preset's file name is the user's, and may be a patient's."""
    preset = chosen.preset if chosen.preset in PRESETS else "from a file"
    return [("Method", chosen.method), ("Preset", preset), *_declared(chosen)]


def versions(by_name: Mapping[str, str]) -> Rows:
    return [(f"Version of {name}", version) for name, version in by_name.items()]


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


def _reliability(result: Ventilation, views: Views) -> list[Part]:
    parts: list[Part] = []
    figures = result.measured
    if result.reliability:
        caption = "From 0, where no usable breath was scanned, to 1. "
        caption += f"Function is unknown in {figures.unknown_share or 0:.1%} of the lungs."
        parts.append(views.map("Reliability", caption, result.reliability, Scale("cividis", 0, 1), masked=True))
    if figures.slice_depths:
        from lungreg.reporting.plots import depth_plot

        parts.append(depth_plot(figures.slice_levels_mm, figures.slice_depths))
    return parts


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
