"""`unjam retry` says so where a scheduler has no retry."""

import pytest

from tests.schedulers.bullmq.redis.store import add_failures
from unjam import scan
from unjam.base.errors import Refused


@pytest.mark.parametrize("choice", [("--job", "backup"), ("--job", "other", "--json"), ("--since", "1h")])
def test_plug_in_without_it(install, app, unjam, choice):
    install()
    with pytest.raises(Refused, match=r"unjam cannot retry the jobs of .*Timers.*: run them again"):
        unjam.in_process("retry", app.url, *choice, "--yes")


def test_finding_of_such_a_scheduler(install, app, unjam):
    install()
    (finding,) = scan(app.url).findings
    with pytest.raises(Refused, match="cannot retry the jobs of Timers"):
        unjam.in_process("retry", app.url, "--finding", finding.id, "--yes")


def test_mapping(app, unjam):
    app.sql("CREATE TABLE apscheduler_jobs (id text, next_run_time real)")
    app.sql("INSERT INTO apscheduler_jobs VALUES ('sync', NULL)")
    with pytest.raises(Refused, match="cannot retry the jobs of APScheduler:"):
        unjam.in_process("retry", app.url, "--job", "sync", "--yes")


def test_beside_a_scheduler_that_has_it(install, app, redis_server, unjam):
    install()
    add_failures(redis_server.client, 2)
    with pytest.raises(Refused, match="cannot retry the jobs of Timers"):
        unjam.in_process("retry", app.url, redis_server.url, "--job", "backup", "--yes")
    by_name = unjam.in_process("retry", app.url, redis_server.url, "--job", "mail", "--limit", "1", "--yes")
    the_rest = unjam.in_process("retry", app.url, redis_server.url, "--since", "1d", "--yes")
    assert (by_name.returncode, the_rest.returncode) == (0, 0)
    assert ("cannot retry" in by_name.stdout, "cannot retry" in the_rest.stdout) == (False, True)
