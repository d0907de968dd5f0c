"""The report's pictures and tables on the planning CT, through the tumour."""

from __future__ import annotations

from dataclasses import replace

from lungreg.analysis.dose.figures import ORDINARY, STRUCTURE_BASED, WEIGHTED, level_column
from lungreg.analysis.dose.plans import PLAN, figures_side_by_side
from lungreg.analysis.table import Column, Table
from lungreg.reporting.page import Part, Rows
from lungreg.reporting.pictures import TUMOUR_COLOUR, Line, Picture, Views, centre_of, isodose_lines
from lungreg.reporting.provenance import dose_line, object_line, scan_line
from lungreg.reporting.sections import function_picture
from lungreg.results.planning import Plan

_KEY_LEVEL_GY = 20.0


class PlanParts:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.centre_mm = centre_of(plan.tumour) if plan.tumour else None
        self._views = Views(plan.ct, plan.lungs, self.centre_mm)
        self._tumour = [Line(plan.tumour_name, TUMOUR_COLOUR, plan.tumour)] if plan.tumour else []

    @property
    def used(self) -> Rows:
        plan = self._plan
        structures = f"{plan.description} {object_line(plan.structure_set)}".strip()
        doses = [("Dose" if name == "Dose" else f"Dose: {name}", dose_line(dose)) for name, dose in plan.doses.items()]
        return [("Planning CT", scan_line(plan.ct)), ("Structures", structures), *doses]

    @property
    def key_parts(self) -> list[Part]:
        plan = self._plan
        picture = self._segments(next(iter(plan.doses), None))
        return [picture, self._key_figures() if plan.doses else self._volumes()]

    @property
    def details(self) -> list[Part]:
        plan, views = self._plan, self._views
        aligned = f"The planning CT in magenta, and {plan.source.scan.name}, registered to it, in green."
        parts: list[Part] = [
            views.overlay("The registration that warped the map", aligned, plan.source.scan, plan.motion.forward),
            views.outlined(function_picture(views, plan.function.label, plan.description, plan.function), self._tumour),
        ]
        if plan.doses:
            from lungreg.reporting.plots import histogram_plot

            parts += [self._segments(name) for name in plan.doses if len(plan.doses) > 1]
            parts += [self._figures(), histogram_plot(plan)]
        return parts

    def _segments(self, dose: str | None) -> Picture:
        plan = self._plan
        title = "Functional lung on the planning CT" + (f", with the dose of {dose}" if len(plan.doses) > 1 else "")
        picture = self._views.segments(title, "Through the tumour." * bool(plan.tumour), plan.segments)
        isodoses = isodose_lines(plan.doses[dose], plan.levels_gy) if dose else []
        return self._views.outlined(picture, [*isodoses, *self._tumour])

    def _volumes(self) -> Table:
        masks = {"Lungs" + " minus the tumour" * bool(self._plan.tumour): self._plan.lungs, **self._plan.segments}
        volumes_ml = [(mask.voxels != 0).sum() * mask.grid.voxel_ml for mask in masks.values()]
        return Table.of(
            "Structures", {Column("name", "Name"): list(masks), Column("ml", "Volume", "ml", 0): volumes_ml}
        )

    def _key_figures(self) -> Table:
        """A row for each plan and difference, with the mean dose and one level in the three forms."""
        plan = self._plan
        table, segment = plan.dose_figures, next(iter(plan.segments))
        assert table is not None
        level = level_column(min(plan.levels_gy, key=lambda gy: abs(gy - _KEY_LEVEL_GY)))
        forms = {ORDINARY: "{}", f"{STRUCTURE_BASED}: {segment}": "Structure f{}", WEIGHTED: "Weighted f{}"}
        columns: dict[Column, list[object]] = {}
        for form, heading in forms.items():
            rows = [row for row in table.rows if row["form"] == form]
            columns[PLAN] = [row.get(PLAN.key, next(iter(plan.doses))) for row in rows]
            for column in (Column("mean_dose_gy", "MLD", "Gy", 2), level):
                named = replace(column, key=f"{form} {column.key}", label=heading.format(column.label))
                columns[named] = [row[column.key] for row in rows]
        lungs_ml, segment_ml = (table[form]["volume_ml"] for form in list(forms)[:2])
        note = f"MLD is the mean dose in {lungs_ml:.0f} ml of lung. Structure: in {segment}, {segment_ml:.0f} ml. "
        note += f"Weighted: by the map. {table.note.removeprefix(plan.description)}"
        return Table.of("Mean lung dose and dose-volume figures", columns, note)

    def _figures(self) -> Table:
        """All figures, under the names that the literature gives them."""
        plan = self._plan
        table = figures_side_by_side(plan.figures_by_plan)
        names = {ORDINARY: "Lungs (MLD, Vx)", WEIGHTED: "Weighted (fMLD, fVx)"}
        for n, segment in enumerate(plan.segments):
            names[f"{STRUCTURE_BASED}: {segment}"] = segment + "\xa0(fMLD,\xa0fVx)" * (n == 0)
        rows = [row | {"form": names[row["form"]]} for row in table.rows]
        note = plan.dose_figures.note if plan.dose_figures else ""
        note += " Differences are in Gy and in percentage points." * (len(plan.doses) > 1)
        return replace(table, columns=(Column("form", "Region"), *table.columns[1:]), rows=rows, note=note)
