"""What `unjam serve` says of real BullMQ workers, against what their handlers did."""

import html
import re

import pytest

from tests.support.scenes import Script
from tests.support.waiting import wait_until
from tests.watch.serving import Served
from unjam.base.clock import to_ms
from unjam.state.database import open_state
from unjam.state.incidents import Incidents

pytestmark = pytest.mark.live
SHOP = """
import { createInterface } from 'node:readline';
import { queue, schedule, sleep, until, worker } from './lib.mjs';
const q = queue('cron'), runs = [];
let plan = [], error = null;
function callTheBank(message) { throw new Error(message); }
const handle = async job => {
  const failure = plan.length ? plan.shift() : error;
  runs.push({ at: Date.now(), failure });
  if (failure) callTheBank(failure);
};
const w = worker(q, handle), times = (count, text) => Array(count).fill(text);
const add = async count => { const all = runs.length + count; for (let n = 0; n < count; n++) await q.add('mail', {});
  await until(async () => runs.length >= all && !(await q.getActiveCount())); };
const tenant = (id, hour) => q.add('invoice', { id }, { jobId: id, repeat: { pattern: `0 ${hour} 1 1 *` } });
console.log('"ready"');
for await (const line of createInterface({ input: process.stdin }))
  console.log(JSON.stringify(await eval(line) ?? null));
"""


@pytest.fixture
def shop(redis_server):
    with Script(SHOP, redis_server.url) as app:
        app.read()
        yield app


@pytest.fixture
def serve(unjam, redis_server, receiver):
    return lambda *more: Served(unjam, redis_server.url, "--alert", receiver.url, "--allow-repairs", *more)


def incidents(unjam):
    return unjam.in_process("incidents", "--json").json()["incidents"]


def first_words(receiver):
    return [alert["title"].partition(":")[0] for alert in receiver.alerts]


@pytest.mark.parametrize(
    "options", [pytest.param("{}", marks=pytest.mark.soak), "{ removeOnComplete: true, removeOnFail: 3 }"]
)
def test_one_incident_has_each_error_and_its_true_times_and_the_scan_is_then_clear(
    shop, serve, unjam, receiver, redis_server, options
):
    shop.send(f"schedule(q, 'sync', {{ every: 250 }}, {{ opts: {options} }}).then(() => 0)")
    served = serve()
    wait_until(lambda: served.runs_of("sync") > 2 and served.metric("listener_up"))
    shop.send("plan = [...times(20, 'bank is closed'), ...times(5, 'bank is closed for good')]")
    wait_until(lambda: len(receiver.alerts) > 1, 90)
    runs = shop.send("runs")
    failed = [number for number, run in enumerate(runs) if run["failure"]]

    [incident] = incidents(unjam)
    assert (first_words(receiver), incident["outcome"]) == (["Critical", "Recovered"], "recovered")
    errors = [(error["message"], error["runs"]) for error in incident["errors"]]
    assert errors == [("bank is closed for good", 5), ("bank is closed", 20)]
    assert incident["errors"][1]["stack"][0] == "Error: bank is closed"
    assert "callTheBank" in str(incident["errors"][1]["stack"])
    times = Incidents(open_state()).with_id(incident["id"])
    assert runs[failed[0] - 2]["at"] <= to_ms(times.began) <= runs[failed[0]]["at"]
    assert runs[failed[-1] + 1]["at"] - 5 <= to_ms(times.ended) <= runs[failed[-1] + 2]["at"] + 5
    scan = unjam.in_process("scan", redis_server.url)
    assert (scan.returncode, "unjam retry" in scan.stdout) == (0, False)


def test_plain_job_recovers_only_with_a_success_and_its_old_failures_open_no_second_incident(
    shop, serve, unjam, receiver
):
    shop.send("add(1)")
    served = serve()
    wait_until(lambda: served.metric("listener_up"))
    for count, cure in ((1, "remove"), (3, "succeed")):
        shop.send("error = 'bounced', add(12)")
        wait_until(lambda count=count: len(receiver.alerts) == count)
        if cure == "remove":
            assert "Done" in served.press(f"findings/{served.findings()[0]['id']}/repair").text
        else:
            shop.send("error = null, add(1)")
        wait_until(lambda count=count: len(receiver.alerts) > count)
    served.wait_for_rounds(6)
    assert first_words(receiver) == ["Critical", "Cleared", "Critical", "Recovered"]
    assert [alert["type"] for alert in receiver.alerts] == ["failure", "info", "failure", "success"]
    assert [incident["outcome"] for incident in incidents(unjam)] == ["recovered", "cleared"]


def test_lost_namesake_is_named_and_a_new_tenant_does_not_stand_in_for_it(shop, unjam, redis_server):
    def missing():
        return [finding["summary"] for finding in served.findings("missing-schedule")]

    def lose(hour):
        shop.send(
            f"q.getRepeatableJobs().then(all => q.removeRepeatableByKey(all.find(j => j.pattern[2] == {hour}).key))"
        )

    shop.send("Promise.all([tenant('a', 1), tenant('b', 2), tenant('c', 3)]).then(() => 0)")
    served = Served(unjam, redis_server.url)
    lose(2)
    [summary] = wait_until(missing)
    assert "0 2 1 1 *" in summary
    shop.send("tenant('d', 4).then(() => 0)")
    wait_until(lambda: len(served.report()["jobs"]) == 4)
    assert missing() == [summary]

    page = served.http.get(f"findings/{served.findings('missing-schedule')[0]['id']}").text
    (unjam.folder / "unjam.toml").write_text(html.unescape(re.search(r"<pre>(\[\[ignore.*?)</pre>", page, re.S)[1]))
    served.stop()
    served = Served(unjam, redis_server.url)
    assert missing() == []
    lose(3)
    [other] = wait_until(missing)
    assert "0 3 1 1 *" in other


def test_dead_process_with_two_queues_pages_once(serve, receiver, redis_server):
    process = """import { queue, schedule, worker } from './lib.mjs';
    const workers = [];
    for (const [name, every] of [['mail', 500], ['feeds', 5000]]) {
      const q = queue(name);
      await schedule(q, `${name}-job`, { every });
      workers.push(worker(q));
    }
    process.stdin.on('data', () => Promise.all(workers.map(w => w.close())).then(() => console.log('"idle"')));"""
    with Script(process, redis_server.url) as app:
        wait_until(lambda: redis_server.client.zcard("bull:feeds:completed"))
        served = serve("--grace", "2s")
        assert app.send("finish") == "idle"  # Killed during a run, it would leave a lock that holds for 30 s.
    wait_until(lambda: len(served.findings("no-worker")) == 2)
    served.wait_for_rounds(6)
    assert first_words(receiver) == ["Critical"]
    with Script(process, redis_server.url):
        wait_until(lambda: len(receiver.alerts) > 1)
    assert first_words(receiver) == ["Critical", "Recovered"]
