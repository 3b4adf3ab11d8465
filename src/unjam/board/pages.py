"""The pages: what is wrong now, what has happened, and what people have decided."""

from itertools import islice
from typing import NamedTuple, Self

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from unjam.base.grouping import grouped
from unjam.base.handles import handle_of
from unjam.board.chart import chart_of, chart_of_trend
from unjam.board.lookup import finding_named, incident_named, job_named, number_in, views_of, watcher_of
from unjam.board.overview import current_verdict
from unjam.board.rendering import page
from unjam.board.rows import FILTERS, row_of, table_of
from unjam.model.incident import Incident
from unjam.model.problems import problems_in
from unjam.model.report import worst_first
from unjam.service.incidents import IncidentReport
from unjam.service.showing import job_about
from unjam.state.database import StateError
from unjam.watch.orders import finding_in, retirees

FIRST_PROBLEMS, MAX_PROBLEMS = 8, 500
INCIDENTS_OF_A_JOB, INCIDENTS_SEARCHED = 5, 200
PAGE_SIZE, LAST_PAGE = 50, 10_000
INCIDENT_FILTERS = {"": "All", "open": "Open", "ended": "Ended"}
ENTRY_FILTERS = {"": "All", "done": "Done", "not-done": "Not done"}
# The script sends it. It follows no redirect, since one from a proxy means that the login has expired.
IN_PLACE = "X-Unjam-In-Place"


class Toolbar(NamedTuple):
    """A list's filters, and what the user has chosen and typed."""

    filters: dict[str, str]
    show: str
    search: str

    @classmethod
    def of(cls, request: Request, filters: dict[str, str]) -> Self:
        show = request.query_params.get("show", "")
        return cls(filters, show if show in filters else "", request.query_params.get("q", ""))


def board(request: Request) -> Response:
    sources, asked, toolbar = views_of(request), request.query_params, Toolbar.of(request, FILTERS)
    problems = problems_in(worst_first(finding for each in sources.values() for finding in each.view.report.findings))
    source = asked.get("source", "") if asked.get("source") in sources else ""
    chosen = [watched for name, watched in sources.items() if source in ("", name)]
    return page(
        request,
        "board.html",
        verdict=current_verdict(list(sources.values())),
        problems=[problem for problem in problems if problem.severity != "info"],
        notes=[problem for problem in problems if problem.severity == "info"],
        max_problems=MAX_PROBLEMS if asked.get("findings") in ("all", "notes") else FIRST_PROBLEMS,
        first_problems=FIRST_PROBLEMS,
        shows_notes=asked.get("findings") == "notes",
        table=table_of(chosen, toolbar.search, toolbar.show, number_in(request, "page") or 1),
        job_count=sum(len(watched.view.report.jobs) for watched in sources.values()),
        toolbar=toolbar,
        source=source,
    )


def finding(request: Request) -> Response:
    """Shows a finding, or its incident if it has cleared."""
    try:
        watched, found = finding_named(request)
    except HTTPException:
        if incident := watcher_of(request).incidents.of_finding(request.path_params["id"]):
            return redirect_to(incident, request)
        raise
    report = watched.view.report
    return page(
        request,
        "finding.html",
        watched=watched,
        finding=found,
        job=job_about(found, watched.impact),
        victims=[other for other in report.findings if other.caused_by == found.id],
        cause=finding_in(report, found.caused_by or ""),
        alike=[] if found.caused_by else [other for other in watched.problem_of(found).causes if other is not found],
        retirees=retirees(report, found),
    )


