"""The one-off copies that `run-now` adds beside a schedule."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from unjam.base.clock import is_later
from unjam.schedulers.celery.snapshot import EXTRA_RUN, Entry, original_name


class Copies:
    """A copy whose schedule is gone counts as a schedule of its own."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._all = [entry for entry in entries if EXTRA_RUN.search(entry.name)]
        by_key = {entry.key: entry for entry in entries}
        copies = [copy for copy in self._all if original_name(copy.key) in by_key]
        self.waiting = Counter(original_name(copy.key) for copy in copies if copy.is_on and not copy.last_sent)
        # By schedule: the copy that made up for a tick which beat passed over. Its own row never shows that.
        self._stand_ins: dict[str, Entry] = {}
        for copy in copies:
            original = by_key[original_name(copy.key)]
            if is_later(next_due := tick_after(copy, original), original.due or next_due):
                by_key[original.key], self._stand_ins[original.key] = replace(original, due=next_due), copy
        copy_keys = {copy.key for copy in copies}
        self.originals = [entry for key, entry in by_key.items() if key not in copy_keys]

    def spent_beside(self, entry: Entry) -> tuple[str, ...]:
        """The names of those that a new copy of this schedule clears away, if its write finds that they were sent."""
        needed = {copy.key for copy in self._stand_ins.values()}
        return tuple(
            copy.name
            for copy in self._all
            if copy.prefix == entry.prefix
            and (original_name(copy.key) == entry.key or (copy.last_sent and copy.key not in needed))
        )


def tick_after(copy: Entry, original: Entry) -> datetime | None:
    """The crontab's first tick since the copy was sent. An interval that is late is sent by any beat that runs."""
    if copy.last_sent and original.cadence and original.cadence.pattern and not original.flaw:
        return original.cadence.next_after(copy.last_sent)
    return None
