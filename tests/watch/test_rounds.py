"""A watcher in this process, on a real state. Its source shows what the test says."""

import errno
import sys
from dataclasses import replace
from datetime import timedelta
from itertools import product

import pytest
from sqlalchemy import event

from tests.watch.reports import HOUR, SHOP, entry, failure, finding, job, show
from unjam.base.clock import utcnow
from unjam.base.errors import Refused
from unjam.schedulers.registry import kinds
from unjam.service.sources import Settings
from unjam.settings.serve import ServeSettings
from unjam.state.database import open_state
from unjam.state.journal import Journal
from unjam.state.leases import spend_form
from unjam.watch import orders
from unjam.watch.watcher import Watcher

HUNG = finding(job_key="cron:feed")


class Watching:
    def __init__(self, engine, *alert_urls):
        settings = ServeSettings(alert_after=timedelta(0), alert_urls=alert_urls)
        self.watcher = Watcher(Settings((SHOP,), settings), engine)
        self.watcher.leases.owner["holder"] = "one replica, however often it restarts"
        self.watch, self.log = self.watcher.watches["shop"], self.watcher.incidents

    def see(self, *parts, rounds=2, **source):
        show(self.watch.session, *parts, **source)
        for _ in range(rounds):
            self.watch.round()
            assert self.watch.problem is None
        for sender in self.watcher.senders:
            sender.deliver()
        return self

    @property
    def findings(self):
        return [(found.kind, found.job) for found in self.watch.view.report.findings]


def test_incident_is_kept_with_its_alerts_repairs_and_snoozes(any_state, receiver):
    seen = Watching(any_state, receiver.url).see(HUNG, job("feed"))
    [incident] = seen.log.latest()
    snooze = orders.snooze(seen.watch, incident, HOUR, " Grace is\non it ", "ada")
    for name in ("feed", "other"):
        seen.watcher.journal.begin(entry(utcnow(), job=name, actor="grace"))
    orders.undo(seen.watch, snooze.id, "ada")
    seen.see(job("feed", last_success=utcnow()))

    kept = Watching(any_state).log.with_id(incident.id)
    assert [event.text.partition(" after")[0] for event in kept.timeline if event.sort != "repair"] == [
        "unjam noticed it.",
        "Sent to alert URL 1 (JSON): Critical: feed has stopped (shop)",
        "ada: Snooze feed for 1h: Grace is on it",
        "The snooze was ended by hand.",
        "Recovered: feed has succeeded again.",
        "Sent to alert URL 1 (JSON): Recovered: feed has succeeded again",
    ]
    assert [(repair.job, repair.actor) for repair in kept.repairs] == [("feed", "grace")]
    assert seen.log.of_finding(HUNG.id).id == incident.id


def test_history_is_searched_by_plain_words_whatever_is_in_a_name(any_state):
    odd = "100%_Größe\0\udcff"
    seen = Watching(any_state).see(finding(job=odd)).see(finding("queue-paused", job="mail", queue="post"), rounds=3)

    def found(words, **options):
        return [incident.jobs[0] for incident in seen.log.latest(words, **options)]

    assert found("") == ["mail", odd]
    assert found("GRÖSSE stuck") == found("%") == found("", is_open=False) == [odd]
    assert found("post") == found("", since=utcnow()) == ["mail"]
    assert found("m_il") == []
    assert [len(list(seen.log.of_job(name))) for name in (odd, "mail", "mai")] == [1, 1, 0]


def test_ended_incidents_are_dropped_with_age_and_open_ones_never(any_state, receiver):
    seen = Watching(any_state, receiver.url).see(HUNG).see(finding(job="mail", queue="post"), rounds=3)
    store, (still_open, ended) = seen.log.incidents, seen.log.latest()
    store.prune(utcnow() - HOUR, utcnow() - HOUR, [])
    assert list(seen.log.latest()) == [still_open, ended]
    store.prune(utcnow() + HOUR, utcnow() + HOUR, [seen.watch.store])
    assert (list(seen.log.latest()), store.deliveries_of([ended.id])) == ([still_open], [])
    store.prune(utcnow() - HOUR, utcnow() + HOUR, [])
    assert [incident.status for incident in seen.log.latest()] == ["No longer watched"]


