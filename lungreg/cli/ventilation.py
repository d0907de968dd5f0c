"""`lungreg ventilation`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lungreg.cli import options
from lungreg.cli.console import conclude, progress_bar
from lungreg.io.output import check_output_folder
from lungreg.settings.maps import DEFAULT_MAP, MAPS, MapSettings, map_kind

if TYPE_CHECKING:
    from lungreg.jobs.ventilation.run import Ventilation


def ventilation(
    scan: Annotated[Path, typer.Argument(help="The exhale or the inhale CT; or, alone, a 4DCT folder or file.")],
    output: options.Output,
    other: Annotated[Path | None, typer.Argument(help="The other of the two scans.")] = None,
    map_name: Annotated[
        str | None, typer.Option("--map", metavar="NAME", help=f"{', '.join(MAPS)}.  [default: {DEFAULT_MAP}]")
    ] = None,
    masks: Annotated[
        tuple[Path, Path] | None, typer.Option(metavar="A B", help="Your own lung masks, in the order of the scans.")
    ] = None,
    transform: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use another tool's registration of the pair, either way round.")
    ] = None,
    smoothing_mm: Annotated[
        float | None,
        typer.Option(
            metavar="MM", help=f"Sigma of the smoothing in each lung.  [default: {MapSettings.smoothing_mm:g}]"
        ),
    ] = None,
    mass_correction: Annotated[
        bool | None, typer.Option(help="Allow for blood that enters or leaves the lungs.  [default: on]")
    ] = None,
    exclude_vessels: Annotated[
        bool | None, typer.Option(help="Fill vessels, airways and tumour from the lung nearby.  [default: on]")
    ] = None,
    method: options.Method = None,
    preset: options.Preset = "default",
    maps: options.Maps = None,
    changes: options.Changes = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Map ventilation from an exhale and an inhale CT, or from a 4DCT.

    DIR gets ventilation.nrrd, exhale_lungs.nrrd, inhale_to_exhale.h5, exhale_to_inhale.h5 and summary.json.
    """
    settings = options.chosen_settings(method, preset, changes)
    map_kind(map_name or DEFAULT_MAP)
    check_output_folder(output, overwrite)
    with progress_bar(quiet) as progress:
        from lungreg.jobs.ventilation import run as job
        from lungreg.kernels.threads import using_threads

        with using_threads(threads):
            result = job.ventilation(
                scan,
                other,
                map=map_name,
                masks=masks,
                transform=transform,
                preset=settings,
                maps=options.chosen_maps(maps),
                seed=seed,
                progress=progress,
                smoothing_mm=smoothing_mm,
                mass_correction=mass_correction,
                exclude_vessels=exclude_vessels,
            )
            result.save(output, overwrite)
    conclude(result.checks, [*_outcome(result, [scan, other]), f"Saved in {output}."], quiet)


def _outcome(result: "Ventilation", given: list[Any]) -> list[str]:
    figures = result.figures
    if result.cycle:
        names = [f"phase {result.cycle[role]}" for role in result.roles]
    else:
        names = given[::-1] if result.exhale_given else given
    return [
        f"Exhale: {names[0]}, {figures['exhale_ml']:.0f} ml of lung.",
        f"Inhale: {names[1]}, {figures['inhale_ml']:.0f} ml of lung.",
        f"{result.kind.label} map ({result.kind.quantity}): mean {figures['mean']:.3g}{' ml' * result.kind.is_amount}.",
        f"Breath: {figures['volume_change_ml']:.0f} ml by the masks, {figures['jacobian_sum_ml']:.0f} by the motion, "
        f"{figures['map_sum_ml']:.0f} by the map.",
        *figures["notes"],
    ]
