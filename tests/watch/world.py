"""A made-up application on a fake clock, which knows what really happened to each of its jobs."""

from dataclasses import dataclass, field
from datetime import timedelta

from tests.watch.reports import MINUTE, NOON
from unjam.base.grouping import grouped
from unjam.cron import Cadence
from unjam.model.facts import ALWAYS, DueWork, Facts, FailureGroup, Queue, Retention, Run, RunHistory, Schedule

ERRORS = ("connect ECONNREFUSED", "quota exceeded", "no such column")
RUNTIME = timedelta(seconds=2)


@dataclass
class Outage:
    """From the first run that was due and did not succeed, to the next success."""

    began: object
    ended: object = None
    causes: set = field(default_factory=set)
    failures: list = field(default_factory=list)


@dataclass
class Task:
    key: str
    name: str
    queue: str
    every: timedelta
    due: object
    error: str | None = None
    exists: bool = True
    runs: list = field(default_factory=list)
    kept: list = field(default_factory=list)  # By the store.
    outages: list = field(default_factory=list)

    @property
    def outage(self):
        return self.outages[-1] if self.outages and not self.outages[-1].ended else None

    def misses(self, cause):
        if not self.outage:
            self.outages.append(Outage(self.due))
        self.outage.causes.add(cause)
        return self.outage


class World:
    """Each process has the workers of one or two queues. The store keeps few runs, or none."""

    def __init__(self, chance):
        self.chance, self.now, self.generation = chance, NOON, 0
        self.processes = [("mail", "feeds"), ("billing",)]
        self.dead, self.keeps = set(), {"succeeded": chance.choice((0, 1, 5)), "failed": chance.choice((0, 3, 30))}
        self.tasks, self.unheard = [], []
        for queue in (queue for process in self.processes for queue in process):
            for number in range(chance.randint(1, 3)):
                name = chance.choice((f"{queue}-{number}", "invoice"))
                every, due = chance.choice((1, 2, 5, 20)) * MINUTE, NOON + timedelta(seconds=chance.randint(5, 55))
                self.tasks.append(Task(f"{queue}:{number}", name, queue, every, due))

    def advance(self, until):
        start, self.now = self.now, until
        for task in self.tasks:
            while task.due + RUNTIME <= until:
                if not task.exists or task.queue in self.dead:
                    task.misses("no worker" if task.exists else "wipe")
                    break
                self._run(task, max(task.due, start - RUNTIME + timedelta(milliseconds=1)))

    def _run(self, task, started):
        outcome, ended = "failed" if task.error else "succeeded", started + RUNTIME
        run = Run(id=str(len(task.runs)), outcome=outcome, due=task.due, started=started, ended=ended, error=task.error)
        if task.error:
            task.misses("failing").failures.append(run)
        elif task.outage:
            task.outage.ended = ended
        task.runs.append(run)
        self.unheard.append((task, run))
        by_outcome = grouped([*task.kept, run], lambda each: each.outcome)
        task.kept = [each for outcome, runs in by_outcome.items() for each in runs[::-1][: self.keeps[outcome]][::-1]]
        while task.due <= started:
            task.due += task.every

    def wipe(self):
        self.generation += 1
        for task in self.tasks:
            task.exists, task.kept = False, []

    def register(self, task):
        while not task.exists and task.due <= self.now:
            task.misses("wipe")
            task.due += task.every
        task.exists = True

    def facts(self):
        tasks = [task for task in self.tasks if task.exists]
        return Facts(
            now=self.now,
            checked=["3 queues"],
            schedules=list(map(self._schedule_of, tasks)),
            queues=[self._queue_of(name, own) for name, own in grouped(tasks, lambda task: task.queue).items()],
            failures=[group for task in tasks for group in failure_groups(task)],
            extra=None,
        )

    def _schedule_of(self, task):
        def kept_since(outcome):
            kept = [run.started for run in task.kept if run.outcome == outcome]
            return min(kept) if kept else None

        retention = Retention(starts_since=ALWAYS, successes_since=kept_since("succeeded"))
        start = [Run(outcome="sent", started=run.started) for run in task.runs[-1:]]
        return Schedule(
            key=task.key,
            name=task.name,
            queue=task.queue,
            cadence=Cadence(every=task.every),
            next_due=task.due,
            history=RunHistory(runs=(*task.kept, *start), retention=retention),
            is_new=not task.runs,
            is_permanent=False,
        )

    def _queue_of(self, name, tasks):
        due = [DueWork(id=t.key, job=t.name, schedule=t.key, since=t.due) for t in tasks if t.due <= self.now]
        moved = max((run.ended for task in tasks for run in task.runs[-1:]), default=None)
        return Queue(key=name, name=name, due=due, has_no_worker=name in self.dead, last_moved=moved)


def failure_groups(task):
    for error, runs in grouped((run for run in task.kept if run.error), lambda run: run.error).items():
        is_current = runs[-1] is task.runs[-1]
        yield FailureGroup(
            key=f"{task.key} {error}",
            job=task.name,
            schedule=task.key if is_current else None,
            earlier_of=None if is_current else task.key,
            queue=task.queue,
            count=len(runs),
            since=runs[0].ended,
            last=runs[-1].ended,
            reason=error,
        )
