"""Every kind of finding, from `kinds.toml`. `explain`, the board and the docs page all draw on it."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from unjam.errors import UnjamError

JobStatus = Literal["ok", "running", "waiting", "ended", "failing", "overdue", "stuck", "stopped", "missing"]


@dataclass(frozen=True)
class Kind:
    name: str
    title: str
    badge: str  # A word or two for a job's row.
    systems: str
    meaning: str
    told_by: str
    look_alike: str
    repair: str
    lasting_fix: str
    status: JobStatus | None = None  # What it makes of the job that it names; None if the job still runs.

    @property
    def sections(self) -> dict[str, str]:
        return {
            "What it means": self.meaning,
            "How it is told": self.told_by,
            "Not reported": self.look_alike,
            "Repair": self.repair,
            "Lasting fix": self.lasting_fix,
        }


@cache
def kinds() -> dict[str, Kind]:
    entries = tomllib.loads(Path(__file__).with_name("kinds.toml").read_text(encoding="utf-8"))
    return {name: Kind(name, **entry) for name, entry in entries.items()}


def kind_named(text: str) -> Kind:
    name = text.strip().lower().replace("_", "-")
    if name not in kinds():
        from difflib import get_close_matches

        hint = "".join(f"did you mean {close}? " for close in get_close_matches(name, kinds(), n=1, cutoff=0.5))
        raise UnjamError(f"{text!r} is not a kind of finding; {hint}`unjam explain` lists them")
    return kinds()[name]
