"""`scan` in a pipeline or a crontab: `--fail-on`, `--job`, `init` and `--help`."""

import re
import tomllib

import pytest

from tests.schedulers.bullmq.staging import stage, stage_one_failure
from tests.support.servers import RedisServer
from unjam.__main__ import COMMANDS

TWO_SCHEDULES = """
    await schedule(queue('reports'), 'digest', daily());
    const q = queue('billing');
    await q.pause();
    await schedule(q, 'invoices', {every: 1000});
"""


def test_fail_on_critical_lets_a_warning_pass_and_not_an_unread_source(redis_server, unjam):
    stage_one_failure(redis_server.url)
    assert unjam.in_process("scan", redis_server.url).returncode == 1
    tolerant = unjam.in_process("scan", redis_server.url, "--fail-on", "critical")
    assert (tolerant.returncode, "receipt failed" in tolerant.stdout) == (0, True)
    assert unjam.in_process("scan", redis_server.url, "unix:///none", "--fail-on", "critical").returncode == 2


def test_job_keeps_what_stops_that_job_and_nothing_else(redis_server, unjam):
    stage(redis_server.url, TWO_SCHEDULES + "await sleep(2200)")

    def scan(job, *flags):
        return unjam("scan", redis_server.url, "--grace", "1s", "--job", job, *flags)

    healthy, stopped, misspelt = (
        scan("digest", "--json"),
        scan("invoices", "--json", "--fail-on", "critical"),
        scan("digets"),
    )
    assert (healthy.returncode, [job["name"] for job in healthy.json()["jobs"]]) == (0, ["digest"])
    assert (stopped.returncode, [finding["queue"] for finding in stopped.json()["findings"]]) == (1, ["billing"])
    assert (misspelt.returncode, "did you mean digest?" in misspelt.stderr) == (2, True)


def test_init_expects_todays_schedules_stores_no_password_and_overwrites_nothing(unjam):
    with RedisServer("--requirepass", "hunter2", password="hunter2") as server:
        url = f"redis://:hunter2@127.0.0.1:{server.port}"
        stage(url, TWO_SCHEDULES)
        told = unjam.in_process("init", url, "--deadline", "1h").stdout
        text = (unjam.folder / "unjam.toml").read_text()
        (source,) = tomllib.loads(text)["sources"].values()
        assert ("hunter2" in text, source["expect"], source["deadline"]) == (False, ["digest", "invoices"], "3600s")
        assert source["url_env"] in told

        env = {source["url_env"]: url}
        assert unjam("init", url, env=env).returncode == 2
        assert (unjam.folder / "unjam.toml").read_text() == text
        server.client.delete(*server.client.keys("bull:reports:*"))
        findings = unjam.in_process("scan", "--json", env=env).json()["findings"]
    assert ("missing-schedule", "digest") in [(finding["kind"], finding["job"]) for finding in findings]


def test_init_writes_nothing_when_a_source_cannot_be_read(unjam):
    assert unjam.in_process("init", "unix:///none").returncode == 2
    assert not (unjam.folder / "unjam.toml").exists()


def test_a_config_without_sources_is_an_error_unless_a_url_is_given(redis_server, unjam):
    (unjam.folder / "other.toml").write_text('grace = "2m"')

    result = unjam("scan", "--config", "other.toml", env={"REDIS_URL": redis_server.url})

    assert (result.returncode, result.stdout) == (2, "")
    assert "other.toml has no source: give a URL, or add [sources.NAME]" in result.stderr
    [source] = unjam.in_process("scan", redis_server.url, "--config", "other.toml", "--json").json()["sources"]
    assert source["url"] == redis_server.url


@pytest.mark.parametrize("command", [[], *([name.replace("_", "-")] for name in COMMANDS)], ids="".join)
def test_help_shows_no_python_and_cuts_nothing_off(unjam, command):
    result = unjam.in_process(*command, "-h")
    assert (result.returncode, "Usage: " in result.stdout) == (0, True)
    assert not re.search(r"<\w+[>\[]|x[<>]=|\[\[URL|[{}]|[a-z,;]\.\.\.$", result.stdout, re.MULTILINE)


def test_the_shell_completes_commands_and_options(unjam):
    def completed(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" ")), "_UNJAM_COMPLETE": "complete_bash"}
        return unjam(env=words).stdout.split()

    assert (completed("unjam sc"), completed("unjam scan --fail")) == (["scan"], ["--fail-on"])
