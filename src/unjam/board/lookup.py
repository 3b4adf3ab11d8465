"""Finds what a path names, or answers 404."""

from starlette.exceptions import HTTPException
from starlette.requests import Request

from unjam.board.overview import SourceView, job_handle
from unjam.board.rendering import watcher_of
from unjam.model.report import Finding, Job
from unjam.service.incidents import IncidentReport
from unjam.watch.orders import finding_in


def finding_named(request: Request, sources: dict[str, SourceView]) -> tuple[SourceView, Finding]:
    for watched in sources.values():
        if found := finding_in(watched.view.report, request.path_params["id"]):
            return watched, found
    if all(watched.is_current for watched in sources.values()):
        raise HTTPException(404, "The latest scan does not show this finding: it has cleared.")
    raise HTTPException(404, "This finding is not known. It has cleared, or its source cannot be checked.")


def job_named(request: Request, sources: dict[str, SourceView]) -> tuple[SourceView, Job]:
    for watched in sources.values():
        if job := next((job for job in watched.jobs if job_handle(job) == request.path_params["id"]), None):
            return watched, job
    raise HTTPException(
        404, "The latest scan does not show this job. One without a schedule is listed only while it has a finding."
    )


def incident_named(request: Request) -> IncidentReport:
    if report := watcher_of(request).incidents.with_id(request.path_params["id"]):
        return report
    raise HTTPException(404, "There is no such incident. One that has ended is kept only for `keep_incidents`.")


def number_in(request: Request, name: str) -> int | None:
    try:
        return int(request.query_params.get(name, ""))
    except ValueError:
        return None
