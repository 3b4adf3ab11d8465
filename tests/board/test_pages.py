import re
from dataclasses import replace
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cadences import cron
from tests.watch.reports import HOUR, NOON, entry, failure, finding, job, repair
from unjam.base.clock import utcnow
from unjam.board.overview import job_handle
from unjam.health.hours import hour_of
from unjam.model.report import Tally
from unjam.schedulers.registry import kinds
from unjam.watch import orders

HUNG = finding(job_key="cron:feed")


def verdict(shown):
    return re.search(r'class="verdict (\w+)".*?<h1>(.*?)</h1>', shown.http.get("/").text, re.S).groups()


def names(shown, query=""):
    return re.findall(r'<th scope="row"><a [^>]*>(.*?)</a>', shown.http.get(f"/{query}").text)


def metrics(shown):
    families = text_string_to_metric_families(shown.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    figures = {(s.name, *(value for _, value in sorted(s.labels.items()))): s.value for s in samples}
    assert len(figures) == len(samples)
    return figures


def test_verdict_is_green_only_after_a_scan_that_found_nothing_loud(board):
    shown = board()
    assert verdict(shown) == ("unknown", "Waiting for the first scan")
    assert shown.http.get("/api/report").json()["sources"][0]["error"] == "not scanned yet"
    assert verdict(shown.show(absence="no queues")) == ("critical", "shop has no jobs")
    assert verdict(shown.show(job("feed"), finding(severity="info"))) == (
        "ok",
        "Nothing is stuck. 1 schedule is watched",
    )
    failed = "feed failed its last run"
    assert verdict(shown.show(job("feed", status="failing"))) == ("warning", failed)
    assert verdict(shown.show(job("feed"), finding(severity="warning"))) == ("warning", "1 warning")
    victim = finding("pending-too-long", job="mail", caused_by=HUNG.id)
    assert verdict(shown.show(job("feed"), HUNG, victim)) == ("critical", "1 critical problem")


def test_unreachable_source_keeps_its_findings_and_has_no_green_row_or_button(board):
    blocked = finding("blocked-job-id", repair=repair())
    shown = board(allow_repairs=True).show(job("mail", can_run_now=True), blocked).show(error="connection refused")
    page = shown.http.get("/").text
    assert verdict(shown) == ("critical", "1 critical problem, shop cannot be checked")
    assert all(text in page for text in ("Unreachable", "connection refused", "Last seen", "Unknown"))
    assert not any(text in page for text in ("badge ok", "/repair", "/run"))
    assert metrics(shown)["unjam_source_up", "shop"] == 0
    assert metrics(shown)["unjam_findings", "blocked-job-id", "critical", "shop"] == 1
    assert names(board().show(error="connection refused")) == ["mail", "feed"]  # After a restart.


def test_scan_that_never_ends_is_not_green_anywhere(board):
    shown = board().show(job("feed"))
    shown.watch.view = replace(shown.watch.view, at=utcnow() - HOUR)
    assert verdict(shown) == ("critical", "shop cannot be checked")
    assert shown.http.get("/healthz").status_code == 503
    assert shown.http.get("/api/report").json()["sources"][0]["error"] == "its scan is overdue"
    assert metrics(shown)["unjam_source_up", "shop"] == 0


def test_page_views_cause_no_scan(board):
    shown = board().show(job("feed"), HUNG)
    shown.watch.session.scan = lambda watching: pytest.fail("scanned")
    for path in ("/", "/audit", f"/findings/{HUNG.id}", "/api/report", "/metrics", "/healthz"):
        assert shown.http.get(path).status_code == 200


def test_jobs_are_worst_first_and_can_be_filtered_searched_and_paged(board):
    many = [job(f"job-{n:04}") for n in range(2000)]
    shown = board().show(*many, job("zulu", status="failing", last_error="Timeout at Stripe"), job("feed"), HUNG)
    assert names(shown)[:3] == ["feed", "zulu", "job-0000"]
    assert names(shown, "?show=trouble") == ["feed", "zulu"]
    assert names(shown, "?q=stripe+TIMEOUT") == ["zulu"]
    assert names(shown, "?q=hung") == ["feed"]
    assert names(shown, "?page=21") == names(shown, "?page=999") == ["job-1998", "job-1999"]
    assert names(shown, "?page=x&show=y&source=z") == names(shown)


def test_row_gives_the_schedule_in_words_and_the_day_in_words(board):
    earlier = hour_of(utcnow()) - 3 * HOUR
    row = job("feed", cadence=cron("0 3 * * 1"), activity={earlier: Tally(5, 1)})
    page = board().show(row).http.get("/").text
    assert "At 03:00 on Monday" in page
    assert 'aria-label="Last 24 hours: 5 succeeded, 1 failed"' in page
    assert f'<i class="mixed" title="{earlier.hour:02}:00 UTC: 5 succeeded, 1 failed">' in page


@pytest.mark.parametrize("kind", kinds())
def test_every_kind_has_a_page_with_its_evidence_and_lasting_fix(board, kind):
    found = finding(kind, evidence={"limit": timedelta(hours=1), "due": NOON}, details=("It has been seen.",))
    page = board().show(found).http.get(f"/findings/{found.id}").text
    assert all(text in page for text in ("It has been seen.", "<dd>1h</dd>", "2026-01-05T12:00:00Z"))
    assert re.split("[`'<>&\"]", found.lasting_fix)[0] in page


def test_text_from_a_store_stays_text_on_every_page(board):
    text = '"><img src=x>`<b>`{{7*7}}\u202e\udcff\n'
    words = {"summary": text, "details": (text,), "next_step": text, "evidence": {text: [text]}, "ids": (text,)}
    found = finding(job=text, queue=text, job_key=text, repair=repair(change=text, stakes=text), **words)
    row = job(text, key=text, queue=text, last_error=text, file=text, cadence=cron(text), can_run_now=True)
    shown = board(allow_repairs=True).show(found, row, not_checked=(text,), checked=(text,))
    shown.watcher.journal.begin(entry(NOON, job=text, actor=text, change=text, detail=text))
    incident = shown.watch.keeper.open[0]
    orders.snooze(shown.watch, row, HOUR, text, text)
    own = (
        f"/findings/{found.id}",
        f"/findings/{found.id}/repair",
        f"/jobs/{job_handle(row)}",
        f"/incidents/{incident.id}",
    )
    for path in ("/", "/?q=%22%3E%3Cimg+src=x%3E", "/audit", "/muted", "/incidents?q=%22%3E%3Cimg+src=x%3E%00", *own):
        page = shown.http.get(path).text
        assert "&lt;img src=x&gt;" in page
        assert not any(markup in page for markup in ("<img src=x", "<b>", "\u202e"))
    assert shown.http.get("/api/report").json()["jobs"][0]["name"] == text
    spelled = '"><img src=x>`<b>`{{7*7}}\\u202e\\udcff\\n'
    assert metrics(shown)["unjam_job_overdue_seconds", spelled, spelled, "shop"] == 0


def test_metrics_give_one_series_to_schedules_that_share_a_name(board):
    late = job("feed", key="other", overdue_since=utcnow() - HOUR)
    figures = metrics(board().show(job("feed", last_success=NOON), late, HUNG))
    assert figures["unjam_job_last_success_timestamp_seconds", "feed", "cron", "shop"] == NOON.timestamp()
    assert 3600 <= figures["unjam_job_overdue_seconds", "feed", "cron", "shop"] < 3700
    assert figures["unjam_source_up", "shop"] == 1
    assert 0 <= figures["unjam_source_scan_age_seconds", "shop"] < 100


def test_audit_trail_is_paged(board):
    shown = board()
    for number in range(52):
        shown.watcher.journal.begin(entry(NOON, job=f"job-{number}"))
    assert 'href="?before=3"' in shown.http.get("/audit").text
    assert re.findall(r'id="entry-(\d+)"', shown.http.get("/audit?before=3").text) == ["2", "1"]


def test_audit_trail_is_filtered_by_words_and_by_outcome(board):
    shown = board()
    for fields in ({"job": "mail", "actor": "Dana"}, {"job": "mail", "outcome": "refused"}, {"job": "100%"}):
        shown.watcher.journal.begin(entry(NOON, **fields))
    wanted = {
        "q=mail": "21",
        "q=MAIL+dana": "1",
        "q=%25": "3",
        "show=not-done": "2",
        "q=mail&show=done": "1",
        "q=x%00": "",
    }
    assert {q: "".join(re.findall(r'id="entry-(\d+)"', shown.http.get(f"/audit?{q}").text)) for q in wanted} == wanted


def test_stopped_job_without_a_schedule_is_in_trouble_and_has_a_page(board):
    blocked = finding("blocked-job-id", job="cohorts")
    shown = board().show(job("feed"), blocked, failure("receipt", "bounced", "info"))
    assert names(shown, "?show=trouble") == names(shown, "?q=cohort") == ["cohorts"]
    assert (names(shown), names(shown, "?q=bounced")) == (["cohorts", "feed"], ["receipt"])
    assert blocked.summary in shown.http.get(re.search(r"jobs/\w+", shown.http.get("/").text)[0]).text


def test_search_puts_the_very_name_first_and_then_names_that_hold_it(board):
    failing = {"status": "failing", "last_error": "sync timed out"}
    shown = board().show(job("a-mail", **failing), job("re-sync", **failing), job("a-sync"), job("Sync"))
    assert names(shown, "?q=sync") == ["Sync", "re-sync", "a-sync", "a-mail"]


def test_no_worker_and_the_jobs_that_it_holds_up_link_to_each_other(board):
    late, halt = job("feed", status="overdue", overdue_since=NOON), finding("no-worker", job=None)
    card, table = board().show(late, job("mail"), halt).http.get("/").text.split('id="job-list"')
    assert re.findall(r'href="./jobs/(\w+)"', card) == [job_handle(late)]
    assert table.count(f'findings/{halt.id}"') == 1


def test_source_with_a_failing_job_is_not_called_healthy(board):
    def state(*parts):
        return re.search(r'class="state .*?</svg>(.*?)<', board().show(*parts).http.get("/").text)[1]

    assert [state(job("feed", status=status)) for status in ("ok", "failing")] == ["Healthy", "Warning"]


def test_like_findings_are_one_card_and_each_still_has_its_page(board):
    failures = [failure(f"tenant-{n}", f"database {n} is down") for n in range(300)]
    shown = board().show(*failures, HUNG)
    page = shown.http.get("/").text
    assert (page.count("<article"), "300 jobs fail with the same error" in page) == (2, True)
    assert "299 more like it" in shown.http.get(f"/findings/{failures[-1].id}").text


def test_exact_times_are_in_the_text(board):
    page = board().show(job("feed", last_success=NOON), finding(since=NOON + HOUR)).http.get("/").text
    assert re.findall(r">\(?5 Jan (?:2026 )?(\S+) UTC", page) == ["13:00:00", "12:00:00"]


def test_unproved_job_is_grey_everywhere_and_has_its_step(board):
    shown = board().show(job("feed", status="running", to_prove="Keep its results."), job("mail"))
    assert verdict(shown) == ("unknown", "No fault found. 1 of 2 schedules is unproved")
    listed = shown.http.get("/?show=unproved").text
    assert (">feed<" in listed, ">mail<" in listed) == (True, False)
    assert "Keep its results." in shown.http.get(re.search(r"jobs/\w+", listed)[0]).text
    assert 'unjam_jobs{source="shop",status="unproved"} 1.0' in shown.http.get("/metrics").text
