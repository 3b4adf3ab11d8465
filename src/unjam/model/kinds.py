"""The kinds of finding: the general ones in `kinds.toml`, and those in each scheduler's file of that name."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from unjam.base.errors import UnjamError

JobStatus = Literal["ok", "running", "waiting", "ended", "unknown", "failing", "overdue", "stuck", "stopped", "missing"]


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    title: str
    badge: str  # A word or two for a job's row.
    meaning: str
    detected_by: str
    look_alike: str
    repair: str
    lasting_fix: str
    status: JobStatus | None = None  # What it makes of the job that it names; None if the job still runs.
    halts: bool = False  # It stops everything in its queue or, if it names none, in its store.
    has_safe_repair: bool = False
    found_in: tuple[str, ...] = ()  # The titles of the schedulers that list it; none for all.
    lasting_fixes: dict[str, str] = field(default_factory=dict)  # By title, where a scheduler has its own.

    @property
    def systems(self) -> str:
        return ", ".join(self.found_in) or "all"

    @property
    def sections(self) -> dict[str, str]:
        return {
            "What it means": self.meaning,
            "How it is detected": self.detected_by,
            "Not reported": self.look_alike,
            "Repair": self.repair,
            "Lasting fix": self.lasting_fix,
            **{f"Lasting fix in {title}": text for title, text in self.lasting_fixes.items()},
        }


class Catalogue(Mapping[str, Kind]):
    """Its files are read on first use, since a healthy scan needs none.

    A scheduler's file has a whole entry for each kind of its own. For a kind that an earlier file defines, an empty
    entry says that the scheduler has it too, and `lasting_fix` gives its own advice.
    """

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files

    @cached_property
    def _kinds(self) -> dict[str, Kind]:
        kinds = {name: Kind(name=name, **entry) for name, entry in read(Path(__file__).with_name("kinds.toml"))}
        for title, path in self._files.items():
            for name, entry in read(path):
                if name not in kinds:
                    kinds[name] = Kind(name=name, **entry)
                elif "lasting_fix" in entry:
                    kinds[name].lasting_fixes[title] = entry["lasting_fix"]
                kinds[name] = replace(kinds[name], found_in=(*kinds[name].found_in, title))
        return kinds

    def __getitem__(self, name: str) -> Kind:
        return self._kinds[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)

    def named(self, text: str) -> Kind:
        """The kind that a user has typed."""
        name = text.strip().lower().replace("_", "-")
        if name not in self:
            from difflib import get_close_matches

            hint = "".join(f"did you mean {close}? " for close in get_close_matches(name, self, n=1, cutoff=0.5))
            raise UnjamError(f"{text!r} is not a kind of finding; {hint}`unjam explain` lists them")
        return self[name]


def read(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    yield from tomllib.loads(path.read_text(encoding="utf-8")).items()
