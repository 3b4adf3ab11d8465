"""The buttons that change only what unjam expects and says: Retire and Snooze."""

from msgspec.json import decode
from starlette.exceptions import HTTPException
from starlette.requests import Request

from unjam.base.clock import parse_duration
from unjam.base.text import listed
from unjam.board.button import Button, Order, whereabouts
from unjam.board.lookup import finding_named, incident_named, job_named
from unjam.board.rendering import views_of, watcher_of
from unjam.model.incident import Incident
from unjam.model.report import MISSING, Job
from unjam.watch import orders
from unjam.watch.rounds import SourceWatch

LENGTHS = ("1h", "4h", "12h", "1d", "3d", "7d")


class Retire(Button):
    def order(self, request: Request) -> Order:
        watched, finding = finding_named(request, views_of(request))
        if finding.kind != MISSING:
            raise HTTPException(409, "Only a missing schedule can be retired.")
        gone = orders.retirees(watched.view.report, finding)
        names = [each.job or "" for each in gone]
        return Order(
            action="Retire",
            subject=listed(names),
            where=whereabouts(watched.name, finding.queue),
            situation=finding.summary,
            change=f"Stop expecting {listed(names, most=20)}",
            stakes="Nothing in the store changes. A retired job is no longer reported as missing, though it does not "
            "run; it is watched again as soon as it has a schedule.",
            seen=orders.fingerprint(gone),
            give=lambda answer: orders.retire(watched.watch, finding, decode(answer["seen"], type=str), answer.user),
        )


class SnoozeIncident(Button):
    def order(self, request: Request) -> Order:
        incident = incident_named(request).incident
        if incident.ended or (watch := watcher_of(request).watch_of(incident)) is None:
            raise HTTPException(409, "This incident has ended or is not watched here, so there is nothing to snooze.")
        name, queue = listed(incident.jobs or incident.queues or [incident.source]), listed(incident.queues)
        return snoozing(watch, incident, name, queue, incident.description.headline, "this incident")


class SnoozeJob(Button):
    def order(self, request: Request) -> Order:
        watched, job = job_named(request, views_of(request))
        return snoozing(watched.watch, job, job.name, job.queue, "", f"any fault of {job.name} itself")


def snoozing(
    watch: SourceWatch, subject: Incident | Job, name: str, queue: str | None, situation: str, covered: str
) -> Order:
    return Order(
        action="Snooze",
        subject=name,
        where=whereabouts(watch.source.name, queue),
        situation=situation,
        change=f"Hold back the alerts about {covered}",
        stakes="Nothing is repaired, and the board still shows it. What is still wrong at the end is alerted then.",
        is_safe=True,
        lengths=LENGTHS,
        give=lambda answer: orders.snooze(
            watch, subject, parse_duration(answer["length"]), answer["reason"], answer.user
        ),
    )
