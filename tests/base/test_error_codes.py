"""Status and error codes tell errors apart. Ids, counts, times and ports do not."""

import pytest

from tests.schedulers.bullmq.staging import stage
from tests.watch.reports import failure, report
from unjam import scan
from unjam.base.text import without_identifiers
from unjam.model.problems import problems_in
from unjam.schedulers.bullmq.failures import general_form, group_of


def general_forms(error, numbers):
    """What the errors come to. BullMQ's faster way to that must agree."""
    errors = [error.replace("#", str(number)) for number in numbers]
    forms = [without_identifiers(each) for each in errors]
    assert [group_of("1", b"sync", each.encode()).reason for each in errors] == forms
    return forms


@pytest.mark.parametrize(
    "error",
    [
        "#",
        "HTTP #",
        "HTTP/1.1 #",
        "Error #",
        "Error: #",
        "HTTPError: #",
        "HTTP Error #: no",
        "Request failed with status code #",
        "Request failed (#)",
        "Response code # (no)",
        "upstream answered #",
        "the API returned a # for order 17",
        "server responded with #.",
        "# You exceeded your quota",
        "GET /orders/17: # Server Error",
        'body: {"statusCode":#,"id":17}',
        "ApiError(code=#)",
        "Zahlung für Müller: status=#",
        "Command 'sync' returned non-zero exit status #.",
        "ffmpeg exited with code #",
        "[Errno #] failed",
        "ORA-00#: failed",
        "SQLSTATE[23#]",
        "SQLSTATE 40P#",
        "E11#: failed",
        "error code: P2#",
    ],
)
def test_codes_tell_errors_apart(error):
    numbers = ("01", "02", "03") if "40P" in error else (401, 503, 429)
    assert len(set(general_forms(error, numbers))) == 3


@pytest.mark.parametrize(
    "error",
    [
        "Order # was not found",
        "Order # not found",
        "No such user: #",
        "KeyError: #",
        "Error: # is not a valid id",
        "# rows were rejected",
        "the query returned # rows",
        "timed out after # ms",
        "exit # seconds after the start",
        "connect ECONNREFUSED 10.0.0.1:#",
        "connect to http://shop:#/orders/# failed",
        "syntax error at line #",
        "Unexpected token (#)",
        "invalid postal code: #",
        "status 2026-01-01T00:00:00.#Z is stale",
        "error #.5 is over the tolerance",
        "no status for invoice A#",
    ],
)
def test_other_numbers_do_not(error):
    assert len(set(general_forms(error, (401, 503, 429, 7, 48151)))) == 1


def test_ids_beside_a_code_are_taken_out_and_masked_only_once():
    general_form.cache_clear()
    forms = general_forms("order #: status 503 after 30 ms", range(1000, 2000))
    assert set(forms) == {"order #: status 503 after # ms"}
    assert general_form.cache_info().misses == 1


def test_jobs_that_fail_with_different_statuses_are_different_problems():
    statuses = {"a": 401, "b": 429, "c": 503, "d": 503, "e": 503}
    failures = (failure(name, f"Request failed with status code {status}") for name, status in statuses.items())
    assert sorted(problem.headline for problem in problems_in(report(*failures).findings)) == [
        "3 jobs fail with the same error: c, d and e",
        "a has stopped",
        "b has stopped",
    ]


def test_failures_of_one_job_are_counted_by_status(redis_server):
    stage(
        redis_server.url,
        """const q = queue('mail');
        const w = worker(q, async job => { throw new Error(`order ${job.id}: HTTP ${job.data.status}`) });
        for (const status of [401, 503, 503, 429, 503, 401]) await q.add('receipt', { status });
        await until(() => w.failed === 6);""",
    )
    counts = {finding.evidence["reason"]: finding.count for finding in scan(redis_server.url).findings}
    assert counts == {"order #: HTTP 401": 2, "order #: HTTP 503": 3, "order #: HTTP 429": 1}
