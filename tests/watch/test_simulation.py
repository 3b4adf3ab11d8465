"""The judge, incidents and alerts through random nights on a fake clock, at the default settings."""

import os
import random
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import NamedTuple

import pytest

from tests.watch.reports import HOUR, MINUTE, NOON, SHOP
from tests.watch.world import ERRORS, World
from unjam.base.handles import handle_of
from unjam.base.stored import decoded, encoded
from unjam.board.overview import SourceView, current_verdict
from unjam.health.judge import Reading, judge
from unjam.health.memory import Past
from unjam.health.parts import part_of
from unjam.health.rules import Rules
from unjam.model.facts import NO_LAG
from unjam.model.incident import Incident, Snooze
from unjam.model.memory import Memory
from unjam.model.record import Details, Hearing, Record, Recorded
from unjam.model.recording import JobRecord
from unjam.schedulers.registry import kinds
from unjam.settings.serve import ServeSettings
from unjam.state.alerts import LastAlert, Notice
from unjam.watch.incidents import review
from unjam.watch.notices import alerts_due
from unjam.watch.observation import Round, View

SETTINGS = ServeSettings()
NIGHT, CALM = 5 * HOUR, HOUR
CRITICAL_AFTER = HOUR + 3 * MINUTE  # Four deadlines, and the rounds that an alert takes.
SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", "12")))
QUICK_SEEDS = SEEDS if "SIMULATION_SEEDS" in os.environ else (0, 4, 9)  # Together they have 0, 1 and 2 errors.


class Sent(NamedTuple):
    at: object
    notice: Notice
    incident: Incident


