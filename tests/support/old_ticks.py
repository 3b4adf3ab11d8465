"""Starts an application, on BullMQ or on Bull, whose ticks are hours old when it is scanned."""

from tests.support.both_libraries import EITHER_LIBRARY
from tests.support.scenes import Script

# The application's clock starts two hours behind, so that what it does first is old by the time of the scan.
PRELUDE = """
const say = value => console.log(JSON.stringify(value));
const orders = (await import('node:readline')).createInterface({ input: process.stdin });
const q = queue('cron', { streams: { events: { maxLen: Number(process.env.EVENTS ?? 1) } } }), realNow = Date.now;
Date.now = () => realNow() - 2 * 3600_000;
const due = new Date(Date.now() + 5 * 60_000); // Its minute must not have begun when it is registered.
const dailyAt = hours => ({ pattern: `${due.getUTCMinutes()} ${hours} * * *`, tz: 'UTC' });
const register = (repeat, opts) => isBull
  ? q.add('export', {}, { ...opts, repeat: repeat.pattern ? { cron: repeat.pattern, tz: 'UTC' } : repeat })
  : schedule(q, 'export', repeat, { opts });
"""


def application(source, server, release, **env):
    server.client.config_set("stream-node-max-entries", 1)  # The event log is trimmed by whole nodes.
    script = Script(EITHER_LIBRARY + PRELUDE + source, server.url, release, env)
    assert script.read() == "ready"
    return script


def critical_jobs(report):
    critical = [finding for finding in report["findings"] if finding["severity"] == "critical"]
    return {name for finding in critical for name in finding["schedules"]}
