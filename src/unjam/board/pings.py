"""The routes at which jobs check in. They answer as those of Healthchecks do, so that its clients work."""

import asyncio
import secrets
from contextlib import suppress
from uuid import UUID

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from unjam.base.clock import utcnow
from unjam.base.stacks import lines_of, message_of, stack_of
from unjam.base.text import LONGEST_EXCERPT, non_empty
from unjam.board.lookup import watcher_of
from unjam.model.facts import Run
from unjam.settings.checks import SLUG
from unjam.watch.check_ins import MAX_CREATED, Answer, Ping

PINGS = "/ping/"
BODY_LIMIT = 10_000
MOST_READ, SECONDS_TO_READ = 10 * 1024 * 1024, 5  # A client may not listen before it has sent all.
HIGHEST_STATUS = 255
ANSWERS: dict[Answer, tuple[int, str]] = {
    "stored": (200, "OK"),
    "created": (201, "Created"),
    "unknown": (404, "not found"),
    "too many checks": (403, f"there are already {MAX_CREATED:,} checks that a ping has created"),
    "flood": (429, "too many pings at once"),
    "failed": (503, "the ping could not be stored"),
}


async def ping(request: Request) -> Response:
    """Takes a check-in. The path holds the key, so no answer and no log repeats it."""
    watcher = watcher_of(request)
    key, slug, action = [*str(request.path_params["rest"]).removesuffix("/").split("/", 2), "", ""][:3]
    rid, may_create = request.query_params.get("rid"), request.query_params.get("create") == "1"
    is_right = secrets.compare_digest(key.encode(errors="replace"), watcher.settings.ping_key.encode(errors="replace"))
    if watcher.check_ins is None or not is_right or not (SLUG.fullmatch(slug) or (slug and may_create)):
        return answer(*ANSWERS["unknown"])
    if not SLUG.fullmatch(slug):
        return answer(400, "a slug has up to 100 letters, digits, - and _")
    status = int(action) if action.isascii() and action.isdigit() and len(action) < 10 else None
    if action not in ("", "start", "fail", "log") and (status is None or status > HIGHEST_STATUS):
        return answer(400, f"after the slug comes start, fail, log or an exit status from 0 to {HIGHEST_STATUS}")
    try:
        run_id = "" if rid is None else str(UUID(rid))
    except ValueError:
        return answer(400, "rid must be a UUID")
    body, now = await beginning_of(request), utcnow()
    if action == "start":
        run = Run(id=run_id, outcome="running", started=now)
    elif action == "fail" or status:
        run = Run(id=run_id, outcome="failed", ended=now, error=error_in(body, status), stack=output_in(body))
    else:
        run = Run(id=run_id, outcome="succeeded", ended=now)
    stored = watcher.check_ins.take(Ping(slug, None if action == "log" else run, may_create))
    return answer(*ANSWERS[await asyncio.wrap_future(stored)])


def answer(status: int, words: str) -> Response:
    retry = {"Retry-After": "1"} if status in (429, 503) else {}
    return PlainTextResponse(words, status, {"Ping-Body-Limit": str(BODY_LIMIT), **retry})


async def beginning_of(request: Request) -> str:
    kept, read = b"", 0
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(SECONDS_TO_READ):
            async for piece in request.stream():
                kept, read = kept + piece[: BODY_LIMIT - len(kept)], read + len(piece)
                if read > MOST_READ:
                    break
    text = kept.decode(errors="replace")
    # Half a URL would keep its password.
    return text if read <= BODY_LIMIT else "".join(text.rsplit(None, 1)[:-1]) + " ..."


def error_in(body: str, status: int | None) -> str:
    """Returns the exception of a stack trace, or the end of any other output, which usually says the most."""
    if stack_of(body):
        message = message_of(body)
    else:
        words = " ".join(" ".join(lines_of(body)).split())
        message = words if len(words) <= LONGEST_EXCERPT else f"...{words[3 - LONGEST_EXCERPT :]}"
    return ": ".join(non_empty(f"Exit status {status}" if status else None, message)) or "It reported a failure"


def output_in(body: str) -> tuple[str, ...]:
    return lines_of(body) if "\n" in body.strip() else ()