class Simulation:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.world = World(self.chance)
        self.records = {t.key: JobRecord(Recorded(id=n), Details(), {}) for n, t in enumerate(self.world.tasks, 1)}
        self.memory, self.open, self.told, self.snoozes = Memory(), [], {}, []
        self.ended, self.sent, self.retired_at = [], [], {}
        self.heard_since, self.down_until, self.unreachable_until = NOON, NOON, NOON
        self.blind, self.holes = [], []  # Periods without a scan, and those whose runs were never heard.

    def run(self):
        world = self.world
        while world.now < NOON + NIGHT + CALM:
            world.advance(world.now + SETTINGS.interval)
            if world.now >= self.down_until:
                self.round()
            if world.now == NOON + NIGHT:
                self.heal()
            elif NOON + 25 * MINUTE < world.now < NOON + NIGHT and self.chance.random() < 0.06:
                self.chance.choice(self.events)(self)
        return self

    def fail(self):
        self.chance.choice(self.world.tasks).error = self.chance.choice(ERRORS)

    def cure(self):
        if failing := [task for task in self.world.tasks if task.error]:
            self.chance.choice(failing).error = None

    def kill_or_start_a_process(self):
        self.world.dead ^= set(self.chance.choice(self.world.processes))

    def start_processes(self):
        self.world.dead.clear()

    def remove_failures(self):
        task = self.chance.choice(self.world.tasks)
        task.kept = [run for run in task.kept if not run.error]

    def wipe_or_deploy(self):
        lost = [task for task in self.world.tasks if not task.exists and task.key not in self.retired_at]
        for task in lost[self.chance.randint(0, 1) :]:
            self.world.register(task)
        if not lost and self.chance.random() < 0.4:
            self.world.wipe()

    def retire(self):
        if gone := [job.key for job in self.memory.jobs.values() if job.gone_at]:
            self.retired_at.setdefault(key := self.chance.choice(gone), self.world.now)
            self.memory = replace(self.memory, retired={*self.memory.retired, handle_of(key)})

    def restart(self):
        """What it knows goes through text. The events may be trimmed before it is back."""
        now = self.world.now
        self.down_until = max(self.down_until, now + self.chance.choice((1, 2, 12)) * MINUTE)
        self.blind.append((now, self.down_until))
        self.memory = replace(
            decoded(encoded(replace(self.memory, findings=())), Memory), findings=self.memory.findings
        )
        self.open, self.told = decoded(encoded([self.open, self.told]), tuple[list[Incident], dict[str, LastAlert]])
        if self.chance.random() < 0.4:
            self.heard_since = self.down_until
            self.holes.append((now, self.down_until))

    def cut_the_link(self):
        self.unreachable_until = self.world.now + self.chance.choice((1, 5)) * MINUTE
        self.blind.append((self.world.now, self.unreachable_until))

    def snooze(self):
        now = self.world.now
        if incidents := [incident for incident in self.open if incident.is_confirmed]:
            incident, until = self.chance.choice(incidents), now + self.chance.choice((10, 60, 400)) * MINUTE
            work = frozenset(fault.work for fault in incident.faults.values())
            self.snoozes.append(
                Snooze(subject="", work=work, incident=incident.id, reason="", actor="", at=now, until=until)
            )

    events = (
        *(fail, fail, fail, cure, cure, kill_or_start_a_process, start_processes, remove_failures),
        *(wipe_or_deploy, wipe_or_deploy, retire, restart, cut_the_link, snooze),
    )

    def heal(self):
        self.start_processes()
        for task in self.world.tasks:
            task.error = None
            if task.key not in self.retired_at:
                self.world.register(task)

    def reading(self):
        world = self.world
        if world.now < self.unreachable_until:
            return Reading(now=world.now, errors=["connection refused"])
        for task, run in world.unheard:
            self.records[task.key].add([run] if run.started >= self.heard_since else [])
        world.unheard.clear()
        if not any(task.exists for task in world.tasks):
            return Reading(now=world.now, absence="no queues", generation=str(world.generation))
        hearing = Hearing(since={task.queue: self.heard_since for task in world.tasks}, until=world.now)
        record = Record({key: each.summary for key, each in self.records.items()}, hearing)
        past = replace(Past.of(self.memory, "app", kinds(), NO_LAG), record=record)
        part = part_of(Rules(world.facts(), SHOP, past), kinds(), "app")
        return Reading(now=world.now, parts=[part], generation=str(world.generation))

    def round(self):
        now = self.world.now
        report, self.memory = judge(self.reading(), self.memory, SHOP, kinds())
        snoozes = [snooze for snooze in self.snoozes if snooze.until > now]
        view = View(report=report, memory=self.memory, at=now)
        seen = Round(
            view=view,
            store="store",
            address="",
            settings=SETTINGS,
            now=now,
            snoozes=snoozes,
            runs_since=lambda job, since: [run for run in self.records[job.key].changed.values() if run.ended >= since],
        )
        incidents = {incident.id: incident for incident in review(self.open, seen)}
        self.open = [incident for incident in incidents.values() if not incident.ended]
        self.ended += [incident for incident in incidents.values() if incident.ended]
        self.told, notices = alerts_due(self.told, list(incidents.values()), snoozes, SETTINGS)
        self.sent += [Sent(now, notice, incidents[notice.incident]) for notice in notices]
        if any(incident.is_confirmed and incident.level == "critical" for incident in self.open):
            watched = SourceView(None, view, self.open, False, now)
            assert "ok" not in (current_verdict([watched]).tone, watched.tone), f"green at {now}"

    @property
    def alerts(self):
        return [each for each in self.sent if each.notice.level == "critical"]

    def outages(self):
        return [(task, outage) for task in self.world.tasks for outage in task.outages]

    def overlap(self, periods, began, ended):
        return sum((max(min(end, ended) - max(start, began), NO_LAG) for start, end in periods), NO_LAG)


@cache
def night_of(seed):
    return Simulation(seed).run()


@pytest.fixture(params=[seed if seed in QUICK_SEEDS else pytest.param(seed, marks=pytest.mark.soak) for seed in SEEDS])
def night(request):
    return night_of(request.param)


def during(moment, outage, slack=3 * MINUTE):
    return outage.began - 21 * MINUTE <= moment and (not outage.ended or moment <= outage.ended + slack)


def test_each_outage_past_its_deadline_is_in_an_alerted_incident_unless_a_snooze_named_it(night):
    alerted = {each.incident.id for each in night.alerts}
    for task, outage in night.outages():
        end = min(filter(None, (outage.ended, night.retired_at.get(task.key), night.world.now)))
        if end - outage.began - night.overlap(night.blind, outage.began, end) <= CRITICAL_AFTER + task.every:
            continue
        own = [i for i in (*night.ended, *night.open) if task.key in i.faults and i.noticed <= end]
        own = [incident for incident in own if not incident.ended or incident.ended >= outage.began]
        is_snoozed = any(snooze.covers(task.key, incident) for snooze in night.snoozes for incident in own)
        assert is_snoozed or alerted & {incident.id for incident in own}, (task.key, outage)


