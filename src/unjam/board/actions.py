"""The buttons. GET shows the dialog, and its POST gives the order."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.endpoints import HTTPEndpoint
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from unjam.base.errors import UnjamError
from unjam.base.text import listed
from unjam.board.pages import finding_named
from unjam.board.rendering import as_label, page, views_of, watcher_of
from unjam.health.missing import MISSING
from unjam.state.entry import Entry
from unjam.watch import orders

COOKIE = "unjam_csrf"


@dataclass(frozen=True, kw_only=True)
class Order:
    action: str
    subject: str
    where: str
    situation: str = ""
    details: tuple[str, ...] = ()
    change: str
    stakes: str
    is_safe: bool = False
    seen: str = ""  # What the dialog shows, in a form that comes back with the POST.
    give: Callable[[str, str], Entry]  # Takes `seen` and the user.


class Button(HTTPEndpoint):
    def order(self, request: Request) -> Order:
        raise NotImplementedError

    def order_or_refusal(self, request: Request) -> Order:
        try:
            return self.order(request)
        except UnjamError as error:
            raise HTTPException(409, str(error)) from None

    def get(self, request: Request) -> Response:
        require_repairs(request)
        order, token = self.order_or_refusal(request), request.cookies.get(COOKIE) or secrets.token_urlsafe()
        once = secrets.token_urlsafe()
        response = page(request, "confirm.html", views_of(request), order=order, token=token, once=once)
        is_https = watcher_of(request).settings.public_url.startswith("https:")
        if token != request.cookies.get(COOKIE):
            response.set_cookie(COOKIE, token, httponly=True, samesite="strict", secure=is_https)
        return response

    async def post(self, request: Request) -> Response:
        require_repairs(request)
        async with request.form(max_files=0, max_fields=10) as form:
            token, once, seen = (str(form.get(name, "")) for name in ("token", "once", "seen"))
        if not token or not secrets.compare_digest(ascii(token), ascii(request.cookies.get(COOKIE))):
            raise HTTPException(403, "The form has expired. Nothing was changed; open it again.")
        if once in request.app.state.spent_forms:  # A double click, or a reload of the answer.
            raise HTTPException(409, "This form has already been sent. The audit trail has its outcome.")
        request.app.state.spent_forms.append(once)
        return await run_in_threadpool(self.carry_out, request, seen)

    def carry_out(self, request: Request, seen: str) -> Response:
        order = self.order_or_refusal(request)
        try:
            entry = order.give(seen, request.user)
        except msgspec.DecodeError:
            raise HTTPException(400, "The form is incomplete. Nothing was changed; open it again.") from None
        except UnjamError as error:
            raise HTTPException(409, str(error)) from None
        tone = "ok" if entry.is_applied else "critical" if entry.is_error else "warning"
        return page(request, "message.html", views_of(request), tone=tone, message=entry.message)


class Repair(Button):
    def order(self, request: Request) -> Order:
        watched, finding = finding_named(request, views_of(request))
        if finding.repair is None:
            raise HTTPException(409, "This finding has no repair. Its page says what to do.")
        watch = watcher_of(request).watches[watched.name]
        return Order(
            action=as_label(finding.repair.action),
            subject=finding.job or finding.queue or watched.name,
            where=whereabouts(watched.name, finding.queue),
            situation=finding.summary,
            details=finding.details,
            change=finding.repair.change,
            stakes=finding.repair.stakes,
            is_safe=finding.repair.safety == "safe",
            seen=msgspec.json.encode(orders.ShownFinding.of(finding)).decode(),
            give=lambda seen, user: orders.repair(
                watch, finding, msgspec.json.decode(seen, type=orders.ShownFinding), user
            ),
        )


class Retire(Button):
    def order(self, request: Request) -> Order:
        watched, finding = finding_named(request, views_of(request))
        if finding.kind != MISSING:
            raise HTTPException(409, "Only a missing schedule can be retired.")
        gone = orders.retirees(watched.view.known, finding)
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
            give=lambda seen, user: orders.retire(watcher_of(request).watches[watched.name], finding, seen, user),
        )


class RunNow(Button):
    def order(self, request: Request) -> Order:
        found = (orders.job_in(watched.view.known, request.path_params["id"]) for watched in views_of(request).values())
        job = next(filter(None, found), None)
        if job is None or not job.can_run_now:
            raise HTTPException(404, "The latest scan shows no such schedule that can be run from here.")
        watch = watcher_of(request).watches[job.source]
        with orders.session_of(watch) as session:
            repair = session.extra_run(job)
        return Order(
            action="Run now",
            subject=job.name,
            where=whereabouts(job.source, job.queue),
            situation=f"{job.name} has a run under way" if job.status in ("running", "stuck") else "",
            change=repair.change,
            stakes=repair.stakes,
            seen=msgspec.json.encode((job.status, job.extra_runs)).decode(),
            give=lambda seen, user: orders.run_now(watch, job, *msgspec.json.decode(seen, type=tuple[str, int]), user),
        )


class Undo(Button):
    def order(self, request: Request) -> Order:
        watcher = watcher_of(request)
        entry = watcher.journal.entry(request.path_params["id"])
        if entry is None:
            raise HTTPException(404, "The audit trail has no such entry.")
        watch = next((watch for watch in watcher.watches.values() if entry.address in watch.source.addresses), None)
        if watch is None:
            raise HTTPException(409, f"This board does not watch {entry.source}: use `unjam undo {entry.id}`.")
        return Order(
            action="Undo",
            subject=entry.job or entry.queue or entry.source,
            where=whereabouts(entry.source, entry.queue),
            situation=f"Entry {entry.id}, by {entry.actor}: {entry.change}",
            change="Put back what it changed",
            stakes=("The fault that it repaired may come back. " if entry.kind else "")
            + "What the store has since used or run is left alone.",
            give=lambda _, user: orders.undo(watch, entry.id, user),
        )


def require_repairs(request: Request) -> None:
    if not watcher_of(request).settings.allow_repairs:
        raise HTTPException(403, "This board is read-only. Start it with `--allow-repairs` to turn the buttons on.")


def whereabouts(source: str, queue: str | None) -> str:
    return f"{source} · {queue}" if queue else source