def test_snooze_outlasts_a_restart_works_while_the_store_is_down_and_ends_by_hand(state, receiver):
    seen = Watching(state).see(error="connection refused")
    snooze = orders.snooze(seen.watch, seen.watch.keeper.open[0], HOUR, "maintenance", "ada")
    seen = Watching(state, receiver.url).see(error="connection refused")
    assert (receiver.alerts, [each.reason for each in seen.watch.snoozes]) == ([], ["maintenance"])
    assert orders.undo(seen.watch, snooze.id, "ada").outcome == "undone"
    assert orders.undo(seen.watch, snooze.id, "ada").outcome == "refused"
    seen.see(error="connection refused")
    assert (receiver.types, seen.watch.snoozes) == (["failure"], [])


def test_snooze_that_has_run_out_is_not_offered_for_undo(state):
    seen = Watching(state).see(job("feed"))
    short, long = (orders.snooze(seen.watch, job("feed"), length, "why", "ada") for length in (HOUR / 3.6e6, HOUR))
    seen.watch.decisions.close_lapsed()
    assert [seen.watcher.journal.entry(each.id).can_undo for each in (short, long)] == [False, True]


@pytest.mark.parametrize(("length", "reason"), [(0 * HOUR, "why"), (800 * HOUR, "why"), (HOUR, " "), (HOUR, "x" * 301)])
def test_snooze_needs_a_sane_time_and_a_reason(state, length, reason):
    with pytest.raises(Refused, match="A snooze"):
        orders.snooze(Watching(state).watch, job("feed"), length, reason, "ada")


def test_retirement_is_listed_and_can_be_undone_after_a_restart(any_state):
    seen = Watching(any_state).see(job("feed"), job("mail")).see(job("mail"))
    [gone] = seen.watch.view.report.findings
    retirement = orders.retire(seen.watch, gone, orders.fingerprint([gone]), "ada")
    seen = Watching(any_state).see(job("mail"))
    [(retiree, listed)] = seen.watch.decisions.retirees(seen.watch.store)
    assert (retiree.name, listed.actor, seen.findings) == ("feed", "ada", [])
    orders.undo(seen.watch, retirement.id, "grace")
    assert (seen.findings, seen.watch.decisions.retirees(seen.watch.store)) == ([("missing-schedule", "feed")], [])


def test_restart_during_an_outage_keeps_findings_and_how_late_each_job_is(any_state):
    late = job("feed", status="stuck", overdue_since=utcnow() - HOUR, missed_runs=6)
    Watching(any_state).see(replace(HUNG, evidence={"since": utcnow(), "limit": HOUR}), late)
    known = Watching(any_state).see(error="connection refused").watch.view.report
    assert [found.id for found in known.findings] == [HUNG.id]
    assert [(row.status, row.overdue_since) for row in known.jobs] == [("unknown", late.overdue_since)]


def test_finding_that_a_scan_could_not_judge_stays_until_one_can(state):
    seen = Watching(state).see(HUNG, job("feed"), job("mail")).see(job("mail"), is_partial=True)
    assert (seen.findings, bool(seen.watch.view.report.findings[0].last_seen)) == ([("stuck-active", "feed")], True)
    assert seen.see(job("feed"), job("mail")).findings == []


def test_form_is_spent_once(any_state):
    assert [spend_form(any_state, form) for form in ("a\0", "b", "a\0")] == [True, True, False]


def steps_in(work):
    """Calls of functions, which unlike time do not depend on the machine's load."""
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return steps


def outage(shape, kind, count):
    jobs = [job(f"job-{n}", queue=f"queue-{n}" if shape == "queues" else "cron") for n in range(count)]
    late = [replace(each, status="overdue", overdue_since=utcnow() - HOUR, missed_runs=6) for each in jobs]
    cause = finding("no-worker", job=None)
    more = {"store": {"queue": None}, "victims": {"caused_by": cause.id}}.get(shape, {})
    findings = [
        replace(
            failure(each.name, "".join(chr(97 + int(d)) for d in str(n))), kind=kind, **{"queue": each.queue} | more
        )
        for n, each in enumerate(jobs)
    ]
    if shape == "schedules":
        findings = [replace(found, job_key=each.key) for found, each in zip(findings, jobs, strict=True)]
    return jobs, [*late, *findings, *([cause] if shape == "victims" else [])]


