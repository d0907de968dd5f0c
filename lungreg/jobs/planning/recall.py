"""A job's inputs: those that it was given, and for the rest those of the result's last report."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lungreg.errors import InputError
from lungreg.results.case import Case, InputRecord
from lungreg.results.inputs import places_of


class Recall:
    """Fills `case` with what is used, from what is given and from the `earlier` case."""

    def __init__(self, earlier: Case) -> None:
        self.earlier, self.case = earlier, Case()

    def choice[Value](self, name: str, given: Value | None, default: Value) -> Value:
        value = self.earlier.choices.get(name, default) if given is None else given
        self.case.choices[name] = list(value) if isinstance(value, tuple) else value
        return value

    def is_as_before(self, name: str) -> bool:
        """Whether an input that has been read is the one that the earlier case had."""
        now, before = self.case.inputs.get(name), self.earlier.inputs.get(name)
        return (now and now.checksum) == (before and before.checksum)

    def read[Read](
        self,
        name: str,
        what: str,
        given: object,
        load: Callable[..., Read],
        checksum: Callable[[Read], str],
        *,
        inherit: bool = True,
    ) -> Read | None:
        """`load(*sources)` of what was given, or else of where the earlier input still lies unchanged.

        `given` is None, a source, or a tuple of them. `name` starts with the option, up to a colon.
        """
        sources = given if isinstance(given, tuple) else () if given is None else (given,)
        if sources:
            found = load(*sources)
            return self._kept(name, sources, found, checksum(found))
        if not inherit or not (record := self.earlier.inputs.get(name)):
            return None
        places = zip(*map(places_of, record.keys), strict=False)
        for sources in filter(None, (self.earlier.sources.get(name), *places)):
            with suppress(InputError):
                if checksum(found := load(*sources)) == record.checksum:
                    return self._kept(name, sources, found, record.checksum)
        raise InputError(
            f"The last report used {what}, which has since been moved or changed, or is on another computer. Give it "
            "again, or start afresh.",
            option=name.partition(":")[0],
        )

    def _kept[Read](self, name: str, sources: Sequence[Any], found: Read, checksum: str) -> Read:
        self.case.inputs[name] = InputRecord(checksum, len(sources))
        self.case.sources[name] = tuple(
            Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else source
            for source in sources
        )
        return found
