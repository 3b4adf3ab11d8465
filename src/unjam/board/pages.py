"""The board, a finding, and the audit trail."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from unjam.board.overview import SourceView, current_verdict, groups_of
from unjam.board.rendering import page, views_of, watcher_of
from unjam.board.rows import FILTERS, table_of
from unjam.model.report import Finding
from unjam.state.database import StateError
from unjam.watch.orders import finding_in

FIRST_GROUPS = 8
MAX_GROUPS = 500
ENTRIES_ON_A_PAGE = 50


def board(request: Request) -> Response:
    sources, asked = views_of(request), request.query_params
    groups = groups_of(sources.values())
    source = asked.get("source", "") if asked.get("source") in sources else ""
    show = asked.get("show", "") if asked.get("show") in FILTERS else ""
    chosen = [watched for name, watched in sources.items() if source in ("", name)]
    return page(
        request,
        "board.html",
        sources,
        verdict=current_verdict(list(sources.values())),
        groups=[group for group in groups if group.cause.needs_attention],
        notes=[group for group in groups if not group.cause.needs_attention],
        max_groups=MAX_GROUPS if asked.get("findings") == "all" else FIRST_GROUPS,
        table=table_of(chosen, asked.get("q", ""), show, number_in(request, "page") or 1),
        job_count=sum(len(watched.view.known.jobs) for watched in sources.values()),
        filters=FILTERS,
        search=asked.get("q", ""),
        source=source,
        show=show,
    )


def finding(request: Request) -> Response:
    sources = views_of(request)
    watched, found = finding_named(request, sources)
    report = watched.view.known
    victims = [other for other in report.findings if other.caused_by == found.id]
    cause = finding_in(report, found.caused_by or "")
    return page(request, "finding.html", sources, watched=watched, finding=found, victims=victims, cause=cause)


def audit(request: Request) -> Response:
    watcher = watcher_of(request)
    try:
        entries = watcher.journal.latest(ENTRIES_ON_A_PAGE + 1, before=number_in(request, "before"))
    except StateError as error:
        raise HTTPException(503, str(error)) from None
    return page(
        request,
        "audit.html",
        views_of(request),
        entries=entries[:ENTRIES_ON_A_PAGE],
        has_older=len(entries) > ENTRIES_ON_A_PAGE,
        is_first_page="before" not in request.query_params,
        addresses={address for watch in watcher.watches.values() for address in watch.source.addresses},
    )


def finding_named(request: Request, sources: dict[str, SourceView]) -> tuple[SourceView, Finding]:
    for watched in sources.values():
        if found := finding_in(watched.view.known, request.path_params["id"]):
            return watched, found
    if all(watched.is_current for watched in sources.values()):
        raise HTTPException(404, "The latest scan does not show this finding: it has cleared.")
    raise HTTPException(404, "This finding is not known. It has cleared, or its source cannot be checked.")


def number_in(request: Request, name: str) -> int | None:
    try:
        return int(request.query_params.get(name, ""))
    except ValueError:
        return None


def error(request: Request, problem: Exception) -> Response:
    status, message = (problem.status_code, problem.detail) if isinstance(problem, HTTPException) else (500, "")
    return page(request, "message.html", views_of(request), status, tone="warning", message=message)
