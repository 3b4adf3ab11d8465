"""Reads a job's recent runs with their stack traces. It never asks for `data` or `returnvalue`."""

from unjam.model.detail import MAX_RUNS, JobQuery
from unjam.model.facts import Run
from unjam.schedulers.bullmq.gaps import Gaps
from unjam.schedulers.bullmq.keys import State, run_series_of
from unjam.schedulers.bullmq.past_runs import kept_run, last_stack, logged_run
from unjam.schedulers.bullmq.record import Record
from unjam.schedulers.bullmq.redis.reader.queue_reader import QueueReader
from unjam.schedulers.bullmq.snapshot import QueueSnapshot
from unjam.schedulers.bullmq.ticks import QueueTicks
from unjam.stores.redis.connection import Connection, text

# How far back a state is searched. A tick shows in its id whose it is; a plain job's name costs a read.
TICKS_SEARCHED, NAMES_SEARCHED = 50_000, 5_000
MAX_STACK_BYTES = 256 * 1024


def past_runs(url: str, queue: QueueSnapshot, job: JobQuery, reader: type[QueueReader]) -> list[Run]:
    with Connection(url) as connection:
        return connection.run([RunReader(reader(connection, queue.name, Gaps()), queue, job).read()])[0]


class RunReader:
    def __init__(self, reader: QueueReader, queue: QueueSnapshot, job: JobQuery) -> None:
        self.reader, self.queue, self.job = reader, queue, job
        self.member = job.schedule and job.schedule.removeprefix(queue.name.base)

    async def read(self) -> list[Run]:
        seen = QueueTicks(self.queue)[self.member or ""].runs[:MAX_RUNS]
        outcomes = dict.fromkeys(self.job.failed_ids, False) | {run.id: run.succeeded for run in seen}
        outcomes |= dict.fromkeys(await self.newest("completed"), True)
        outcomes |= dict.fromkeys(await self.newest("failed"), False)
        kept = [r for r in (await self.reader.records(outcomes)).values() if r.finished and self.is_own(r)]
        kept = [r for r in kept if r.created is not None or not outcomes[r.id]]  # A ghost's success is not the job's.
        retried = [job.record for job in self.queue.queued if job.record.reason and self.is_own(job.record)][:MAX_RUNS]
        stacks = await self.stacks([record.id for record in (*kept, *retried) if not outcomes.get(record.id)])
        runs = {run.id: logged_run(run) for run in seen}
        runs |= {r.id: kept_run(r, "retrying", stacks) for r in retried}
        runs |= {r.id: kept_run(r, "succeeded" if outcomes[r.id] else "failed", stacks) for r in kept}
        return list(runs.values())

    def is_own(self, record: Record) -> bool:
        if self.member:
            return self.is_run_of_schedule(record.id) or record.schedule == self.member
        return record.id in self.job.failed_ids or (record.name == self.job.name and not record.schedule)

    def is_run_of_schedule(self, job_id: str) -> bool:
        return self.queue.member_of(run_series_of(job_id) or "") == self.member

    async def newest(self, state: State) -> list[str]:
        found: list[str] = []
        left = TICKS_SEARCHED if self.member else NAMES_SEARCHED
        async for page in self.reader.pages(state, left):
            ids, left = list(map(text, page[:left])), left - len(page)
            if self.member:
                found += filter(self.is_run_of_schedule, ids)
            else:
                names = await self.reader.read([("HGET", self.reader.key(job_id), "name") for job_id in ids])
                jobs = (self.reader.job_name(text(name or b"")) for name in names)
                found += (id for id, job in zip(ids, jobs, strict=True) if job == self.job.name)
            if left <= 0 or len(found) >= MAX_RUNS:
                break
        return found[:MAX_RUNS]

    async def stacks(self, ids: list[str]) -> dict[str, tuple[str, ...]]:
        """Returns the stack trace of each job's last attempt."""
        sizes = await self.reader.read([("HSTRLEN", self.reader.key(id), "stacktrace") for id in ids])
        ids = [id for id, size in zip(ids, sizes, strict=True) if size and size <= MAX_STACK_BYTES]
        fields = await self.reader.read([("HGET", self.reader.key(id), "stacktrace") for id in ids])
        return {id: last_stack(field) for id, field in zip(ids, fields, strict=True) if field}