OUTAGES = [
    pytest.param(*case, marks=() if case == ("one-queue", "stuck-active") else pytest.mark.soak)
    for case in product(("one-queue", "schedules", "queues", "store", "victims"), kinds())
    if case[1] != "no-worker" or case[0] in ("schedules", "queues")  # A queue has only one that names no schedule.
]


@pytest.mark.parametrize(("shape", "kind"), OUTAGES)
def test_rounds_take_steps_in_proportion_to_their_findings(state, receiver, shape, kind):
    """Through an alert, a recovery and a wipe. Differences leave out what a round costs by itself."""

    def steps_with(count):
        seen, (well, stopped) = Watching(state, receiver.url), outage(shape, kind, count)
        seen.watch.store = seen.watch.history.store = str(count)
        return steps_in(lambda: seen.see(*stopped).see(*well).see())

    steps_with(3)
    few, more, many = map(steps_with, (35, 55, 115))
    assert (many - more) / 60 < 1.15 * (more - few) / 20


def test_unjam_incidents_lists_what_the_watcher_kept(state, receiver, unjam):
    def incidents(*options):
        return unjam.in_process("incidents", *options, env={"UNJAM_STATE": state.url.database})

    assert "No incident is recorded." in incidents().stdout
    seen = Watching(state, receiver.url).see(HUNG, job("feed"))
    orders.snooze(seen.watch, next(seen.log.latest()), HOUR, "Grace is on it", "ada")
    seen.watcher.journal.begin(entry(utcnow(), job="feed", actor="grace"))
    seen.see(job("feed", last_success=utcnow()), finding(job="mail", queue="post"), rounds=3)

    still_open, ended = incidents("--json").json()["incidents"]
    assert (still_open["jobs"], still_open["ended"], ended["outcome"]) == (["mail"], None, "recovered")
    assert [alert["title"].partition(":")[0] for alert in ended["alerts"]] == ["Critical", "Recovered"]
    assert (ended["repairs"][0]["actor"], ended["snoozes"][0]["reason"]) == ("grace", "Grace is on it")
    assert incidents("--json", "--job", "feed").json()["incidents"] == [ended]
    assert incidents("--json", "--since", "0s").json()["incidents"] == [still_open]
    assert incidents("--json", "--limit", "1").json()["has_more"]
    text = incidents("--job", "feed").stdout
    assert all(words in text for words in ("feed has stopped", "Recovered after", "Grace is on it", "Sent to"))
    assert "No incident is recorded for other" in incidents("--job", "other").stdout


def test_second_snooze_of_an_incident_is_skipped_and_a_snooze_ends_with_its_incident(any_state):
    seen = Watching(any_state).see(HUNG, job("feed"))
    [incident] = seen.log.latest()
    first, second = (orders.snooze(seen.watch, incident, HOUR, "on it", name) for name in ("ada", "grace"))
    assert (second.is_applied, "ada has already snoozed it" in second.message) == (False, True)
    assert [snooze.entry for snooze in seen.watch.snoozes] == [first.id]
    seen.see(job("feed", last_success=utcnow()))
    assert (seen.watch.snoozes, seen.watcher.journal.entry(first.id).can_undo) == ([], False)


