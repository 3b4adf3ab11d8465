"""What is so now: the board, a finding and a job."""

from itertools import islice

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from unjam.base.handles import handle_of
from unjam.board.chart import chart_of, chart_of_trend
from unjam.board.details import details_of
from unjam.board.history import incident_page
from unjam.board.lookup import finding_named, job_named, number_in
from unjam.board.overview import current_verdict
from unjam.board.rendering import page, views_of, watcher_of
from unjam.board.rows import FILTERS, row_of, table_of
from unjam.model.incident import Incident
from unjam.model.problems import problems_in
from unjam.model.report import worst_first
from unjam.service.showing import job_about
from unjam.state.database import StateError
from unjam.watch.orders import finding_in, retirees

FIRST_PROBLEMS = 8
MAX_PROBLEMS = 500
INCIDENTS_OF_A_JOB = 5
INCIDENTS_SEARCHED = 200
# The script sends it. It follows no redirect, since one from a proxy means that the login has expired.
IN_PLACE = "X-Unjam-In-Place"


def board(request: Request) -> Response:
    sources, asked = views_of(request), request.query_params
    problems = problems_in(worst_first(finding for each in sources.values() for finding in each.view.report.findings))
    source = asked.get("source", "") if asked.get("source") in sources else ""
    show = asked.get("show", "") if asked.get("show") in FILTERS else ""
    chosen = [watched for name, watched in sources.items() if source in ("", name)]
    return page(
        request,
        "board.html",
        sources,
        verdict=current_verdict(list(sources.values())),
        problems=[problem for problem in problems if problem.severity != "info"],
        notes=[problem for problem in problems if problem.severity == "info"],
        max_problems=MAX_PROBLEMS if asked.get("findings") in ("all", "notes") else FIRST_PROBLEMS,
        first_problems=FIRST_PROBLEMS,
        shows_notes=asked.get("findings") == "notes",
        table=table_of(chosen, asked.get("q", ""), show, number_in(request, "page") or 1),
        job_count=sum(len(watched.view.report.jobs) for watched in sources.values()),
        filters=FILTERS,
        search=asked.get("q", ""),
        source=source,
        show=show,
    )


def finding(request: Request) -> Response:
    """One that has cleared leads to its incident."""
    sources = views_of(request)
    try:
        watched, found = finding_named(request, sources)
    except HTTPException:
        if incident := watcher_of(request).incidents.of_finding(request.path_params["id"]):
            return leading_to(incident, request)
        raise
    report = watched.view.report
    return page(
        request,
        "finding.html",
        sources,
        watched=watched,
        finding=found,
        job=job_about(found, watched.impact),
        error=details_of(request).error_behind(found, watched),
        victims=[other for other in report.findings if other.caused_by == found.id],
        cause=finding_in(report, found.caused_by or ""),
        alike=[] if found.caused_by else [other for other in watched.problem_of(found).causes if other is not found],
        retirees=retirees(report, found),
    )


def job(request: Request) -> Response:
    """One that is no longer listed leads to its latest incident."""
    sources = views_of(request)
    try:
        watched, found = job_named(request, sources)
    except HTTPException:
        for incident in islice(watcher_of(request).incidents.latest(), INCIDENTS_SEARCHED):
            keys = (fault.work for fault in incident.faults.values())
            if request.path_params["id"] in (handle_of(incident.source, key) for key in keys):
                return leading_to(incident, request)
        raise
    detail = details_of(request).of(found, watched)
    try:
        of_name = watcher_of(request).incidents.of_job(found.name, found.queue)
        incidents = list(islice((i for i in of_name if i.address == watched.watch.source.address), INCIDENTS_OF_A_JOB))
    except StateError:  # The page says so at its top, and the rest of it is still of use.
        incidents = None
    return page(
        request,
        "job.html",
        sources,
        watched=watched,
        job=found,
        row=row_of(found, watched),
        detail=detail,
        chart=chart_of(detail.runs),
        trend_chart=chart_of_trend(detail.trend),
        incidents=incidents,
        snoozes=[snooze for snooze in watched.watch.snoozes if found.key in snooze.work and not snooze.incident],
    )


def leading_to(incident: Incident, request: Request) -> Response:
    if IN_PLACE in request.headers:
        return incident_page(request, watcher_of(request).incidents.reports_on([incident])[0])
    return RedirectResponse(f"../incidents/{incident.id}")


def error(request: Request, problem: Exception) -> Response:
    """For an `HTTPException` or a `StateError`."""
    status, message = (problem.status_code, problem.detail) if isinstance(problem, HTTPException) else (503, problem)
    return page(request, "message.html", views_of(request), status, tone="warning", message=str(message))
