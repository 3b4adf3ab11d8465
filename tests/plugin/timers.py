"""A small scheduler with an option, a kind and a repair, for tests that each spoil one part of it."""

from datetime import timedelta

from sqlalchemy import select

from unjam.plugin import Cadence, Facts, Repair, Rules, Schedule, Stop
from unjam.plugin.sql import Edit, Edits, SqlScheduler, now_of

KINDS = """
[timer-off]
title = "A timer is switched off"
badge = "Off"
status = "stopped"
has_safe_repair = true
meaning = "It is off."
detected_by = "Its row says so."
look_alike = "None."
repair = "Switch it on."
lasting_fix = "Leave it on."
"""


class TimerRules(Rules[None]):
    def own_findings(self):
        for timer in self.facts.schedules:
            if timer.stop:
                repair = Repair(action="switch-on", safety="safe", change="Switch on", stakes="None.", target=timer.key)
                about = {"job": timer.name, "job_key": timer.key, "summary": f"{timer.name} is off"}
                yield self.finding("timer-off", "critical", repair=repair, **about)


class Timers(SqlScheduler[None]):
    rules = TimerRules

    def read(self, context):
        with self.store.reading() as connection:
            table, now = self.store.catalog.required("timers"), now_of(connection)
            rows = connection.execute(select(table["name"], table["is_on"])).all()
        usual = {"cadence": Cadence(every=timedelta(hours=1)), "next_due": now + timedelta(minutes=1)}
        schedules = [
            Schedule(key=name, name=name, stop=None if on else Stop(state="broken"), **usual) for name, on in rows
        ]
        return Facts(now=now, checked=["timers"], schedules=schedules, extra=None)

    def changes(self, repair):
        yield Edits(
            None, "timers", [Edit(repair.target, {"name": repair.target}, {"is_on": 0}, {"is_on": 1})]
        ).as_change()
