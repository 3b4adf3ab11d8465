"""In Chromium: the board says only what happened."""

import re

import pytest
from playwright.sync_api import expect

from tests.board.browsing import follow, press, row_of, visit
from tests.support.scenes import Scene, Script, node
from tests.support.waiting import wait_until
from tests.watch.reports import HOUR, entry, failure, finding, job
from tests.watch.serving import Served, add_daily_schedules
from unjam.base.clock import utcnow

PHONE = {"viewport": {"width": 360, "height": 740}}
WORKER = "import { queue, worker } from './lib.mjs'; worker(queue('cron'), job => console.log(`\"${job.name}\"`))"


def test_orphans_of_healthy_jobs_are_a_warning_below_the_wedge(browser, board):
    def orphan(name, severity="warning", **more):
        return finding("orphaned-run", severity, name, is_hazard=True, since=utcnow() - 9 * HOUR, **more)

    wedge = finding("outbox-wedge", job="orders", since=utcnow() - HOUR)
    shown = board().show(wedge, orphan("orders", "critical", schedules=("orders",)), *map(orphan, "abc"))
    with shown.listening(), visit(browser, shown) as page:
        expect(page.locator(".group-badge .badge")).to_have_text(["Wedged", "Orphaned run", "Orphaned run"])
        expect(page.locator(".group .severity")).to_have_text(["Critical", "Critical", "Warning"])


def test_many_like_faults_are_explained_listed_and_repaired_in_one_dialog(browser, unjam, redis_server):
    add_daily_schedules(redis_server.url, *(f"tenant-{number}" for number in range(30)))
    redis_server.client.delete(*redis_server.client.keys("bull:cron:repeat:*:*"), "bull:cron:delayed")
    served = Served(unjam, redis_server.url, "--allow-repairs", interval="2s")
    with visit(browser, served) as page:
        card = page.locator(".group")
        expect(card).to_contain_text("30 jobs have the same fault")
        expect(card.locator(".lead strong")).to_contain_text("will never run")
        card.get_by_text("The 30 findings").click()
        follow(card.get_by_role("link", name="and 10 more"))
        expect(page.locator("#alike + .victims li")).to_have_count(29)
        page.goto(served.url)
        card.get_by_role("button", name=re.compile(" all: 30 findings")).click()
        expect(page.get_by_role("dialog")).to_contain_text("Make 30 repairs")
        page.get_by_role("dialog").get_by_role("button", name=re.compile(" all$")).click()
        expect(page.locator(".toasts .ok")).to_contain_text("30 of 30 done")
        expect(card).to_have_count(0)
    assert redis_server.client.zcard("bull:cron:delayed") == 30


def test_run_now_is_done_once_for_two_people_and_says_when_the_store_is_unreachable(browser, unjam, redis_server):
    add_daily_schedules(redis_server.url, "nightly")
    served = Served(unjam, redis_server.url, "--allow-repairs", interval="1h")
    with Script(WORKER, redis_server.url) as app, visit(browser, served) as ada, visit(browser, served) as grace:
        grace.get_by_role("button", name="Run now").click()
        expect(grace.get_by_role("dialog")).to_be_visible()
        press(ada, row_of(ada, "nightly"), "Run now", "nightly", "once more")
        assert app.read() == "nightly"
        wait_until(lambda: redis_server.client.zcard("bull:cron:completed"))
        grace.get_by_role("dialog").get_by_role("button", name="Run now").click()
        expect(grace.locator(".toasts")).to_contain_text("has queued an extra run of nightly meanwhile")
        assert redis_server.client.zcard("bull:cron:completed") == 1

        path = ada.get_by_role("button", name="Run now").get_attribute("href")
        ada.get_by_role("button", name="Run now").click()
        expect(ada.get_by_role("dialog")).to_be_visible()
        redis_server.kill()
        ada.get_by_role("dialog").get_by_role("button", name="Run now").click()
        expect(ada.locator(".toasts .warning")).to_contain_text("cannot be checked")
        ada.goto(served.url + path)
        expect(ada.get_by_role("main")).to_contain_text("cannot be checked now, so nightly was not run")


def test_run_now_says_that_it_will_wait_behind_a_hung_run(browser, unjam, redis_server):
    add_daily_schedules(redis_server.url, "nightly")
    hung = """import { queue, worker } from './lib.mjs';
    const q = queue('cron');
    worker(q, () => new Promise(() => {}));
    await q.add('export', {});"""
    with Script(hung, redis_server.url):
        served = Served(unjam, redis_server.url, "--allow-repairs", "--max-runtime", "1s")
        wait_until(lambda: served.findings("stuck-active"))
        with visit(browser, served) as page:
            page.get_by_role("button", name="Run now").click()
            expect(page.get_by_role("dialog")).to_contain_text("it will wait behind a run of export")


