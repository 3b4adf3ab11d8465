"""A button acts on what its user saw."""

import re
from dataclasses import replace

import pytest

from tests.stores.sql.store import LOG, OUTBOX, Store, ago, ahead
from tests.support.scenes import node
from tests.watch.reports import MINUTE, NOON, finding, repair
from tests.watch.serving import Served, add_daily_schedules, form_at, message_in
from unjam.watch.orders import ShownFinding

SAFE = finding(ids=("a",), since=NOON, repair=repair())
RISKY = replace(SAFE, repair=repair("confirm"))
FAIL_ONE = """import { queue, until, worker } from './lib.mjs';
const q = queue('mail'), w = worker(q, async () => { throw new Error('bounced'); });
await q.add('send', { card: 'payload-4111' });
await until(() => w.failed);"""


@pytest.mark.parametrize(
    ("seen", "fresh", "is_covered"),
    [
        (RISKY, RISKY, True),
        (RISKY, replace(RISKY, ids=("b",)), False),
        (RISKY, replace(RISKY, since=NOON + MINUTE), False),
        (RISKY, replace(RISKY, repair=repair("confirm", change="Free 2 ids")), False),
        (RISKY, replace(RISKY, repair=repair("confirm", action="resume")), False),
        (RISKY, SAFE, True),
        (SAFE, RISKY, False),
        (SAFE, replace(SAFE, ids=("a", "b"), repair=repair(change="Free 2 ids")), False),
        (replace(SAFE, ids=("a", "b"), count=2, repair=repair(change="Free 2 ids")), SAFE, True),
        (SAFE, replace(SAFE, ids=("b",)), False),
    ],
)
def test_what_was_seen_covers_only_the_same_fault_at_no_greater_risk(seen, fresh, is_covered):
    assert ShownFinding.of(seen).covers(ShownFinding.of(fresh)) == is_covered


def test_failures_that_grew_behind_the_dialog_are_left_and_a_removal_can_be_undone(unjam, redis_server):
    node(FAIL_ONE, redis_server.url)
    served = Served(unjam, redis_server.url, "--allow-repairs", interval="1h")
    page = f"findings/{served.findings()[0]['id']}"
    form = form_at(served.http, f"{page}/repair")
    node(FAIL_ONE, redis_server.url)
    assert "has changed since it was shown" in message_in(served.http.post(f"{page}/repair", data=form))
    assert redis_server.client.zcard("bull:mail:failed") == 2
    assert all("payload" not in served.http.get(path).text for path in ("", page, f"{page}/repair", "api/report"))

    assert message_in(served.press(f"{page}/repair")).startswith("Done")
    assert redis_server.client.zcard("bull:mail:failed") == 0
    trail = served.http.get("audit").text
    assert ("skipped" in trail, "payload" in trail) == (True, False)
    assert message_in(served.press("audit/2/undo")).startswith("Done")
    assert redis_server.client.zcard("bull:mail:failed") == 2


def test_finding_that_was_cured_behind_the_dialog_or_cannot_be_rechecked_is_not_repaired(unjam, redis_server):
    node(FAIL_ONE, redis_server.url)
    served = Served(unjam, redis_server.url, "--allow-repairs", interval="1h")
    path = f"findings/{served.findings()[0]['id']}/repair"
    forms = [form_at(served.http, path) for _ in range(3)]
    assert served.http.post(path, data=forms[0] | {"seen": "{"}).status_code == 400
    redis_server.client.save()
    redis_server.kill()
    assert "cannot be checked, so nothing was changed" in message_in(served.http.post(path, data=forms[1]))
    redis_server.restart(keep_data=True)
    node("import { queue } from './lib.mjs'; await queue('mail').remove('1')", redis_server.url)
    assert re.fullmatch("Skipped: .* The finding has gone.", message_in(served.http.post(path, data=forms[2])))


def test_form_that_is_sent_twice_runs_the_job_once(unjam, redis_server):
    add_daily_schedules(redis_server.url, "nightly")
    served = Served(unjam, redis_server.url, "--allow-repairs")
    path = re.search(r"jobs/\w+/run", served.http.get("").text)[0]
    form = form_at(served.http, path)
    assert [served.http.post(path, data=form).status_code for _ in range(2)] == [200, 409]
    assert redis_server.client.llen("bull:cron:wait") == 1


def test_force_close_closes_no_more_runs_than_its_dialog_said(unjam, tmp_path):
    store = Store(f"sqlite:///{tmp_path}/app.db").deploy(LOG)
    store.log("import", "RUNNING", ago("3h"))
    served = Served(unjam, store.url, "--allow-repairs", interval="1h")
    path = f"findings/{served.findings('orphaned-run')[0]['id']}/repair"
    form = form_at(served.http, path)
    store.log("import", "RUNNING", ago("2h"))
    assert "has changed since it was shown" in message_in(served.http.post(path, data=form))
    assert store.sql(f"SELECT status FROM {LOG}") == [("RUNNING",)] * 2
    assert message_in(served.press(path)).startswith("Done: Close 2 runs")


def test_extra_runs_of_a_cap_job_do_not_stack_unseen(unjam, tmp_path):
    store = Store(f"sqlite:///{tmp_path}/app.db").deploy(OUTBOX)
    store.schedule("import", ahead("5m"))
    served = Served(unjam, store.url, "--allow-repairs", interval="1h")
    path = re.search(r"jobs/\w+/run", served.http.get("").text)[0]
    mine = form_at(served.http, path)
    assert message_in(served.press(path)).startswith("Done")
    assert "has queued an extra run" in message_in(served.http.post(path, data=mine))
    assert "1 extra run of import is already waiting" in served.http.get(path).text
    assert len(store.dump(OUTBOX)) == 2