@pytest.mark.parametrize("is_readable", [True, False])
def test_alerts_go_on_while_the_state_cannot_be_written_and_it_catches_up(state, receiver, is_readable):
    def refuse(connection, cursor, statement, *_):
        if is_broken and not (is_readable and statement.startswith("SELECT")):
            raise OSError(errno.ENOSPC, "No space left on device")

    def see(*parts):
        show(seen.watch.session, *parts)
        for _ in range(3):
            seen.watch.round()
            seen.watcher.senders[0].deliver()
        titles, receiver.alerts[:] = [alert["title"].partition(" after")[0] for alert in receiver.alerts], []
        return sorted(titles)

    is_broken, seen = False, Watching(state, receiver.url)
    seen.watch.session.journal = Journal(open_state())  # A real scan notes an unreadable journal, and goes on.
    event.listen(state, "before_cursor_execute", refuse)
    assert see(HUNG, job("feed")) == ["Critical: feed has stopped (shop)"]
    is_broken, mail = True, finding(job="mail", job_key="cron:mail")
    assert see(HUNG, job("feed"), mail, job("mail")) == [
        "Critical: mail has stopped (shop)",
        "Critical: unjam cannot use its state",
    ]
    assert "No space left" in seen.watch.problem
    well = job("feed", last_success=utcnow())
    assert see(well, mail, job("mail")) == ["Recovered: feed has succeeded again"]
    is_broken = False
    assert see(well, mail, job("mail")) == ["Recovered: unjam can use its state again"]

    after_restart = Watching(state, receiver.url).see(well, mail, job("mail"))
    reports = after_restart.log.reports_on(list(after_restart.log.latest()))
    assert {(each.incident.subjects[0], each.incident.outcome, len(each.alerts)) for each in reports} == {
        ("feed", "recovered", 2),
        ("mail", None, 1),
        ("shop", "recovered", 2),
    }
    assert not receiver.alerts


def test_audit_search_knows_any_case_and_entry_numbers(any_state):
    journal = Watching(any_state).watcher.journal
    zoe, other = (journal.begin(entry(utcnow(), actor=name, change="Free")) for name in ("Zoë", "ada"))
    for words in (["ZOË"], ["zoe\u0308"], [str(zoe.id)], ["entry", f"#{zoe.id}"]):
        assert [each.id for each in journal.search(words, None, 10, None)] == [zoe.id]
    assert [each.id for each in journal.search([], None, 1, None)] == [other.id]


class Outage:
    """Of a state, for the length of a `with` block."""

    def __init__(self, engine):
        self.engine = engine

    def refuse(self, connection, cursor, statement, *_):
        if not statement.startswith("SELECT"):
            raise OSError(errno.ENOSPC, "No space left on device")

    def __enter__(self):
        event.listen(self.engine, "before_cursor_execute", self.refuse)

    def __exit__(self, *_):
        event.remove(self.engine, "before_cursor_execute", self.refuse)


def rounds_of(*watchers, parts, count=3):
    for _ in range(count):
        for each in watchers:
            show(each.watch.session, *parts)
            each.watch.round()
            each.watcher.senders[0].deliver()


def test_state_that_fails_at_the_first_round_after_a_restart_loses_no_incident(state, receiver):
    Watching(state, receiver.url).see(HUNG, job("feed"))
    again = Watching(state, receiver.url)
    with Outage(state):
        rounds_of(again, parts=(HUNG, job("feed")), count=1)
    rounds_of(again, parts=(HUNG, job("feed")))
    assert [alert["title"] for alert in receiver.alerts if "feed" in alert["title"]] == [
        "Critical: feed has stopped (shop)"
    ]


def test_alert_that_waited_in_memory_is_stored_once_the_state_is_back(state, receiver):
    receiver.status, seen = 503, Watching(state, receiver.url)
    with Outage(state):
        rounds_of(seen, parts=(HUNG, job("feed")))
    rounds_of(seen, parts=(HUNG, job("feed")))
    receiver.status = 200
    Watching(state, receiver.url).see(HUNG, job("feed"))
    assert [alert["title"] for alert in receiver.alerts if "feed" in alert["title"]] == [
        "Critical: feed has stopped (shop)"
    ]


def test_replica_that_alerted_without_the_state_is_the_one_to_go_on(state, receiver):
    first, second = Watching(state, receiver.url), Watching(state, receiver.url)
    second.watcher.leases.owner["holder"] = "another"
    rounds_of(first, second, parts=(job("feed"),))
    first.watcher.leases.release_all()  # As if they had lapsed.
    with Outage(state):
        rounds_of(first, second, parts=(HUNG, job("feed")))
    rounds_of(second, first, parts=(HUNG, job("feed")))
    rounds_of(second, first, parts=(job("feed", last_success=utcnow()),))
    assert sorted(alert["type"] for alert in receiver.alerts) == ["failure", "failure", "success", "success"]
