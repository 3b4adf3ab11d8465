"""The runs that a listener has heard, until they are stored."""

from collections.abc import Iterable
from datetime import datetime

from unjam.base.text import without_identifiers
from unjam.model.facts import Run
from unjam.model.record import PlainJob, Subject

MAX_PLAIN_NAMES = 50  # In a queue. A name may hold an id, and then no two are alike.
MAX_TASK_NAMES = 1000  # Where no queue is known.


class HeardRuns:
    """A buffer of heard runs. `known` are the jobs that the record has."""

    def __init__(self, known: Iterable[Subject] = ()) -> None:
        self.size = 0
        self._runs: dict[Subject, list[Run]] = {}
        self._plain: dict[tuple[str, str, str | None, int], tuple[int, datetime, str | None, tuple[str, ...]]] = {}
        self._names: dict[str, set[str]] = {}
        for job in known:
            if isinstance(job, PlainJob):
                self._names.setdefault(job.queue, set()).add(job.name)

    def add(self, key: str, run: Run) -> None:
        """Adds a schedule's run, or the start or the end of one."""
        self._runs.setdefault(key, []).append(run)
        self.size += 1

    def count(
        self, queue: str, name: str, ended: datetime, error: str | None = None, stack: tuple[str, ...] = ()
    ) -> None:
        """Counts the end of a plain job. Without an error it has succeeded."""
        names = self._names.setdefault(queue, set())
        if name not in names:
            name = name if len(names) < (MAX_PLAIN_NAMES if queue else MAX_TASK_NAMES) else ""
            names.add(name)
        alike = queue, name, error and without_identifiers(error), ended.hour
        so_far = self._plain.get(alike)
        self._plain[alike] = so_far[0] + 1 if so_far else 1, ended, error, stack
        self.size += so_far is None

    def take(self) -> dict[Subject, list[Run]]:
        """Removes and returns all that has been heard since the last call."""
        runs, plain = self._runs, sorted(self._plain.items(), key=lambda each: each[1][1])
        self._runs, self._plain, self.size = {}, {}, 0
        for (queue, name, _, _), (count, ended, error, stack) in plain:
            run = Run(
                outcome="succeeded" if error is None else "failed", ended=ended, error=error, stack=stack, count=count
            )
            runs.setdefault(PlainJob(queue, name), []).append(run)
        return runs
