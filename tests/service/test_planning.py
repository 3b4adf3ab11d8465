import pytest

from unjam.base.clock import utcnow
from unjam.base.errors import UnjamError
from unjam.model.repair import Repair
from unjam.model.report import Finding, Report, SourceReport
from unjam.service.planning import plan


def finding(kind, job, safety=None, ids=()):
    repair = safety and Repair(action="act", safety=safety, change="", stakes="")
    return Finding(kind=kind, severity="warning", source="s", job=job, ids=ids, summary="", repair=repair)


BLOCKED = finding("blocked-job-id", "sum", "safe", ids=("cohort-1",))
DANGLING = finding("dangling-reference", "mail", "safe")
FAILED = finding("exhausted-retries", "mail", "confirm")
PAUSED = finding("queue-paused", None, "confirm")
HUNG = finding("stuck-active", "feed")
YOUNG = finding("orphaned-run", "import", "confirm")
REPORT = Report(
    scanned_at=utcnow(),
    sources=(SourceReport(name="s", url=""),),
    findings=(BLOCKED, DANGLING, FAILED, PAUSED, HUNG),
    optional_repairs=(YOUNG,),
)


@pytest.mark.parametrize(
    ("asked", "steps", "held"),
    [
        ({}, (BLOCKED, DANGLING), (FAILED, PAUSED)),
        ({"also": ["Queue_Paused"]}, (BLOCKED, DANGLING, PAUSED), (FAILED,)),
        ({"also": [FAILED.id]}, (BLOCKED, DANGLING, FAILED), (PAUSED,)),
        ({"only": ["queue-paused"]}, (), (PAUSED,)),
        ({"only": ["blocked-job-id"], "also": ["queue-paused"]}, (BLOCKED, PAUSED), ()),
        ({"jobs": ["mail"]}, (DANGLING,), (FAILED,)),
        ({"jobs": ["cohort-1"]}, (BLOCKED,), ()),
        ({"jobs": ["import"], "also": ["orphaned-run"]}, (YOUNG,), ()),
        ({"also": [YOUNG.id]}, (BLOCKED, DANGLING, YOUNG), (FAILED, PAUSED)),
    ],
)
def test_plan_holds_the_safe_repairs_and_those_that_are_named(asked, steps, held):
    result = plan(REPORT, **asked)
    assert (result.steps, result.held, result.notes) == (steps, held, ())


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"also": ["orphaned-run"]}, "No finding matches orphaned-run"),
        ({"jobs": ["import"]}, "No finding is about the job import"),
        ({"also": ["stuck-active"]}, "stuck-active has no repair"),
        ({"also": ["queue-paused"], "jobs": ["sum"]}, "No finding of that job matches queue-paused"),
    ],
)
def test_request_that_adds_nothing_is_said(asked, said):
    result = plan(REPORT, **asked)
    assert all(step.repair.safety == "safe" for step in result.steps)
    assert said in "".join(result.notes)


@pytest.mark.parametrize("asked", [{"also": ["all"]}, {"also": [""]}, {"also": ["0badc0de"]}, {"only": [FAILED.id]}])
def test_unknown_kind_or_id_is_a_usage_error(asked):
    with pytest.raises(UnjamError):
        plan(REPORT, **asked)
