import json
import os
import pty
import subprocess

import pytest

from tests.schedulers.bullmq.staging import stage_one_failure
from tests.support.scenes import Scene
from unjam import scan
from unjam.schedulers.registry import kinds
from unjam.terminal.commands import fix_command

HOSTILE = "\x1b]0;title\x07\x1b[2J[bold red]loud[/] :smile: \u202eright\rgone"


def on_a_terminal(unjam, *words):
    reading_end, terminal = pty.openpty()
    process = unjam.start(*words, env={"TERM": "xterm", "NO_COLOR": ""}, stdout=terminal, stderr=subprocess.DEVNULL)
    process.wait(60)
    output = os.read(reading_end, 65536).decode()
    for end in (reading_end, terminal):
        os.close(end)
    return output


def test_text_from_a_store_stays_text_in_a_pipe_and_on_a_terminal(redis_server, unjam):
    stage_one_failure(redis_server.url, name=HOSTILE, reason=f"{HOSTILE} at postgres://app:hunter2@db/shop")
    piped, shown = unjam("scan", redis_server.url).stdout, on_a_terminal(unjam, "scan", redis_server.url)
    assert "\x1b" not in piped
    assert "\x1b[1" in shown
    for output in (piped, shown):
        assert r"\x1b[2J[bold red]loud[/] :smile: \u202eright" in output
        assert not any(danger in output for danger in ("\x1b]", "\x1b[2J", "\x07", "\u202e", "hunter2"))


@pytest.mark.parametrize(
    "reason",
    [
        "cannot reach postgres://app:sesame!@db/shop",
        "GET https://api.example.com/v1?token=sesame failed",
        "login failed for Server=db;Password=sesame;Database=shop",
        'refused {"user":"app","password":"sesame"}',
    ],
)
def test_a_password_in_a_failure_reason_is_in_no_part_of_the_report(redis_server, reason):
    stage_one_failure(redis_server.url, reason=reason)
    report = json.dumps(scan(redis_server.url).to_json())
    assert "***" in report
    assert "sesame" not in report


def test_a_report_fits_80_columns_and_tells_the_cause_before_its_victims_and_the_schedules(redis_server, unjam):
    with Scene("medusa/2.23.1-hang", redis_server.url):
        output = unjam("scan", redis_server.url, "--grace", "20s", "--max-runtime", "20s", env={"COLUMNS": "80"}).stdout
    assert max(map(len, output.splitlines())) <= 80
    landmarks = [
        "export-feed has been running",
        "Because of it:",
        "heartbeat has been due",
        "LAST SUCCESS",
        "Not checked",
    ]
    assert [output.index(landmark) for landmark in landmarks] == sorted(output.index(text) for text in landmarks)


def test_an_ascii_terminal_gets_escapes_and_no_crash(redis_server, unjam):
    stage_one_failure(redis_server.url, name="größe")
    result = unjam("scan", redis_server.url, env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, r"gr\xf6\xdfe failed" in result.stdout) == (1, True)


def test_the_suggested_command_keeps_sources_and_thresholds_and_hides_the_password():
    words = ["redis://:pw@cache", "--json", "--grace", "2s", "--also=no-worker", "--job", "x", "--queue", "a b"]
    assert fix_command(words) == "unjam fix 'redis://:***@cache' --grace 2s --queue 'a b'"


@pytest.mark.parametrize("typed", ["blocked-job-id", " Blocked_Job_ID "])
def test_explain_gives_meaning_repair_and_lasting_fix(unjam, typed):
    result = unjam("explain", typed)
    assert result.returncode == 0
    assert all(part in result.stdout for part in ("What it means", "Repair", "Lasting fix", "deduplication"))


def test_explain_lists_every_kind(unjam):
    assert [line.split()[0] for line in unjam("explain").stdout.splitlines() if line[0] != " "] == list(kinds())


def test_a_scan_of_redis_imports_no_sql_web_or_parser_library(redis_server, unjam):
    stage_one_failure(redis_server.url)
    imported = unjam("scan", redis_server.url, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " hiredis" in imported
    assert not [name for name in ("sqlalchemy", "starlette", "jinja2", "apprise", "tree_sitter") if name in imported]
