"""The kinds of finding: the general ones in `kinds.toml`, and those in each scheduler's file of that name."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from unjam.base.errors import UnjamError
from unjam.base.text import did_you_mean

JobStatus = Literal[
    "ok", "running", "waiting", "unproved", "paused", "ended", "unknown",
    "failing", "overdue", "stuck", "stopped", "missing",
]  # fmt: skip
# Which findings one explains: those of its job, of that job's name in any queue, of its queue, or of its store.
Reach = Literal["job", "name", "queue", "store"]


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
    next_step: str = ""  # For a finding that needs attention, and whose rule gives neither a step nor a repair.
    status: JobStatus | None = None  # What it makes of the job that it names; None if the job still runs.
    halts: bool = False  # It stops everything in its queue or, if it names none, in its store.
    explains: dict[str, Reach] = field(default_factory=dict)  # By the kind of its victims.
    relapse: str = ""  # If its repair does not last: the warning that a plain job's row then keeps.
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
    """All kinds by name. Its files are read on first use, since a healthy scan needs none.

    A scheduler's file has a whole entry for each kind of its own. For a kind that an earlier file defines, an empty
    entry says that the scheduler has it too, and `lasting_fix` gives its own advice. A faulty file adds nothing.
    """

    def __init__(self, files: Mapping[str, Path], *, has_lost_files: bool = False) -> None:
        self._files, self._has_lost_files = files, has_lost_files
        self._problems: dict[str, str] = {}

    @cached_property
    def _kinds(self) -> dict[str, Kind]:
        kinds = {name: Kind(name=name, **entry) for name, entry in read(Path(__file__).with_name("kinds.toml"))}
        for title, path in self._files.items():
            try:
                kinds |= {name: listed_by(title, name, entry, kinds.get(name)) for name, entry in read(path)}
            except (OSError, TypeError, ValueError) as error:
                self._problems[title] = f"its kinds cannot be read from {path}: {error}"
        return kinds

    @property
    def problems(self) -> Mapping[str, str]:
        """Why a file cannot be read, by the title of its scheduler."""
        return self._problems if self._kinds else {}

    def may_lack(self, text: str) -> bool:
        """Whether a kind that a user has typed is unknown, and may be that of a plug-in that is broken."""
        return spelled(text) not in self and bool(self._has_lost_files or self.problems)

    def __getitem__(self, name: str) -> Kind:
        return self._kinds[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)

    def named(self, text: str) -> Kind:
        """Finds the kind that a user has typed."""
        name = spelled(text)
        if name not in self:
            hint = did_you_mean(name, self, cutoff=0.5)
            raise UnjamError(f"{text!r} is not a kind of finding; {hint}`unjam explain` lists them")
        return self[name]


def spelled(text: str) -> str:
    return text.strip().lower().replace("_", "-")


def listed_by(title: str, name: str, entry: Any, known: Kind | None) -> Kind:
    """Returns the kind with that scheduler's entry applied."""
    try:
        if not isinstance(entry, dict) or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
            raise ValueError("a kind is a table whose name is in lower case with hyphens")
        if known is None:
            return msgspec.convert(vars(Kind(name=name, found_in=(title,), **entry)), Kind)
        if entry.keys() - {"lasting_fix"}:
            raise ValueError("that kind exists, so its entry can only have a lasting_fix")
        own = {title: msgspec.convert(entry["lasting_fix"], str)} if entry else {}
        return replace(known, found_in=(*known.found_in, title), lasting_fixes=known.lasting_fixes | own)
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"[{name}]: {str(error).removeprefix('Kind.__init__() ')}") from None


def read(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    yield from tomllib.loads(Path(path).read_text(encoding="utf-8")).items()