def job(request: Request) -> Response:
    """Shows a job, or its latest incident if it is no longer listed."""
    try:
        watched, found = job_named(request)
    except HTTPException:
        for incident in islice(watcher_of(request).incidents.latest(), INCIDENTS_SEARCHED):
            if request.path_params["id"] in (handle_of(incident.source, f.work) for f in incident.faults.values()):
                return redirect_to(incident, request)
        raise
    detail = watched.detail_of(found)
    try:
        of_name = watcher_of(request).incidents.of_job(found.name, found.queue)
        incidents = list(islice((i for i in of_name if i.address == watched.watch.source.address), INCIDENTS_OF_A_JOB))
    except StateError:  # The page says so at its top, and the rest of it is still useful.
        incidents = None
    return page(
        request,
        "job.html",
        watched=watched,
        job=found,
        row=row_of(found, watched),
        detail=detail,
        chart=chart_of(detail.runs),
        trend_chart=chart_of_trend(detail.trend),
        incidents=incidents,
        snoozes=[snooze for snooze in watched.watch.snoozes if found.key in snooze.work and not snooze.incident],
    )


def redirect_to(incident: Incident, request: Request) -> Response:
    if IN_PLACE in request.headers:
        return incident_page(request, watcher_of(request).incidents.reports_on([incident])[0])
    return RedirectResponse(f"../incidents/{incident.id}")


def incidents(request: Request) -> Response:
    toolbar, number = Toolbar.of(request, INCIDENT_FILTERS), min(max(number_in(request, "page") or 1, 1), LAST_PAGE)
    is_open = {"open": True, "ended": False}.get(toolbar.show)
    latest = watcher_of(request).incidents.latest(toolbar.search, is_open=is_open)
    found = list(islice(latest, (number - 1) * PAGE_SIZE, number * PAGE_SIZE + 1))
    shown, has_older = found[:PAGE_SIZE], len(found) > PAGE_SIZE
    return page(request, "incidents.html", incidents=shown, has_older=has_older, number=number, toolbar=toolbar)


def incident(request: Request) -> Response:
    return incident_page(request, incident_named(request))


def incident_page(request: Request, report: IncidentReport) -> Response:
    shown, watched, problems, jobs = report.incident, None, [], []
    if watch := watcher_of(request).watch_of(shown):
        watched = views_of(request)[watch.source.name]
        ids, work = set() if shown.ended else set(shown.findings), {fault.work for fault in shown.faults.values()}
        problems = problems_in(f for f in watched.view.report.findings if f.id in ids and f.needs_attention)
        jobs = [job for job in watched.jobs if job.key in work]
    return page(request, "incident.html", report=report, incident=shown, watched=watched, problems=problems, jobs=jobs)


def muted(request: Request) -> Response:
    watches = watcher_of(request).watches
    retired = (pair for watch in watches.values() for pair in watch.decisions.retirees(watch.store))
    by_entry = grouped(retired, lambda pair: pair[1].id).values()
    retirements = [(pairs[0][1], [job for job, _ in pairs]) for pairs in by_entry]
    snoozes = [(name, snooze) for name, watch in watches.items() for snooze in watch.read_snoozes()]
    hidden = [finding for watch in watches.values() for finding in watch.view.report.hidden]
    return page(request, "muted.html", snoozes=snoozes, retirements=retirements, hidden=hidden)


def audit(request: Request) -> Response:
    watcher, toolbar = watcher_of(request), Toolbar.of(request, ENTRY_FILTERS)
    is_applied = {"done": True, "not-done": False}.get(toolbar.show)
    found = watcher.journal.search(toolbar.search.split(), is_applied, PAGE_SIZE + 1, number_in(request, "before"))
    shown, has_older = found[:PAGE_SIZE], len(found) > PAGE_SIZE
    addresses = {address for watch in watcher.watches.values() for address in watch.source.addresses}
    return page(request, "audit.html", entries=shown, has_older=has_older, addresses=addresses, toolbar=toolbar)


def error(request: Request, problem: Exception) -> Response:
    """Shows an `HTTPException` or a `StateError`."""
    status, message = (problem.status_code, problem.detail) if isinstance(problem, HTTPException) else (503, problem)
    return page(request, "message.html", status, tone="warning", message=str(message))
