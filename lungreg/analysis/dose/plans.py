"""The dose figures of several plans in one table, with each one's difference from the first."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lungreg.analysis.table import Column, Table

PLAN = Column("plan", "Plan")


def figures_side_by_side(figures: Mapping[str, Table]) -> Table:
    """For each form of figure, a row for each plan and then the differences, in Gy and in percentage points."""
    (first_name, first), *others = figures.items()
    if not others:
        return first
    form, volume, *doses = first.columns
    rows = []
    for n, base in enumerate(first.rows):
        named = {form.key: base[form.key]}
        rows += [named | {PLAN.key: name} | table.rows[n] for name, table in figures.items()]
        for name, table in others:
            changes = {column.key: table.rows[n][column.key] - base[column.key] for column in doses}
            rows.append(named | {PLAN.key: f"{name} minus {first_name}", volume.key: base[volume.key]} | changes)
    return replace(first, columns=(form, PLAN, volume, *doses), rows=rows)


def histograms_side_by_side(histograms: Mapping[str, Table]) -> Table:
    """Every plan's curves over one column of doses. Each key starts with its plan's name."""
    longest = max(histograms.values(), key=lambda table: len(table.rows))
    if len(histograms) == 1:
        return longest
    dose = longest.columns[0]
    columns = {dose: longest.column(dose.key)}
    for name, table in histograms.items():
        for curve in table.columns[1:]:
            shares = table.column(curve.key)
            named = replace(curve, key=f"{name}: {curve.key}", label=f"{name}, {curve.label}")
            columns[named] = shares + shares[-1:] * (len(longest.rows) - len(shares))
    return Table.of(longest.title, columns)
