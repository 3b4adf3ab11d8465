"""BullMQ on PostgreSQL as a scheduler, and where its advice differs from that on Redis."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from time import sleep
from typing import cast

from unjam.base.clock import to_ms
from unjam.base.errors import NothingFound, UnjamError
from unjam.base.stacks import stack_of
from unjam.health.rules import Rules
from unjam.model.detail import MAX_RUNS, JobQuery
from unjam.model.facts import Facts, Outcome, Run
from unjam.model.repair import Change, FailedJob, Repair, Result
from unjam.model.report import Finding
from unjam.schedulers.bullmq import OWN_TABLE
from unjam.schedulers.bullmq.context import QueueContext
from unjam.schedulers.bullmq.facts import Application, facts_of
from unjam.schedulers.bullmq.failures import WAITS_FOR_CHILDREN, retry_group, risk_of_retry
from unjam.schedulers.bullmq.gaps import Gaps, choose
from unjam.schedulers.bullmq.keys import QueueName
from unjam.schedulers.bullmq.past_runs import kept_run, logged_run
from unjam.schedulers.bullmq.postgres import repairs
from unjam.schedulers.bullmq.postgres.listener import TableListener
from unjam.schedulers.bullmq.postgres.reader import Reader
from unjam.schedulers.bullmq.postgres.tables import NEWEST_CLIENT, Tables, record_in
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.release import Release
from unjam.schedulers.bullmq.rules import BullMQRules
from unjam.schedulers.bullmq.snapshot import QueueSnapshot, Server, StoreSnapshot
from unjam.schedulers.bullmq.targets import RetryJobs
from unjam.schedulers.bullmq.ticks import QueueTicks
from unjam.schedulers.interface import ScanContext, Scheduler
from unjam.stores.sql.store import SqlStore

ONE_SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
TOO_EARLY = (
    "The tables in the schema {} are those of BullMQ 6.0.0 to 6.0.2. unjam reads those of 6.0.3 and later, "
    "which have other names: upgrade BullMQ."
)
SECONDS_BETWEEN_LOOKS = 0.1
OUTCOMES: dict[str, Outcome] = {"completed": "succeeded", "failed": "failed"}
LASTING_FIXES = {
    "scheduler-not-armed": "Call upsertJobScheduler at every boot. Never promote or delete runs.",
    "stale-dedup-key": "Do not give one add both a jobId and deduplication.",
}


class PostgresContext(QueueContext):
    store = "the database"
    workers_may_sleep = True  # For up to an hour, while the queue holds a delayed job.
    ids_to_search = 0

    @property
    def release(self) -> Release:
        return super().release or (6,)


class PostgresRules(BullMQRules):
    layout = PostgresContext

    def advice(self, finding: Finding) -> Finding:
        return replace(super().advice(finding), lasting_fix=LASTING_FIXES.get(finding.kind, finding.lasting_fix))


class BullMQOnPostgres(Scheduler[SqlStore, Application]):
    rules, can_retry, can_listen = PostgresRules, True, True

    def read(self, context: ScanContext) -> Facts[Application] | None:
        if "postgresql" not in self.store.database.backend.schemes:
            return None
        signs = [(entry.schema, entry.name) for entry in self.store.catalog.in_any_schema(OWN_TABLE) if entry.schema]
        schemas = [schema for schema, table in signs if table == OWN_TABLE]
        gaps, names, queues = Gaps(), set[QueueName](), list[QueueSnapshot]()
        for schema, table in signs:
            if table == f"bullmq_{OWN_TABLE}" and schema not in schemas:
                gaps.add(TOO_EARLY, schema, hides_schedules=True)
        for schema in schemas:
            try:
                queues += self.look_at(schema, context, names, gaps)
            except UnjamError as error:
                if "permission denied" not in str(error):
                    raise
                gaps.add("The user may not read BullMQ's tables in the schema {}.", schema, hides_schedules=True)
        choose(names, self.source.queues, (), gaps)
        if not queues:
            if gaps.all():
                raise NothingFound(gaps.all()[0].sentence.removesuffix("."))
            return None
        snapshot = StoreSnapshot(queues[-1].now, Server(), queues, frozenset(names), gaps.all())
        return facts_of(Application(snapshot), self.source, PostgresContext)

    def look_at(self, schema: str, context: ScanContext, names: set[QueueName], gaps: Gaps) -> list[QueueSnapshot]:
        """Reads a schema, and again if a lock has expired: a slow worker may be about to renew it."""
        queues = self.read_schema(schema, context, names, gaps)
        if all(run.is_locked for queue in queues for run in queue.running):
            return queues
        sleep(SECONDS_BETWEEN_LOOKS)
        return self.read_schema(schema, context, names, gaps)

    def read_schema(self, schema: str, context: ScanContext, names: set[QueueName], gaps: Gaps) -> list[QueueSnapshot]:
        with self.store.reading() as connection:
            connection.exec_driver_sql(ONE_SNAPSHOT)
            tables = Tables(connection, schema)
            if tables.client > NEWEST_CLIENT:
                gaps.add(f"The tables in {{}} are for a BullMQ after {NEWEST_CLIENT}, and may be misread.", schema)
            names |= (own := {QueueName(schema, row.queue) for row in tables.read("queues")})
            wanted, backend = choose(own, self.source.queues, (), Gaps()), self.store.database.backend
            reader = Reader(tables, wanted, self.source, gaps)
            return reader.read(context, is_replica=backend.is_replica(connection)) if wanted else []

    def past_runs(self, facts: Facts[Application], job: JobQuery) -> list[Run]:
        queue = next((queue for queue in facts.extra.store.queues if queue.name.base == job.queue), None)
        if queue is None:
            return []
        member, ids = job.schedule and job.schedule.removeprefix(queue.name.base), list(job.failed_ids)
        runs = {run.id: logged_run(run) for run in QueueTicks(queue)[member or ""].runs[:MAX_RUNS]}
        reader = repairs.Queue(self.store.database, queue.name)
        for row in reader.read("past runs", member=member, name=job.name, ids=ids, most=MAX_RUNS + len(ids)):
            stacks = {row.id: stack_of(row.stack or "")}
            runs[row.id] = kept_run(record_in(row), OUTCOMES.get(row.state, "retrying"), stacks)
        return list(runs.values())

    def listener(self, notes: str) -> TableListener:
        return TableListener(self.source, self.store.database, notes)

    def failed_jobs(self, rules: Rules[Application], queue: str, since: datetime | None) -> Iterator[FailedJob]:
        context = cast(PostgresRules, rules).contexts[queue]
        told_apart = {failures.group for failures in context.queue.failures}
        reader = repairs.Queue(self.store.database, context.queue.name)
        for row, group in reader.failures(to_ms(since) if since else 0, context.queue.last_finish or context.now):
            record = Record(row.id, row.name, member=row.scheduler_id)
            yield FailedJob(
                row.id,
                row.finished_at_ms,
                context.name_of(record),
                retry_group(group.kind, group if group in told_apart else None),
                row.reason or "",
                obstacle=WAITS_FOR_CHILDREN if row.lacks_results else None,
                risk=risk_of_retry(group, is_tick=bool(record.member)),
            )

    def retries(self, rules: Rules[Application], queue: str, failed_at: Mapping[str, int]) -> Iterator[Change]:
        name = cast(PostgresRules, rules).contexts[queue].queue.name
        return repairs.changes(self.store.database, RetryJobs(queue=name, failed_at=failed_at))

    def changes(self, repair: Repair) -> Iterator[Change]:
        return repairs.changes(self.store.database, repair.target)

    def apply(self, change: Change) -> Result:
        return repairs.write(self.store.database, change, change.ids, is_undo=False)

    def was_applied(self, change: Change) -> Result:
        return repairs.was_applied(self.store.database, change)

    def undo(self, change: Change, ids: Sequence[str]) -> Result:
        return repairs.write(self.store.database, change, ids, is_undo=True)
