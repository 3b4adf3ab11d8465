"""How every button works: GET shows the dialog, and its POST gives the order, once."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.endpoints import HTTPEndpoint
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from unjam.base.errors import UnjamError
from unjam.base.handles import handle_of
from unjam.board.rendering import COOKIE, page, views_of, watcher_of
from unjam.state.entry import JournalEntry
from unjam.state.leases import FORM_LIFETIME, spend_form

T = TypeVar("T")

MAX_MESSAGES = 3
EXPIRED = "The form has expired. Nothing was changed; open it again."


@dataclass(frozen=True)
class Answer:
    """A form that was sent."""

    user: str
    fields: Mapping[str, str]

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")

    def seen(self, shape: type[T]) -> T:
        """The `Order.seen` of its dialog."""
        return msgspec.json.decode(self["seen"], type=shape)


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
    lengths: tuple[str, ...] = ()  # If it asks for how long, and why.
    seen: object = ""  # What the dialog shows. It comes back with the POST, as JSON.
    give: Callable[[Answer], JournalEntry | Sequence[JournalEntry]]


class Button(HTTPEndpoint):
    def order(self, request: Request) -> Order:
        raise NotImplementedError

    def get(self, request: Request) -> Response:
        require_repairs(request)
        try:
            order = self.order(request)
        except UnjamError as error:
            raise HTTPException(409, str(error)) from None
        once = f"{time.time():.0f}.{secrets.token_urlsafe()}"
        seen = msgspec.json.encode(order.seen).decode()
        return page(request, "confirm.html", views_of(request), order=order, once=once, seen=seen)

    async def post(self, request: Request) -> Response:
        require_repairs(request)
        async with request.form(max_files=0, max_fields=10) as form:
            answer = Answer(request.user, {name: str(value) for name, value in form.items()})
        token = answer["token"]
        if not (token and secrets.compare_digest(ascii(token), ascii(request.cookies.get(COOKIE)))):
            raise HTTPException(403, EXPIRED)
        if not is_recent(answer["once"]):  # The state no longer knows whether it was sent.
            raise HTTPException(403, EXPIRED)
        return await run_in_threadpool(self.carry_out, request, answer)

    def carry_out(self, request: Request, answer: Answer) -> Response:
        try:
            if not spend_form(watcher_of(request).engine, handle_of(answer["once"])):
                raise HTTPException(409, "This form has already been sent. The audit trail has its outcome.")
            outcome = self.order(request).give(answer)
        except msgspec.DecodeError:
            raise HTTPException(400, "The form is incomplete. Nothing was changed; open it again.") from None
        except UnjamError as error:
            raise HTTPException(409, str(error)) from None
        entries = [outcome] if isinstance(outcome, JournalEntry) else list(outcome)
        entries.sort(key=lambda entry: (entry.is_applied, not entry.is_error))
        tone = "ok" if entries[0].is_applied else "critical" if entries[0].is_error else "warning"
        message = " ".join(entry.message for entry in entries[:MAX_MESSAGES])
        if more := len(entries[MAX_MESSAGES:]):
            done = sum(entry.is_applied for entry in entries)
            message = f"{done:,} of {len(entries):,} done. {message} The audit trail has {more:,} more."
        return page(request, "message.html", views_of(request), tone=tone, message=message)


def is_recent(once: str) -> bool:
    try:
        return abs(time.time() - int(once.partition(".")[0])) < FORM_LIFETIME.total_seconds()
    except (ValueError, OverflowError):
        return False


def require_repairs(request: Request) -> None:
    if not watcher_of(request).settings.allow_repairs:
        raise HTTPException(403, "This board is read-only. Start it with `--allow-repairs` to turn the buttons on.")


def whereabouts(source: str, queue: str | None) -> str:
    return f"{source} · {queue}" if queue else source
