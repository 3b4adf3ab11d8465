from datetime import UTC, datetime

import pytest

from tests.schedulers.bullmq.staging import stage_one_failure
from tests.watch.reports import HOUR, NOON, finding
from unjam.base.errors import UnjamError
from unjam.schedulers.registry import kinds, options
from unjam.settings.file import read_config
from unjam.settings.ignore import Ignore


def rule_in(folder, text):
    (folder / "unjam.toml").write_text(f"[[ignore]]\njob = 'feed'\n{text}")
    return read_config(folder / "unjam.toml", options(), kinds()).ignore[0]


@pytest.mark.parametrize(
    ("pattern", "name", "is_hidden"),
    [
        ("sync-*", "sync-eu", True),
        ("*-eu", "sync-eu", True),
        ("sync-*", "resync-eu", False),
        ("sync-*", "SYNC-eu", False),
        ("sync[1]?", "sync[1]?", True),
        ("sync[1]?", "sync1x", False),
        ("*", None, False),
        ("*a" * 40 + "b", "a" * 400, False),
    ],
)
def test_a_star_stands_for_any_text_and_nothing_else_is_special(pattern, name, is_hidden):
    assert Ignore(job=pattern).matches(finding(job=name)) == is_hidden
    assert Ignore(queue=pattern).matches(finding(queue=name)) == is_hidden


@pytest.mark.parametrize(
    "until", ["2026-01-05T12:00:00Z", "2026-01-05T13:00:00+01:00", "2026-01-05 12:00:00", "'2026-01-05 12:00'"]
)
def test_until_is_read_in_each_of_its_spellings(tmp_path, until):
    rule = rule_in(tmp_path, f"until = {until}")
    assert [rule.has_run_out(now) for now in (NOON - HOUR / 60, NOON)] == [False, True]


@pytest.mark.parametrize("until", ["2026-01-05", "'2026-01-05'"])
def test_a_date_stands_for_its_start(tmp_path, until):
    rule, midnight = rule_in(tmp_path, f"until = {until}"), datetime(2026, 1, 5, tzinfo=UTC)
    assert [rule.has_run_out(now) for now in (midnight - HOUR, midnight)] == [False, True]


@pytest.mark.parametrize("until", ["'tomorrow'", "'2h'", "12:00:00", "true"])
def test_an_until_that_is_no_time_is_refused(tmp_path, until):
    with pytest.raises(UnjamError, match="until must be a date or a time"):
        rule_in(tmp_path, f"until = {until}")


def test_rules_that_have_run_out_or_match_in_no_source_are_said(unjam, redis_server):
    stage_one_failure(redis_server.url, name="sync-eu")
    stage_one_failure(f"{redis_server.url}/1", name="export")
    (unjam.folder / "unjam.toml").write_text(
        f"""ignore = [{{job = "sy*", until = 2999-01-01}}, {{job = "export", until = 2020-01-01}}, {{id = "7c41e0aa"}}]
        sources = {{shop = {{url = "{redis_server.url}"}}, erp = {{url = "{redis_server.url}/1"}}}}"""
    )
    report = unjam.in_process("scan", "--json").json()
    assert [found["job"] for found in report["findings"]] == ["export"]
    run_out, unmatched = report["notes"]
    assert run_out.startswith('The [[ignore]] with job = "export" expired at 2020-01-01T00:00:00Z')
    assert 'id = "7c41e0aa" matches no finding. An id changes with the name of its source' in unmatched
    assert "7c41e0aa" in unjam.in_process("scan").stdout
    redis_server.kill()
    assert unjam.in_process("scan", "--json").json()["notes"] == [run_out]
