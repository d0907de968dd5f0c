"""The report's pictures and tables of densitometry, the parametric response map (PRM) and mechanics."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lungreg.analysis.regions.densitometry import MEASURES, RATIO, in_phase
from lungreg.analysis.regions.response_map import SHARES
from lungreg.analysis.table import Table
from lungreg.geometry.resample import sample
from lungreg.reporting.pictures import Picture, Scale, Views, round_up
from lungreg.results.copd import CopdFigures


def density_parts(figures: CopdFigures, views: Views) -> list[Picture | Table]:
    table = figures.densities
    caption = "Each voxel's class, from its HU at exhale and at inhale. fSAD is functional small-airways disease."
    parts: list[Picture | Table] = [
        views.segments("Parametric response map (PRM)", caption, figures.response_segments),
        table.only(
            "PRM classes, and the exhale-to-inhale ratio of mean density", (*SHARES.values(), RATIO), table.note
        ),
    ]
    for phase in ("inhale", "exhale"):
        columns = (replace(column, key=in_phase(column, phase).key) for column in MEASURES)
        parts.append(table.only(f"Densitometry at {phase}", columns))
    return parts


def mechanics_parts(figures: CopdFigures, views: Views) -> list[Picture | Table]:
    adi, sri = figures.indices["adi"], figures.indices["sri"]
    top = round_up(np.percentile(sample(adi, views.lung_points_mm, order="nearest"), 98))
    uneven = "0 where the lung stretches equally in all directions, from exhale to inhale."
    shape = "Near 0 the lung stretches in two directions, like a slab. Near 1 it stretches in one, like a rod."
    return [
        views.map("Anisotropic deformation index (ADI)", uneven, adi, Scale("viridis", 0, top), masked=True),
        views.map("Slab-rod index (SRI)", shape, sri, Scale("coolwarm", 0, 1), masked=True),
        figures.mechanics,
    ]
