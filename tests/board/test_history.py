"""Incidents, snoozes and retired jobs, on reports that are made by hand."""

import re
from datetime import timedelta

import pytest

from tests.watch.reports import failure, finding, job
from tests.watch.serving import form_at, message_in
from unjam.base.clock import utcnow
from unjam.board.overview import job_handle

FAILING = failure("feed", "disk full", job_key="cron:feed", details=("disk full",))
SNOOZE = {"length": "4h", "reason": "The disk is being replaced"}


@pytest.fixture
def shown(board):
    return board(allow_repairs=True, alert_after=timedelta(0))


def rounds(shown, *parts, **source):
    for _ in range(3):
        shown.show(*parts, **source)


def incidents(shown, path="/incidents"):
    return re.findall(r'id="incident-(\w+)"', shown.http.get(path).text)


def press(shown, path, **fields):
    return message_in(shown.http.post(path, data=form_at(shown.http, path) | fields))


def test_link_of_a_cleared_finding_leads_to_its_incident_which_outlives_a_restart(shown, board):
    rounds(shown, job("feed", status="failing"), FAILING)
    [incident] = incidents(shown)
    rounds(shown, job("feed", last_success=utcnow()))
    restarted = board().show(job("feed"))
    page = restarted.http.get(f"/findings/{FAILING.id}", follow_redirects=True)
    assert (page.url.path, "Recovered" in page.text, "disk full" in page.text) == (f"/incidents/{incident}", True, True)
    assert incidents(restarted, f"/jobs/{job_handle(job('feed'))}") == [incident]
    assert [restarted.http.get(path).status_code for path in ("/findings/0", "/incidents/0")] == [404, 404]


def test_incidents_are_searched_and_filtered(shown):
    rounds(shown, job("feed", status="failing"), FAILING)
    [ended] = incidents(shown)
    rounds(shown, job("feed", last_success=utcnow()), finding(job="mail", queue="post"))
    [still_open] = set(incidents(shown)) - {ended}
    wanted = {"": [still_open, ended], "q=DISK+feed": [ended], "show=open": [still_open], "show=ended&q=mail": []}
    assert {query: incidents(shown, f"/incidents?{query}") for query in wanted} == wanted


def test_snooze_needs_a_reason_is_listed_and_can_be_ended(shown):
    rounds(shown, job("feed", status="failing"), FAILING)
    [path] = re.findall(r"incidents/\w+/snooze", shown.http.get("/").text)
    assert "needs a reason" in press(shown, path, length="1h", reason=" ")
    assert "not a duration" in press(shown, path, length="", reason="x")
    assert press(shown, path, **SNOOZE).startswith("Done: Snooze feed for 4h")
    for page in ("/", "/muted", path.removesuffix("/snooze"), f"/findings/{FAILING.id}"):
        text = shown.http.get(page).text
        assert (SNOOZE["reason"] in text, "audit/1/undo" in text, path in text) == (True, True, False), page
    assert press(shown, "/audit/1/undo").startswith("Done")
    assert "Nothing is snoozed" in shown.http.get("/muted").text
    assert path in shown.http.get("/").text


def test_source_that_is_down_can_be_snoozed(shown):
    rounds(shown, error="connection refused")
    [path] = re.findall(r"incidents/\w+/snooze", shown.http.get("/").text)
    assert press(shown, path, **SNOOZE).startswith("Done")
    assert "Snoozed until" in shown.http.get("/").text


def test_retired_job_is_listed_and_can_be_watched_again(shown):
    shown.show(job("feed"), job("mail")).show(job("mail"))
    [gone] = shown.watch.view.report.findings
    assert press(shown, f"/findings/{gone.id}/retire") == "Done: Retire feed."
    listing = shown.http.get("/muted").text
    assert 'aria-label="Watch again: feed"' in listing
    assert press(shown, re.search(r"audit/\d+/undo", listing)[0]).startswith("Done")
    assert "No job is retired" in shown.http.get("/muted").text
    assert shown.http.get(f"/findings/{gone.id}").status_code == 200


def test_page_of_a_plain_job_leads_to_its_incident_once_it_has_no_finding(shown):
    rounds(shown, finding("blocked-job-id", job="cohorts"))
    path, [incident] = re.search(r"jobs/\w+", shown.http.get("/").text)[0], incidents(shown)
    rounds(shown)
    assert shown.http.get(path, follow_redirects=True).url.path == f"/incidents/{incident}"
    assert shown.http.get("/jobs/0").status_code == 404
