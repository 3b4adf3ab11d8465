import random
from datetime import timedelta

import pytest

from tests.watch.reports import EMPTY, HOUR, MINUTE, NOON, UNREACHABLE, finding, job, report
from unjam.model.incident import Incident
from unjam.settings.serve import ServeSettings
from unjam.state.history_tables import decoded, encoded
from unjam.watch.incidents import Round, review
from unjam.watch.notices import Told, news

HUNG = finding()
WELL, JAMMED = report(job("feed")), report(HUNG)
STARVING = finding("pending-too-long", job="mail", caused_by=HUNG.id)


class Night:
    """Rounds half a minute apart. Each reads what it knows back from text, as after a restart."""

    def __init__(self, **settings):
        self.settings, self.rounds, self.snoozes, self.retired = ServeSettings(**settings), 0, [], set()
        self.open, self.ended, self.told, self.notices = [], [], {}, []

    @property
    def now(self):
        return NOON + self.rounds * timedelta(seconds=30)

    def see(self, *reports):
        for each in reports:
            seen = Round(
                report=each, store="store", address="", settings=self.settings, now=self.now, retired=self.retired
            )
            incidents = decoded(encoded(review(self.open, seen)), list[Incident])
            self.open = [incident for incident in incidents if not incident.ended]
            self.ended += [incident for incident in incidents if incident.ended]
            snoozes = [snooze for snooze in self.snoozes if snooze.until > self.now]
            told, notices = news(self.told, incidents, snoozes, self.settings)
            self.told = decoded(encoded(told), dict[str, Told])
            self.notices += [(self.rounds, notice) for notice in notices]
            self.rounds += 1
        return self

    @property
    def titles(self):
        return [notice.title for _, notice in self.notices]


def notices_for(reports, **settings):
    """With the number of their round."""
    return Night(**settings).see(*reports).notices


def levels_for(reports, **settings):
    return [(number, notice.level) for number, notice in notices_for(reports, **settings)]


def test_cause_is_alerted_in_its_third_round_and_its_recovery_too():
    assert levels_for([JAMMED] * 6 + [WELL] * 6) == [(2, "critical"), (8, "recovered")]


@pytest.mark.parametrize("blip", [JAMMED, UNREACHABLE, EMPTY])
def test_blip_of_two_rounds_is_not_alerted(blip):
    assert levels_for([blip, blip, WELL] * 4) == []


def test_fault_that_goes_for_a_moment_is_not_called_recovered():
    assert levels_for([JAMMED] * 3 + [WELL, WELL, JAMMED] * 3) == [(2, "critical")]


def test_victims_are_named_in_the_alert_of_their_cause_and_have_none_of_their_own():
    [(_, notice)] = notices_for([report(HUNG, STARVING)] * 5, public_url="https://ops.example/unjam/")
    assert notice.title == "Critical: feed has stopped (shop)"
    assert "1 more finding because of it: mail." in notice.lines
    assert notice.link == f"https://ops.example/unjam/incidents/{notice.incident}"


def test_victim_that_outlasts_its_cause_by_a_moment_is_not_alerted():
    alone = report(finding("pending-too-long", job="mail"))
    assert levels_for([report(HUNG, STARVING)] * 4 + [alone] + [WELL] * 4) == [(2, "critical"), (6, "recovered")]


def test_critical_victim_of_a_cause_that_is_not_alerted_is_alerted_itself():
    [(_, notice)] = notices_for([report(finding(severity="warning"), STARVING)] * 5)
    assert "mail" in notice.title


def test_alerted_finding_that_becomes_a_victim_is_not_called_recovered():
    told = notices_for([report(finding("pending-too-long", job="mail"))] * 3 + [report(HUNG, STARVING)] * 5)
    assert [notice.level for _, notice in told] == ["critical", "critical"]


def test_warnings_are_opt_in_and_one_that_turns_critical_is_alerted_again():
    rounds = [report(finding(severity="warning"))] * 3 + [JAMMED] * 3
    assert levels_for(rounds) == [(5, "critical")]
    assert levels_for(rounds, alert_on="warning") == [(2, "warning"), (3, "critical")]


@pytest.mark.parametrize(
    ("blind", "words", "well"),
    [(UNREACHABLE, "cannot be checked", "can be checked"), (EMPTY, "holds no jobs", "holds jobs")],
)
def test_source_that_stays_unread_is_alerted_and_clears_nothing(blind, words, well):
    titles = [notice.title for _, notice in notices_for([JAMMED] * 3 + [blind] * 9 + [JAMMED] * 4)]
    assert titles == [
        "Critical: feed has stopped (shop)",
        f"Critical: shop {words}",
        f"Recovered: shop {well} again after 4m 30s",
    ]


