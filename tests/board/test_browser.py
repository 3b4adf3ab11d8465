"""The board in headless Chromium, on the real CAP and BullMQ."""

import re

import pytest
from playwright.sync_api import expect

from tests.board.browsing import expect_success_to_advance, follow, newest_audit_row, press, row_of, visit
from tests.support.scenes import Scene, Script
from tests.support.waiting import wait_until
from tests.watch.serving import Served, add_daily_schedules, form_at


@pytest.mark.soak
def test_force_unwedge_gets_a_wedged_job_ticking_again(browser, unjam, tmp_path):
    url = f"sqlite:///{tmp_path}/app.db"
    with Scene("cap/wedge-after-kill", url) as scene:
        login = {"env": {"UNJAM_PASSWORD": "sesame"}, "auth": ("dana", "sesame")}
        served = Served(unjam, url, *scene.thresholds, "--allow-repairs", **login)
        with visit(browser, served, http_credentials={"username": "dana", "password": "sesame"}) as page:
            row = row_of(page, "import-orders")
            expect(row.locator(".badge.critical")).to_have_text("Wedged")
            expect(row.get_by_role("button", name="Force close")).to_have_count(0)
            press(page, row, "Force unwedge", "import-orders", "both run at once")
            expect(page.get_by_text("Wedged", exact=True)).to_have_count(0)
            expect(page.get_by_role("button", name="Force unwedge")).to_have_count(0)
            expect_success_to_advance(row)
            assert scene.check()
            expect(newest_audit_row(page)).to_contain_text(re.compile("unwedged.*import-orders.*dana", re.S))


@pytest.mark.soak
def test_force_close_is_offered_past_the_floor_and_can_be_undone(browser, unjam, postgres_url):
    with Scene("cap/orphaned-run", postgres_url) as scene:
        with visit(browser, Served(unjam, postgres_url, "--allow-repairs", interval="1h")) as page:
            expect(row_of(page, "import-orders").get_by_role("button")).to_have_text(["Run now"])
        with visit(browser, Served(unjam, postgres_url, *scene.thresholds, "--allow-repairs")) as page:
            row = row_of(page, "import-orders")
            expect(row).to_contain_text("Orphaned run")
            press(page, row, "Force close", "import-orders", "interrupted by restart")
            expect(row).not_to_contain_text("Orphaned run")
            expect_success_to_advance(row)
            assert scene.check()
            entry = newest_audit_row(page)
            expect(entry).to_contain_text("force-closed")
            press(page, entry, "Undo", "import-orders", "may come back")
            expect(page.locator("#entry-1")).to_contain_text("Undone by entry 2")
            follow(page.get_by_role("link", name="Cron health"))
            expect(row).to_contain_text("Orphaned run")
            expect(row).not_to_contain_text("interrupted by restart")


@pytest.mark.soak
def test_run_now_gives_a_daily_cap_job_its_first_success(browser, unjam, tmp_path):
    url = f"sqlite:///{tmp_path}/app.db"
    with Scene("cap/healthy-daily-wait", url) as scene, visit(browser, Served(unjam, url, "--allow-repairs")) as page:
        row = row_of(page, "import-orders")
        expect(row.locator(".last-success time")).to_have_count(0)
        press(page, row, "Run now", "import-orders", "once more")
        expect(row.locator(".last-success time")).to_be_visible()
        expect(row.get_by_role("img")).to_have_accessible_name("Last 24 hours: 1 succeeded")
        assert scene.send("runs")["runs"]["import-orders"] == 1
        expect(newest_audit_row(page)).to_contain_text(re.compile("Run now.*queued", re.S))


