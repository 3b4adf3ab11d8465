"""Each scheduler's jobs and findings get their pages, and `unjam show`, from the facts alone."""

import re
from types import SimpleNamespace

import pytest

from tests.support.recordings import recorded, replay, usual_release
from unjam.model.detail import Shown
from unjam.service.details import detail_of
from unjam.service.impact import Impact
from unjam.terminal.detail import print_shown


@pytest.mark.soak
@pytest.mark.parametrize("name", sorted({name for name, _ in recorded()}))
def test_every_job_and_finding_has_a_page_and_each_finding_is_on_its_jobs_page(name, board, tmp_path, capsys):
    rules = {}
    _, report = replay(name, usual_release(name), tmp_path, rules)
    shown = board(source=next(iter(rules.values())).source)
    session, impact = shown.watch.session, Impact(report)
    session.scan, session.last_rules = lambda watching: report, rules
    session.scheduler = lambda system: SimpleNamespace(past_runs=lambda facts, job: (), can_retry=True)
    shown.watch.round()

    paths = set(re.findall(r'href="\./((?:jobs|findings)/\w+)', shown.http.get("/").text))
    assert {shown.http.get(path).status_code for path in ("/", *paths)} == {200}
    for job in (*report.jobs, *impact.unscheduled):
        detail = detail_of(job, impact, session)
        print_shown(Shown(report=report, findings=detail.findings, detail=detail), "unjam fix")
    printed = capsys.readouterr().out
    assert [f.summary for f in report.findings if f.job and f.id not in printed] == []
