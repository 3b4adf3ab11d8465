"""Small real queues for the tests of the scan."""

from tests.support.scenes import node

LIB = "import { bullmq, connection, daily, dedupe, flows, never, noop, outside, queue, repeatedly, schedule, sleep, worker } from './lib.mjs';\n"  # noqa: E501
UNTIL = "const until = async holds => { while (!(await holds())) await sleep(20) };\n"
PRELUDE = LIB + UNTIL + "const say = value => console.log(JSON.stringify(value));\n"


def stage(url, source, release="bullmq5", **options):
    """Runs a script with lib.mjs in scope, and gives what it last passed to `say`."""
    return node(PRELUDE + source, url, release, **options)


def stage_one_failure(url, queue="mail", name="receipt", reason="mail server refused", options="{}", release="bullmq5"):
    stage(
        url,
        f"""const q = queue({queue!r}, {options});
        const w = worker(q, async () => {{ throw new Error(process.env.REASON) }}, {options});
        await q.add(process.env.JOB, {{ card: 'payload-4711' }});
        await until(() => w.failed === 1);""",
        release,
        env={"REASON": reason, "JOB": name},
    )


def multiply_failure(client, total, base="bull:mail:"):
    """Copies failed job 1 until there are `total`, each a millisecond older than the last."""
    copy = """local score = redis.call('ZSCORE', ARGV[1] .. 'failed', '1')
    for id = tonumber(ARGV[3]), tonumber(ARGV[2]) do
      redis.call('COPY', ARGV[1] .. '1', ARGV[1] .. id)
      redis.call('ZADD', ARGV[1] .. 'failed', score - id, id)
    end
    redis.call('SET', ARGV[1] .. 'id', ARGV[2])"""
    for first in range(2, total + 1, 1000):  # One long script would make the server answer BUSY.
        client.eval(copy, 0, base, min(first + 999, total), first)


def kinds_in(report):
    """Gives the kinds that need attention. A scan that has failed has none, and must not pass for a healthy one."""
    assert not (errors := [source.error for source in report.sources if source.error]), errors
    return sorted(finding.kind for finding in report.findings if finding.needs_attention)
