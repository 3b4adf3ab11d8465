"""Real queues of Bull, for the tests beside this file."""

from datetime import timedelta

import pytest

from tests.support.scenes import Script, node
from unjam.service.repairing import Repairer
from unjam.service.session import Session
from unjam.settings.source import Source

on_both_releases = pytest.mark.releases("bull3", "bull4")
PRELUDE = """
import { HOUR, connection, daily, isBull3, onTimer, outside, queue, sleep, worker } from '../bull/lib.mjs';
import * as bullmq from 'bullmq5';
const say = value => console.log(JSON.stringify(value));
const until = async holds => { while (!(await holds())) await sleep(20); };
const boom = { '*': async () => { throw new Error('boom'); } };
const work = async (q, isDone, handlers) => {
  const w = worker(q, handlers);
  await until(() => isDone(w));
  await w.close();
  return w.done;
};
const orders = (await import('node:readline')).createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const order = async () => (await orders.next()).value ?? process.exit();
"""


def stage(server, source, release):
    """Runs a script to its end, and gives what it last passed to `say`."""
    return node(PRELUDE + source, server.url, release)


def application(server, source, release):
    """One that keeps running. `await order()` waits for a line."""
    return Script(PRELUDE + source, server.url, release)


def session_on(url, grace=0.3, **settings):
    return Session(Source(name="test", url=url, grace=timedelta(seconds=grace), **settings))


def alarms_in(report):
    assert not report.sources[0].error
    return sorted((finding.queue, finding.kind) for finding in report.findings if finding.needs_attention)


def repair(session, kind, queue="q"):
    (finding,) = (f for f in session.scan().findings if (f.kind, f.queue) == (kind, queue))
    entry = Repairer(session).apply(finding)
    assert entry.outcome == "repaired", entry.detail
    return entry


def undo(session, entry):
    undone = Repairer(session).undo(entry.id)
    assert undone.outcome == "undone", undone.detail