def test_run_now_by_keyboard_runs_a_daily_job_once_and_keeps_its_schedule(browser, unjam, redis_server):
    add_daily_schedules(redis_server.url, "nightly", "weekly")
    worker = "import { queue, worker } from './lib.mjs'; worker(queue('cron'), job => console.log(`\"${job.name}\"`))"
    served = Served(unjam, redis_server.url, "--allow-repairs")
    with Script(worker, redis_server.url) as app, visit(browser, served) as page:
        row, next_runs = row_of(page, "nightly"), [job["next_run"] for job in served.report()["jobs"]]
        page.keyboard.press("/")
        page.keyboard.type("night")
        expect(page.get_by_role("rowheader")).to_have_count(1)
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        button = row.get_by_role("button", name="Run now")
        with page.expect_response(re.compile(r"\?q=night$")):
            expect(button).to_be_focused()
        page.keyboard.press("Space")
        expect(page.get_by_role("button", name="Cancel")).to_be_focused()
        page.keyboard.press("Escape")
        expect(button).to_be_focused()

        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog", name="Run now: nightly")).to_be_visible()
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator(".toasts .ok")).to_contain_text("nightly")
        assert app.read() == "nightly"
        wait_until(lambda: redis_server.client.zcard("bull:cron:completed"))
        assert [job["next_run"] for job in served.report()["jobs"]] == next_runs
        expect(row.locator(".last-success time")).to_be_visible()
        assert redis_server.client.zcard("bull:cron:completed") == 1
        expect(newest_audit_row(page)).to_contain_text("Run now")


def test_blocked_id_is_freed_on_a_phone_and_says_so_when_it_comes_back(browser, unjam, redis_server):
    with Scene("bullmq/blocked-id-completed", redis_server.url) as scene:
        served = Served(unjam, redis_server.url, *scene.thresholds, "--allow-repairs")
        with visit(browser, served, viewport={"width": 360, "height": 740}, color_scheme="dark") as page:
            card = page.locator(".group")
            expect(card.locator(".badge")).to_have_text("Blocked id")
            press(page, card, "Free ids", "compute", "Safe.")
            expect(page.get_by_role("heading", level=1)).to_have_text("1 queue is moving. There are no schedules")
            assert scene.check()
            expect(card).to_contain_text("Came back after a repair")
            follow(card.get_by_role("link").first)
            expect(page.get_by_role("main")).to_contain_text("Replace jobId with deduplication")
            expect(newest_audit_row(page)).to_contain_text("Free ids")


@pytest.mark.soak
def test_no_page_scrolls_sideways_with_a_long_name_at_any_width(browser, unjam, redis_server):
    add_daily_schedules(redis_server.url, "x" * 300, queue="q" * 100)
    redis_server.client.delete(f"bull:{'q' * 100}:delayed")
    served = Served(unjam, redis_server.url, "--grace", "1s", "--allow-repairs")
    with visit(browser, served) as page:
        expect(page.locator(".group")).not_to_have_count(0)
        job = re.search(r"jobs/\w+", page.content())[0]
        incident = wait_until(lambda: re.search(r"incidents/\w+", served.http.get("incidents").text))[0]
        served.http.post(
            f"{job}/snooze", data=form_at(served.http, f"{job}/snooze") | {"length": "1h", "reason": "y" * 300}
        )
        for path in ("", f"findings/{served.findings()[0]['id']}", job, incident, "incidents", "muted", "audit"):
            page.goto(served.url + path)
            for width in (320, 700, 1000, 1400):
                page.set_viewport_size({"width": width, "height": 700})
                assert page.locator("html").evaluate("root => root.scrollWidth") <= width, (path, width)


def test_open_page_follows_the_store_and_says_when_unjam_itself_is_gone(browser, unjam, redis_server):
    add_daily_schedules(redis_server.url, "nightly")
    served = Served(unjam, redis_server.url)
    with visit(browser, served) as page:
        expect(page).to_have_title("Nothing is stuck. 1 schedule is watched · unjam")
        redis_server.kill()
        expect(page.locator("#unread")).to_contain_text("Unreachable")
        expect(row_of(page, "nightly").locator(".badge")).to_have_text("Unknown")
        redis_server.restart()
        expect(row_of(page, "nightly").locator(".badge")).to_have_text("Missing")
        assert served.stop() == 0
        expect(page.get_by_role("alert")).to_contain_text("unjam does not answer")
        expect(page.locator("#freshness")).to_contain_text(re.compile(r"Scanned ([3-9]|\d\d)s ago"))


def test_buttons_work_without_javascript(browser, unjam, redis_server):
    add_daily_schedules(redis_server.url, "nightly")
    with visit(browser, Served(unjam, redis_server.url, "--allow-repairs"), java_script_enabled=False) as page:
        page.get_by_role("button", name="Run now: nightly").click()
        page.get_by_role("button", name="Run now", exact=True).click()
        expect(page.get_by_role("main")).to_contain_text("Done")
    assert redis_server.client.llen("bull:cron:wait") == 1