def test_dialog_that_waits_for_a_hung_store_leaves_the_other_buttons_alive(browser, unjam, redis_server):
    add_daily_schedules(redis_server.url, "nightly", "weekly")
    with visit(browser, Served(unjam, redis_server.url, "--allow-repairs")) as page:
        hung = row_of(page, "nightly").get_by_role("button")
        page.route(f"**/{hung.get_attribute('href').removeprefix('./')}", lambda route: None)  # It is never answered.
        hung.click()
        page.evaluate("document.getElementById('freshness').dataset.stale = ''")
        expect(page.locator("[data-stale]")).to_have_count(0)  # The page has been refreshed.
        expect(hung).to_have_attribute("aria-busy", "true")
        press(page, row_of(page, "weekly"), "Run now", "weekly", "once more")


def test_repaired_finding_says_that_it_waits_and_an_undone_entry_offers_no_undo(browser, unjam, redis_server):
    add_daily_schedules(redis_server.url, "nightly")
    redis_server.client.delete(*redis_server.client.keys("bull:cron:repeat:*:*"), "bull:cron:delayed")
    redis_server.client.zadd("bull:cron:repeat", {"nightly": (utcnow() - 2 * HOUR).timestamp() * 1000 // 1})
    served = Served(unjam, redis_server.url, "--allow-repairs")
    wait_until(lambda: "incidents/" in served.http.get("").text)
    with visit(browser, served) as page:
        follow(page.locator(".group h3 a"))
        page.locator(".title .button.primary").click()
        page.get_by_role("dialog").locator("button").click()
        expect(page.locator(".title h1")).to_have_text("nightly: repaired, and waiting for a successful run")
        expect(page.locator(".title .badge")).to_have_text("Repaired")
        undo = page.get_by_role("button", name="Undo").get_attribute("href")
        press(page, page.locator("#timeline"), "Undo", "nightly", "may come back")
        follow(page.get_by_role("link", name="Audit trail"))
        expect(page.locator("#entry-1")).to_contain_text("Undone by entry 2")
        expect(page.get_by_role("button", name="Undo")).to_have_count(0)
        page.goto(served.url + undo.removeprefix("../"))
        expect(page.get_by_role("main")).to_contain_text("Entry 2 has already undone it")


def test_freed_job_keeps_its_row_with_a_warning(browser, unjam, redis_server):
    with Scene("bullmq/blocked-id-completed", redis_server.url) as scene:
        served = Served(unjam, redis_server.url, *scene.thresholds, "--allow-repairs", interval="1h")
        scene.stop()  # Or it would be blocked again at once.
        with visit(browser, served) as page:
            row = row_of(page, "compute")
            press(page, row, "Free ids", "compute", "Safe.")
            expect(row.locator(".badge")).to_have_text("Repaired for now")
            expect(row).to_contain_text("It will be blocked again unless")
            follow(row.get_by_role("link", name="compute"))
            expect(page.locator("#notices")).to_contain_text("It will be blocked again unless")


def test_missing_job_is_not_counted_as_healthy(browser, board):
    shown = board().show(job("feed", permanent=False), job("mail", permanent=False)).show(job("mail", permanent=False))
    with shown.listening(), visit(browser, shown) as page:
        expect(row_of(page, "feed").locator(".badge")).to_have_text("Missing")
        expect(page.locator("#choices label")).to_have_text(["All 2", "In trouble 1", "Unproved 0", "Healthy 1"])


def test_schedules_that_run_the_same_job_get_no_extra_row(browser, unjam, redis_server):
    twins = """import { daily, queue } from './lib.mjs';
    for (const id of ['digest', 'digest-v2']) await queue('cron').upsertJobScheduler(id, daily(), { name: 'send' });"""
    node(twins, redis_server.url)
    served = Served(unjam, redis_server.url)
    assert served.findings("duplicate-scheduler")
    with visit(browser, served) as page:
        expect(page.locator("table.jobs th a")).to_have_text(["digest", "digest-v2"])
        expect(page.locator("table.jobs .status")).to_have_text([re.compile("^Duplicate.*Waiting$")] * 2)


def test_namesakes_are_told_apart_and_one_that_has_recovered_is_only_ok(browser, unjam, redis_server):
    tenants = """import { queue, worker } from './lib.mjs';
    const q = queue('cron'), failures = { 500: 0, 600: 4, 700: Infinity };
    for (const every of [500, 600, 700]) await q.add('invoice', { every }, { repeat: { every } });
    worker(q, async job => { if (failures[job.data.every]-- > 0) throw new Error('the tenant is locked'); });"""
    with Script(tenants, redis_server.url):
        wait_until(lambda: redis_server.client.zcard("bull:cron:failed") > 10)
        with visit(browser, Served(unjam, redis_server.url)) as page:
            expect(page.locator("table.jobs th a")).to_have_text(["invoice"] * 3)
            expect(page.locator("table.jobs .status")).to_have_text(["Failing", *[re.compile("^(OK|Running)$")] * 2])
            expect(page.locator("table.jobs th small").first).to_have_text("cron · every 700ms")


def test_finding_shows_the_stack_trace_of_its_own_error(browser, unjam, redis_server):
    failing = """import { queue, until, worker } from './lib.mjs';
    const q = queue('cron'), w = worker(q, async job => { throw new Error(job.data.error); });
    for (const error of ['timeout of the bank', 'timeout']) await q.add('pay', { error });
    await until(() => w.failed === 2);"""
    node(failing, redis_server.url)
    served = Served(unjam, redis_server.url)
    with visit(browser, served) as page:
        for found in served.findings("exhausted-retries"):
            page.goto(f"{served.url}findings/{found['id']}")
            expect(page.locator(".trace h3")).to_have_text(found["evidence"]["failed_reason"])


@pytest.mark.parametrize("query", ["", "?show=trouble"])
def test_show_them_goes_to_what_it_shows(browser, board, query):
    kinds = ("stuck-active", "exhausted-retries", "missed-run", "abandoned-active", "scheduler-not-armed", "stale-lock")
    shown = board().show(*(finding(kind, job=f"{kind}-{number}") for kind in kinds for number in range(2)))
    with shown.listening(), visit(browser, shown) as page:
        page.goto(shown.url + query)
        follow(page.get_by_role("link", name="Show them"))
        expect(page.locator(".group")).to_have_count(12)
        expect(page.locator(".group").nth(8)).to_be_in_viewport(ratio=1)


def test_audit_search_finds_a_name_in_any_case_and_an_entry_by_its_number(browser, board):
    shown = board().show(job("feed"))
    for actor in ("ada", "Zoë", "grace"):
        shown.watcher.journal.begin(entry(utcnow(), actor=actor))
    with shown.listening(), visit(browser, shown) as page:
        follow(page.get_by_role("link", name="Audit trail"))
        for words, actor in (("ZOË", "Zoë"), ("3", "grace")):
            page.get_by_role("searchbox").fill(words)
            expect(page.locator("td[data-label=Who]")).to_have_text([actor])


def test_search_that_is_typed_before_the_script_has_arrived_is_applied(browser, board):
    shown = board().show(job("feed"), job("nightly"))
    with shown.listening(), visit(browser, shown) as page:

        def type_first(script):
            page.get_by_role("searchbox").fill("night")
            script.continue_()

        page.route("**/board.js?*", type_first)
        page.reload()
        expect(page.locator("table.jobs tbody")).to_have_count(1)
        expect(row_of(page, "nightly")).to_be_visible()


def test_on_a_phone_the_search_and_its_results_are_on_the_first_screen(browser, board):
    troubles = (failure(f"job-{letter}", f"no such {letter}") for letter in "abcdefgh")
    shown = board().show(job("nightly"), *troubles)
    with shown.listening(), visit(browser, shown, **PHONE) as page:
        expect(page.get_by_role("searchbox")).to_be_in_viewport(ratio=1)
        page.get_by_role("searchbox").fill("nightly")
        expect(page.get_by_role("rowheader")).to_have_count(1)
        expect(page.get_by_role("rowheader")).to_be_in_viewport()


def test_snooze_is_refused_if_its_incident_has_grown_and_the_board_is_not_green_while_it_is_open(browser, board):
    def queues(*names):
        return [finding("no-worker", job=None, queue=name, queue_key=name) for name in names]

    shown = board(allow_repairs=True, alert_after=0 * HOUR).show(*queues("a")).show(*queues("a"))
    with shown.listening(), visit(browser, shown) as page:
        page.get_by_role("button", name="Snooze").click()
        page.get_by_label("Reason").fill("on it")
        shown.show(*queues("a", "b"))
        page.get_by_role("dialog").get_by_role("button", name="Snooze").click()
        expect(page.locator(".toasts")).to_contain_text("has grown since it was shown")
        shown.show(job("feed"))
        page.reload()
        expect(page.get_by_role("heading", level=1)).to_have_text("1 critical incident is still open")
        expect(page.locator("#sources .state")).to_have_text("Warning")
