"""How every button works: GET shows the dialog, and its POST gives the order, once."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from unjam.base.errors import UnjamError
from unjam.base.handles import handle_of
from unjam.board.lookup import watcher_of
from unjam.board.rendering import COOKIE, page
from unjam.state.entry import JournalEntry
from unjam.state.leases import FORM_LIFETIME, spend_form

T = TypeVar("T")

MAX_MESSAGES = 3


@dataclass(frozen=True)
class Answer:
    """A form that was sent."""

    user: str
    fields: Mapping[str, str]

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")

    def seen(self, shape: type[T]) -> T:
        """Returns the `Order.seen` of its dialog."""
        return msgspec.json.decode(self["seen"], type=shape)


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a button's dialog says, and the function that carries it out."""

    action: str
    subject: str
    where: tuple[str, str | None]  # The source and the queue.
    situation: str = ""
    details: tuple[str, ...] = ()
    change: str
    stakes: str
    is_safe: bool = False
    lengths: tuple[str, ...] = ()  # If it asks for how long, and why.
    seen: object = ""  # What the dialog shows. It comes back with the POST, as JSON.
    if_changed: str = ""  # Set if `seen` must be exactly the same then: the error when it is not.
    give: Callable[[Answer], JournalEntry | Sequence[JournalEntry]]


def button(path: str, order_for: Callable[[Request], Order]) -> Route:
    """Returns the route of a button."""

    async def endpoint(request: Request) -> Response:
        if not watcher_of(request).settings.allow_repairs:
            raise HTTPException(403, "This board is read-only. Start it with `--allow-repairs` to turn the buttons on.")
        try:
            if request.method == "POST":
                return await run_in_threadpool(carry_out, request, order_for, await answer_in(request))
            return await run_in_threadpool(lambda: dialog(request, order_for(request)))
        except msgspec.DecodeError:
            raise HTTPException(400, "The form is incomplete. Nothing was changed; open it again.") from None
        except UnjamError as error:
            raise HTTPException(409, str(error)) from None

    return Route(path, endpoint, methods=["GET", "POST"])


def dialog(request: Request, order: Order) -> Response:
    once = f"{time.time():.0f}.{secrets.token_urlsafe()}"
    return page(request, "confirm.html", order=order, once=once, seen=msgspec.json.encode(order.seen).decode())


async def answer_in(request: Request) -> Answer:
    """Reads the form. It must have the cookie's token, and be so recent that the state knows whether it was sent."""
    async with request.form(max_files=0, max_fields=10) as form:
        answer = Answer(request.user, {name: str(value) for name, value in form.items()})
    has_token = answer["token"] and secrets.compare_digest(ascii(answer["token"]), ascii(request.cookies.get(COOKIE)))
    if not (has_token and is_recent(answer["once"])):
        raise HTTPException(403, "The form has expired. Nothing was changed; open it again.")
    return answer


def carry_out(request: Request, order_for: Callable[[Request], Order], answer: Answer) -> Response:
    if not spend_form(watcher_of(request).engine, handle_of(answer["once"])):
        raise HTTPException(409, "This form has already been sent. The audit trail has its outcome.")
    order = order_for(request)
    if order.if_changed and answer.seen(str) != order.seen:
        raise HTTPException(409, order.if_changed)
    outcome = order.give(answer)
    entries = [outcome] if isinstance(outcome, JournalEntry) else list(outcome)
    entries.sort(key=lambda entry: (entry.is_applied, not entry.is_error))
    tone = "ok" if entries[0].is_applied else "critical" if entries[0].is_error else "warning"
    message = " ".join(entry.message for entry in entries[:MAX_MESSAGES])
    if more := len(entries[MAX_MESSAGES:]):
        done = sum(entry.is_applied for entry in entries)
        message = f"{done:,} of {len(entries):,} done. {message} The audit trail has {more:,} more."
    return page(request, "message.html", tone=tone, message=message)


def is_recent(once: str) -> bool:
    try:
        return abs(time.time() - int(once.partition(".")[0])) < FORM_LIFETIME.total_seconds()
    except (ValueError, OverflowError):
        return False
