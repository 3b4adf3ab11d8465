"""Finds what a request is about. What its path names and is not there is a 404."""

from starlette.exceptions import HTTPException
from starlette.requests import Request

from unjam.base.clock import utcnow
from unjam.board.overview import SourceView, job_handle
from unjam.model.report import Finding, Job
from unjam.service.incidents import IncidentReport
from unjam.watch.orders import finding_in
from unjam.watch.watcher import Watcher


def watcher_of(request: Request) -> Watcher:
    watcher: Watcher = request.app.state.watcher
    return watcher


def views_of(request: Request) -> dict[str, SourceView]:
    """Returns the sources by name. They stay the same for the whole request."""
    if "views" not in request.scope:
        watches = watcher_of(request).watches
        request.scope["views"] = {name: SourceView.of(watch, utcnow()) for name, watch in watches.items()}
    return dict(request.scope["views"])


def finding_named(request: Request) -> tuple[SourceView, Finding]:
    for watched in views_of(request).values():
        if found := finding_in(watched.view.report, request.path_params["id"]):
            return watched, found
    if all(watched.is_current for watched in views_of(request).values()):
        raise HTTPException(404, "The latest scan does not show this finding: it has cleared.")
    raise HTTPException(404, "This finding is not known. It has cleared, or its source cannot be checked.")


def job_named(request: Request) -> tuple[SourceView, Job]:
    for watched in views_of(request).values():
        if job := next((job for job in watched.jobs if job_handle(job) == request.path_params["id"]), None):
            return watched, job
    raise HTTPException(404, "The latest scan does not show this job. A plain job is listed only with a finding.")


def incident_named(request: Request) -> IncidentReport:
    if report := watcher_of(request).incidents.with_id(request.path_params["id"]):
        return report
    raise HTTPException(404, "There is no such incident. One that has ended is kept only for `keep_incidents`.")


def number_in(request: Request, name: str) -> int | None:
    try:
        return int(request.query_params.get(name, ""))
    except ValueError:
        return None
