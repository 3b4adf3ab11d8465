"""What has happened and what people have decided: incidents, snoozes, retired jobs and the audit trail."""

from itertools import islice

from starlette.requests import Request
from starlette.responses import Response

from unjam.base.grouping import grouped
from unjam.board.lookup import incident_named, number_in
from unjam.board.rendering import page, views_of, watcher_of
from unjam.model.problems import problems_in
from unjam.service.incidents import IncidentReport

PAGE_SIZE = 50
LAST_PAGE = 10_000
INCIDENT_FILTERS = {"": "All", "open": "Open", "ended": "Ended"}
ENTRY_FILTERS = {"": "All", "done": "Done", "not-done": "Not done"}


def incidents(request: Request) -> Response:
    search, show = request.query_params.get("q", ""), request.query_params.get("show", "")
    number = min(max(number_in(request, "page") or 1, 1), LAST_PAGE)
    latest = watcher_of(request).incidents.latest(search, is_open={"open": True, "ended": False}.get(show))
    found = list(islice(latest, (number - 1) * PAGE_SIZE, number * PAGE_SIZE + 1))
    return page(
        request,
        "incidents.html",
        views_of(request),
        incidents=found[:PAGE_SIZE],
        number=number,
        has_older=len(found) > PAGE_SIZE,
        filters=INCIDENT_FILTERS,
        search=search,
        show=show if show in INCIDENT_FILTERS else "",
    )


def incident(request: Request) -> Response:
    return incident_page(request, incident_named(request))


def incident_page(request: Request, report: IncidentReport) -> Response:
    sources, told = views_of(request), report.incident
    watch = watcher_of(request).watch_of(told)
    watched, ids = sources[watch.source.name] if watch else None, set() if told.ended else set(told.findings)
    problems = (
        problems_in(f for f in watched.view.report.findings if f.id in ids and f.needs_attention) if watched else []
    )
    work = {fault.work for fault in told.faults.values()}
    return page(
        request,
        "incident.html",
        sources,
        incident=told,
        timeline=report.timeline,
        watched=watched,
        problems=problems,
        jobs=[job for job in watched.jobs if job.key in work] if watched else [],
    )


def muted(request: Request) -> Response:
    sources = views_of(request)
    retirees = (pair for each in sources.values() for pair in each.watch.decisions.retirees(each.watch.store))
    retirements = grouped(retirees, lambda pair: pair[1].id).values()
    return page(
        request,
        "muted.html",
        sources,
        snoozes=[(name, snooze) for name, each in sources.items() for snooze in each.watch.read_snoozes()],
        retirements=[(pairs[0][1], [job for job, _ in pairs]) for pairs in retirements],
        hidden=[finding for each in sources.values() for finding in each.view.report.hidden],
    )


def audit(request: Request) -> Response:
    watcher, search, show = watcher_of(request), request.query_params.get("q", ""), request.query_params.get("show", "")
    is_applied = {"done": True, "not-done": False}.get(show)
    entries = watcher.journal.search(search.split(), is_applied, PAGE_SIZE + 1, number_in(request, "before"))
    return page(
        request,
        "audit.html",
        views_of(request),
        entries=entries[:PAGE_SIZE],
        has_older=len(entries) > PAGE_SIZE,
        addresses={address for watch in watcher.watches.values() for address in watch.source.addresses},
        filters=ENTRY_FILTERS,
        search=search,
        show=show if show in ENTRY_FILTERS else "",
    )
