"""The board, a finding, and the audit trail."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from unjam.board.overview import Place, stories_of, verdict_on
from unjam.board.rendering import page, places_of, watcher_of
from unjam.board.rows import FILTERS, table_of
from unjam.report import Finding
from unjam.state.database import StateError
from unjam.watch.orders import finding_in

FIRST_STORIES = 8
MOST_STORIES = 500
ENTRIES_ON_A_PAGE = 50


def board(request: Request) -> Response:
    places, asked = places_of(request), request.query_params
    stories = stories_of(places.values())
    source = asked.get("source", "") if asked.get("source") in places else ""
    show = asked.get("show", "") if asked.get("show") in FILTERS else ""
    chosen = [place for name, place in places.items() if source in ("", name)]
    return page(
        request,
        "board.html",
        places,
        verdict=verdict_on(list(places.values()), stories),
        stories=[story for story in stories if story.cause.is_loud],
        notes=[story for story in stories if not story.cause.is_loud],
        most_stories=MOST_STORIES if asked.get("findings") == "all" else FIRST_STORIES,
        table=table_of(chosen, asked.get("q", ""), show, number_in(request, "page") or 1),
        job_count=sum(len(place.view.known.jobs) for place in places.values()),
        filters=FILTERS,
        search=asked.get("q", ""),
        source=source,
        show=show,
    )


def finding(request: Request) -> Response:
    places = places_of(request)
    place, found = finding_named(request, places)
    report = place.view.known
    victims = [other for other in report.findings if other.caused_by == found.id]
    cause = finding_in(report, found.caused_by or "")
    return page(request, "finding.html", places, place=place, finding=found, victims=victims, cause=cause)


def audit(request: Request) -> Response:
    watcher = watcher_of(request)
    try:
        entries = watcher.journal.latest(ENTRIES_ON_A_PAGE + 1, before=number_in(request, "before"))
    except StateError as error:
        raise HTTPException(503, str(error)) from None
    return page(
        request,
        "audit.html",
        places_of(request),
        entries=entries[:ENTRIES_ON_A_PAGE],
        has_older=len(entries) > ENTRIES_ON_A_PAGE,
        is_first_page="before" not in request.query_params,
        addresses={watch.source.address for watch in watcher.watches.values()},
    )


def finding_named(request: Request, places: dict[str, Place]) -> tuple[Place, Finding]:
    for place in places.values():
        if found := finding_in(place.view.known, request.path_params["id"]):
            return place, found
    if all(place.is_current for place in places.values()):
        raise HTTPException(404, "The latest scan does not show this finding: it has cleared.")
    raise HTTPException(404, "This finding is not known. It has cleared, or its source cannot be checked.")


def number_in(request: Request, name: str) -> int | None:
    try:
        return int(request.query_params.get(name, ""))
    except ValueError:
        return None


def error(request: Request, problem: Exception) -> Response:
    status, message = (problem.status_code, problem.detail) if isinstance(problem, HTTPException) else (500, "")
    return page(request, "message.html", places_of(request), status, tone="warning", message=message)
