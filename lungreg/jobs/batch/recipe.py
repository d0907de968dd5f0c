"""What all cases of a batch share, as the workers get it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lungreg.jobs.batch.table import Case
from lungreg.settings.copd import CopdSettings
from lungreg.settings.registration import RegistrationSettings
from lungreg.version import VERSION

type Row = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """What all cases of a run share."""

    output: Path
    scratch: Path
    """Where results are written until they are whole, on the output's disk. The run removes it."""
    settings: RegistrationSettings
    seed: int
    map: str | None
    map_options: dict[str, Any]
    warped: bool
    copd: CopdSettings
    passed_on: dict[str, Any]
    """Options of the other jobs, by name."""
    version: str = VERSION

    def of_case(self, case: Case) -> Any:
        """All that decides a case's result, apart from the content of its files."""
        shared = {key: value for key, value in asdict(self).items() if key not in ("output", "scratch")}
        own = {"method": self.settings.method, "columns": sorted(case.inputs), "frame": case.frame, "names": case.names}
        return json.loads(json.dumps(shared | own, default=float))
