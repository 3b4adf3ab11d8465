"""A queue to stage faults in, and to repair one target at a time without a scan."""

import json
import time

import redis

from tests.support.scenes import DEFAULT_RELEASE, Script, node
from unjam.model.repair import Repair
from unjam.model.report import Finding
from unjam.schedulers.bullmq import targets
from unjam.schedulers.bullmq.keys import QueueName
from unjam.service.repairing import Repairer
from unjam.service.session import Session
from unjam.settings.source import Source
from unjam.state.database import open_state
from unjam.state.journal import Journal

QUEUE = QueueName("bull", "q")
PRELUDE = """
import {bullmq, crashOnNextJob, daily, dedupe, flows, has, never, noop, outside, queue, repeatedly, schedule, sleep,
  worker} from './lib.mjs';
const q = queue('q');
const say = value => console.log(JSON.stringify(value));
const boom = async () => { throw new Error('boom'); };
const until = async condition => { while (!(await condition())) await sleep(20); };
const work = async (count, handler = noop) => {
  const w = worker(q, handler);
  await until(() => w.done + w.failed >= count);
  await w.close();
};
"""
READERS = {
    b"string": lambda client, key: client.get(key),
    b"hash": lambda client, key: client.hgetall(key),
    b"list": lambda client, key: client.lrange(key, 0, -1),
    b"set": lambda client, key: client.smembers(key),
    b"zset": lambda client, key: client.zrange(key, 0, -1, withscores=True),
}
# They change with every step, and hold no job.
TRANSIENT = (b":events", b":marker", b":stalled-check", b":stalled", b":id", b":pc")


def now():
    return int(time.time() * 1000)


def add_failures(client, count, base="bull:q:", reason="boom", data="{}", first=1, created=None):
    """Failed jobs in BullMQ 5's layout, faster than a worker could fail them. Ten share each score."""
    start, pipeline = now() - 600_000, client.pipeline(transaction=False)
    for number in range(first, first + count):
        finished = start + number // 10
        times = {"timestamp": created or start, "processedOn": start, "finishedOn": finished}
        fields = {"name": "mail", "data": data, "opts": '{"attempts":0}', "atm": 1, "failedReason": reason, **times}
        pipeline.hset(f"{base}{number}", mapping=fields).zadd(f"{base}failed", {number: finished})
    pipeline.hset(f"{base}meta", "opts.maxLenEvents", 10000).set(f"{base}id", first + count - 1)
    pipeline.xadd(f"{base}events", {"event": "drained"}).execute()


def finding_for(target, kind="exhausted-retries"):
    repair = Repair(action="test", safety="confirm", change="Repair it", stakes="", target=target)
    return Finding(kind=kind, severity="warning", source="test", system="bullmq", queue="q", summary="", repair=repair)


def all_failures(queue=QUEUE):
    return targets.RemoveFailures(queue=queue, kind="exhausted-retries", until=now(), groups=None)


class Store:
    def __init__(self, server, url=None):
        self.server, self.client, self.url = server, server.client, url or server.url
        self.raw = redis.Redis("127.0.0.1", server.port)
        self.session = Session(Source(name="test", url=self.url))
        self.journal = Journal(open_state())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.session.close()
        self.raw.close()

    def node(self, source, release=DEFAULT_RELEASE):
        """Runs JavaScript with PRELUDE's names, and returns what it last said."""
        return node(PRELUDE + source, self.server.url, release)

    def app(self, source, release=DEFAULT_RELEASE):
        return Script(PRELUDE + source, self.server.url, release)

    def repair(self, target, **aim):
        target = target(queue=QUEUE, **aim) if isinstance(target, type) else target
        return Repairer(self.session, self.journal, "tester").apply(finding_for(target))

    def repair_after(self, interference, target):
        """The store moves on between the archiving and the write. Gives the Result."""
        system = self.session.scheduler("bullmq")
        (change,) = system.changes(finding_for(target).repair)
        interference()
        return system.apply(change)

    def undo(self, entry):
        return Repairer(self.session, self.journal, "tester").undo(entry.id)

    def job(self, job_id):
        fields = self.client.hgetall(f"bull:q:{job_id}")
        return fields | {"opts": json.loads(fields["opts"])}

    def ids(self, state):
        """In the order in which workers take them."""
        key = f"bull:q:{state}"
        is_list = state in ("wait", "paused", "active")
        return self.client.lrange(key, 0, -1)[::-1] if is_list else self.client.zrange(key, 0, -1)

    def last_event(self):
        return self.client.xrevrange("bull:q:events", count=1)[0][1]

    def contents(self, start=b""):
        keys = [key for key in self.raw.keys(start + b"*") if not key.endswith(TRANSIENT)]
        return {key: READERS[self.raw.type(key)](self.raw, key) for key in keys}
