"""How the board handles in Chromium, on reports that are made by hand."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.board.browsing import follow, press, row_of, visit
from tests.watch.reports import finding, job, repair, show
from unjam.base.errors import Refused
from unjam.settings.source import Source

PHONE = {"viewport": {"width": 375, "height": 667}}
GONE = finding("missing-schedule", job_key="cron:feed")


@pytest.fixture
def shown(board):
    with board(allow_repairs=True).listening() as shown:
        yield shown


def refresh(page):
    with page.expect_response(page.url):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_double_click_on_the_first_button_opens_one_form_that_works(browser, shown):
    shown.show(GONE, job("feed", status="missing"))
    with visit(browser, shown) as page:
        page.locator(".group").get_by_role("button", name="Retire").dblclick()
        page.get_by_role("dialog").get_by_role("button", name="Retire").dblclick()
        expect(page.locator(".toasts p")).to_have_text(["Retire: feedDone: Retire feed.×"])  # noqa: RUF001
    assert len(shown.watcher.journal.latest()) == 1


def test_toast_names_the_job_whatever_went_wrong(browser, shown):
    def refuse(job):
        raise Refused("there is no template")

    shown.show(job("feed", can_run_now=True)).watch.session.extra_run = refuse
    with visit(browser, shown) as page:
        page.get_by_role("button", name="Run now").click()
        expect(page.locator(".toasts")).to_contain_text("Run now: feedthere is no template")
        page.route("**/run", lambda route: route.abort())
        page.get_by_role("button", name="Run now").click()
        expect(page.locator(".toasts")).to_contain_text("Run now: feedunjam does not answer")


def test_focus_stays_on_its_button_when_rows_move_and_near_it_when_it_goes(browser, shown):
    first, last = job("alpha", can_run_now=True), job("zulu", can_run_now=True)
    with visit(browser, shown.show(first, last)) as page:
        button = page.get_by_role("button", name="Run now: zulu")
        button.focus()
        shown.show(first, last, finding("blocked-job-id", job="zulu", job_key=last.key, repair=repair()))
        refresh(page)
        expect(page.get_by_role("rowheader").first).to_contain_text("zulu")
        expect(button).to_be_focused()
        shown.show(first, job("zulu"))
        refresh(page)
        expect(row_of(page, "zulu")).to_be_focused()


def test_on_a_phone_the_stopped_job_and_the_result_of_a_shared_search_are_on_screen(browser, board):
    others = [Source(name=f"region-{n}", url=f"redis://127.0.0.1:1/{n + 1}") for n in range(8)]
    shown = board(others=others)
    for source in others:
        watch = shown.watcher.watches[source.name]
        show(watch.session)
        watch.round()
    shown.show(job("nightly"), *(finding(kind, job=kind) for kind in ("stuck-active", "blocked-job-id", "no-worker")))
    with shown.listening(), visit(browser, shown, **PHONE) as page:
        expect(page.locator(".group h3").first).to_be_in_viewport(ratio=1)
        page.goto(f"{shown.url}?q=nightly")
        expect(row_of(page, "nightly")).to_be_in_viewport(ratio=0.9)


def test_open_page_of_a_finding_becomes_its_incident_when_it_clears(browser, board):
    shown, hung = board(alert_after=timedelta(0)), finding()
    with shown.show(hung).show(hung).listening(), visit(browser, shown) as page:
        page.goto(f"{shown.url}findings/{hung.id}")
        shown.show().show().show()
        refresh(page)
        expect(page.get_by_role("heading", name="Timeline")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)


def test_retirement_is_taken_back_from_its_list_and_the_audit_trail_is_filtered_while_typing(browser, shown):
    with visit(browser, shown.show(job("feed"), job("mail")).show(job("mail"))) as page:
        press(page, row_of(page, "feed"), "Retire", "feed", "Nothing in the store changes")
        follow(page.get_by_role("link", name="Muted"))
        press(page, page.locator("#retired"), "Watch again", "feed", "reported as missing")
        expect(page.locator("#retired")).to_contain_text("No job is retired")
        follow(page.get_by_role("link", name="Audit trail"))
        expect(page.get_by_role("rowheader")).to_have_count(2)
        page.get_by_role("searchbox").fill("undo feed")
        expect(page.get_by_role("rowheader")).to_have_count(1)