def test_no_outage_is_alerted_twice_and_nothing_healthy_at_all(night):
    for task, outage in night.outages():
        own = [each for each in night.alerts if outage.began <= each.at <= (outage.ended or night.world.now)]
        causes = [each for each in own if any(f.job_key == task.key and not f.gone_at for f in each.incident.causes)]
        assert len({each.incident.id for each in causes}) <= 1, [each.notice.title for each in causes]
    named = defaultdict(set)
    for at, notice, incident in night.alerts:
        is_new = incident.down - named[incident.id]
        assert is_new or "after its snooze" in notice.title, notice.title
        named[incident.id] |= incident.down
        for task in (
            t for t in night.world.tasks if any(f.job_key == t.key and not f.gone_at for f in incident.causes)
        ):
            was_lost = incident.faults[task.key].kind == "missing-schedule"
            assert was_lost or any(during(at, outage, NO_LAG) for outage in task.outages), (task.key, notice.title)


def test_each_alert_has_one_end_and_no_recovery_comes_without_a_success(night):
    ends = [each for each in night.sent if each.notice.level != "critical"]
    is_empty = not any(task.exists for task in night.world.tasks)
    assert is_empty or not night.open, [incident.description.headline for incident in night.open]
    assert Counter(each.incident.id for each in ends) == Counter(
        {each.incident.id for each in night.alerts} - {i.id for i in night.open}
    )
    for at, notice, incident in ends:
        faults = [fault for fault in incident.faults.values() if fault.job_key and fault.outcome]
        for fault in (fault for fault in faults if fault.outcome == "recovered"):
            task = next(task for task in night.world.tasks if task.key == fault.job_key)
            assert any(run.outcome == "succeeded" and fault.since <= run.ended <= at for run in task.runs), notice.title
        retired = {fault.job_key for fault in faults if fault.outcome == "retired"}
        assert retired <= night.retired_at.keys()
        assert ("retired" in notice.title) == bool(retired)
        if notice.level == "recovered" and incident.kind not in ("unreachable", "empty"):
            assert "succeeded again" in notice.title or "working again" in notice.title
            assert "no success" not in notice.title


@pytest.mark.parametrize("seeds", [QUICK_SEEDS, pytest.param(SEEDS, marks=pytest.mark.soak)], ids=["quick", "all"])
def test_begin_end_and_errors_are_the_true_ones_where_the_runs_were_seen(seeds):
    checked = Counter()
    for seed in seeds:
        for incident, outages in plain_incidents(night_of(seed)):
            truth = min(outage.began for outage in outages), max(outage.ended for outage in outages)
            assert (incident.began, incident.ended) == truth, (seed, incident)
            failures = [run for outage in outages for run in outage.failures]
            assert {error.message: (error.runs, error.last) for error in incident.errors} == {
                error: (count, max(run.ended for run in failures if run.error == error))
                for error, count in Counter(run.error for run in failures).items()
            }, (seed, incident)
            checked[min(len(incident.errors), 2)] += 1
    assert checked.keys() == {0, 1, 2}


def plain_incidents(night):
    """Those with one cause and one outage for each job, whose runs were all heard. Each with those outages."""
    for incident in (each for each in night.ended if each.outcome == "recovered" and each.kind in kinds()):
        tasks = [task for task in night.world.tasks if task.key in incident.faults]
        outages = [
            outage
            for task in tasks
            for outage in task.outages
            if outage.ended and outage.began < incident.ended and outage.ended >= incident.faults[task.key].since
        ]
        causes = {cause for outage in outages for cause in outage.causes}
        first = min((outage.began for outage in outages), default=incident.began)
        if len(causes) != 1 or "wipe" in causes or len(outages) != len(tasks) or incident.kind == "missing-schedule":
            continue
        if night.overlap(night.holes, first - timedelta(minutes=21), incident.ended + MINUTE):
            continue
        yield incident, outages
