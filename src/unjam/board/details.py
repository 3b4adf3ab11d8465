"""Keeps jobs' details, so that a page that refreshes itself costs the store one read a round."""

from datetime import datetime
from threading import Lock

from starlette.requests import Request

from unjam.base.text import without_identifiers
from unjam.board.overview import SourceView, job_handle
from unjam.model.detail import Error, JobDetail
from unjam.model.problems import error_of
from unjam.model.report import Finding, Job
from unjam.service.details import detail_of
from unjam.service.showing import job_about

MAX_KEPT = 50


class Details:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[datetime | None, JobDetail]] = {}
        self._lock = Lock()

    def of(self, job: Job, watched: SourceView) -> JobDetail:
        handle, kept = job_handle(job), self._kept.get(job_handle(job))
        if kept and kept[0] == watched.view.at:
            return kept[1]
        detail = detail_of(job, watched.impact, watched.watch.session)
        with self._lock:
            self._kept[handle] = watched.view.at, detail
            if len(self._kept) > MAX_KEPT:
                del self._kept[next(iter(self._kept))]
        return detail

    def error_behind(self, finding: Finding, watched: SourceView) -> Error | None:
        """The one that the finding quotes, if its stack trace is kept."""
        quoted = without_identifiers(error_of(finding) or "")
        job = job_about(finding, watched.impact) if quoted else None
        errors = self.of(job, watched).errors if job else []
        return next((e for e in errors if e.stack and without_identifiers(e.message) == quoted), None)


def details_of(request: Request) -> Details:
    details: Details = request.app.state.details
    return details