def test_emptied_store_with_missing_schedules_is_one_alert():
    assert levels_for([report(finding("missing-schedule"), error="no queues", is_empty=True)] * 5) == [(2, "critical")]


def test_missing_job_is_one_incident_whether_memory_or_the_scan_misses_it():
    by_memory, by_scan = (report(finding("missing-schedule", job_key="k", scope=scope)) for scope in ("k", ""))
    assert levels_for([by_memory] * 4 + [by_scan] * 4) == [(2, "critical")]


def test_one_round_is_never_enough_even_without_patience():
    assert levels_for([JAMMED, WELL, JAMMED, JAMMED], alert_after=timedelta(0)) == [(3, "critical")]


@pytest.mark.parametrize("seed", range(30))
def test_each_incident_alternates_between_alert_and_recovery_and_ends_recovered(seed):
    chance = random.Random(seed)
    choices = [
        WELL,
        JAMMED,
        UNREACHABLE,
        EMPTY,
        report(HUNG, STARVING),
        report(finding("pending-too-long", job="mail")),
    ]
    rounds = [each for _ in range(40) for each in [chance.choice(choices)] * chance.randint(1, 5)] + [WELL] * 3
    groups = {}
    for number, notice in notices_for(rounds):
        groups.setdefault(notice.incident, []).append(notice.level)
        if notice.title.startswith("Recovered: feed"):
            assert all(HUNG not in each.findings and not each.sources[0].error for each in rounds[number - 2 : number])
    assert groups
    assert all(levels == ["critical", "recovered"] * (len(levels) // 2) for levels in groups.values())


NO_WORKER = finding("no-worker", job=None, summary="cron has no worker")
FAILING = finding("exhausted-retries", job="mail", job_key="cron:mail", summary="mail keeps failing")


@pytest.mark.parametrize("sequel", [NO_WORKER, finding("abandoned-active"), finding("missing-schedule", queue=None)])
def test_fault_that_goes_on_as_another_kind_is_not_called_recovered_before_that_is(sequel):
    told = levels_for([JAMMED] * 3 + [report(sequel)] * 6 + [WELL] * 3)
    assert told == [(2, "critical"), (5, "critical"), (11, "recovered"), (11, "recovered")]


def test_jam_that_is_flushed_away_with_its_schedule_is_not_called_recovered():
    gone = finding("missing-schedule", job_key="k")
    rounds = [JAMMED] * 3 + [report(gone, error="no queues", is_empty=True)] * 5 + [report(gone)] * 5
    assert levels_for(rounds) == [(2, "critical"), (5, "critical")]


def test_wipe_is_not_called_recovered_while_one_of_its_schedules_is_missing():
    wipe = finding("missing-schedule", queue=None, job=None)
    rounds = [report(wipe)] * 3 + [report(finding("missing-schedule", job_key="k"))] * 6
    assert levels_for(rounds) == [(2, "critical"), (5, "critical")]


def test_fault_that_keeps_changing_its_kind_is_alerted_once_for_each():
    asleep = report(finding("pending-too-long", job=None))
    assert levels_for([report(NO_WORKER), asleep] * 2) == [(2, "critical")]
    assert levels_for(([report(NO_WORKER)] * 4 + [asleep] * 4) * 3) == [(2, "critical"), (6, "critical")]


def test_schedule_that_fails_with_ever_new_messages_is_one_incident():
    rounds = [report(finding("exhausted-retries", job_key="k", scope=reason)) for reason in "abcdddeeefff"]
    assert levels_for(rounds) == [(2, "critical")]


def test_older_fault_in_the_queue_and_newer_one_of_another_job_hold_no_recovery_back():
    older = [report(FAILING, NO_WORKER)] * 3 + [UNREACHABLE] + [report(FAILING)] * 3
    assert levels_for(older)[2:] == [(6, "recovered")]
    assert levels_for([JAMMED] * 3 + [report(FAILING)] * 3)[1:] == [(5, "recovered"), (5, "critical")]


def test_failing_schedule_recovers_when_it_succeeds_and_not_when_its_failed_records_are_removed():
    failed = {"next_run": NOON + HOUR, "last_error_at": NOON}
    tidied, well = report(job("mail", **failed)), report(job("mail", **failed, last_success=NOON + MINUTE))
    assert levels_for([report(FAILING, job("mail", **failed))] * 3 + [tidied] * 5 + [well] * 3) == [
        (2, "critical"),
        (10, "recovered"),
    ]
