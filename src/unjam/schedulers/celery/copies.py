"""The one-off copies that `run-now` adds beside a schedule."""

from collections import Counter
from collections.abc import Sequence
from secrets import token_hex

from msgspec.structs import replace

from unjam.base.clock import is_later
from unjam.schedulers.celery.snapshot import EXTRA_RUN, BeatEntry, original_name


class Copies:
    """Separates the copies from the `originals`. A copy whose schedule is gone counts as a schedule of its own."""

    def __init__(self, entries: Sequence[BeatEntry]) -> None:
        self._all = [entry for entry in entries if EXTRA_RUN.search(entry.name)]
        by_key = {entry.key: entry for entry in entries}
        copies = [copy for copy in self._all if original_name(copy.key) in by_key]
        self.waiting = Counter(original_name(copy.key) for copy in copies if copy.is_on and not copy.last_sent)
        # By schedule: the copy that replaced a tick which beat skipped. The schedule's own row never shows that.
        self._replacements: dict[str, BeatEntry] = {}
        for copy in copies:
            entry = by_key[original_name(copy.key)]
            # Only a crontab is skipped. An interval that is late is sent by any beat that runs.
            if copy.last_sent and entry.due and entry.cadence and entry.cadence.pattern and not entry.flaw:
                due = entry.cadence.next_after(copy.last_sent)
                if is_later(due, entry.due):
                    by_key[entry.key], self._replacements[entry.key] = replace(entry, due=due), copy
        copy_keys = {copy.key for copy in copies}
        self.originals = [entry for key, entry in by_key.items() if key not in copy_keys]

    def spent_beside(self, entry: BeatEntry) -> tuple[str, ...]:
        """The names of the copies that a new one of this schedule removes, if its write finds that they were sent."""
        needed = {copy.key for copy in self._replacements.values()}
        return tuple(
            copy.name
            for copy in self._all
            if copy.prefix == entry.prefix
            and (original_name(copy.key) == entry.key or (copy.last_sent and copy.key not in needed))
        )


def name_of_copy(name: str) -> str:
    return f"{name} (run-now {token_hex(4)})"
