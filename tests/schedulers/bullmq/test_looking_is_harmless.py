"""A scan writes nothing, reads no payload that it does not need, and says what a restricted user cannot see."""

import pytest

from tests.schedulers.bullmq.redis.store import add_failures
from tests.schedulers.bullmq.staging import kinds_in, stage, stage_one_failure
from tests.support.monitor import Monitor
from tests.support.scenes import Scene
from unjam import scan

READ_ONLY = ("+@read", "+@connection", "-@dangerous")


def url_of_user(server, *rights, keys="~*"):
    server.client.execute_command("ACL", "SETUSER", "oncall", "on", ">secret", keys, *rights)
    return server.url.replace("//", "//oncall:secret@")


@pytest.mark.parametrize("scene", ["bullmq/parent-child-failed", "medusa/2.23.1-chain-broken"])
def test_a_scan_sends_no_write_and_no_script_and_leaves_no_file(redis_server, unjam, tmp_path, scene):
    with Scene(scene, redis_server.url), Monitor(redis_server) as monitor:
        result = unjam("scan", redis_server.url, "--grace", "2s", env={"HOME": str(tmp_path)})
    assert result.returncode == 1
    assert len(monitor.commands) > 20
    assert monitor.writes == []
    assert not [command for command in monitor.commands if command[0].upper().startswith(("EVAL", "KEYS", "MULTI"))]
    assert list(tmp_path.iterdir()) == []


def test_no_payload_is_read_unless_two_schedules_share_a_name(redis_server):
    stage_one_failure(redis_server.url)
    stage(redis_server.url, "const q = queue('cron'); await schedule(q, 'nightly', daily()); await q.add('x', {})")
    with Monitor(redis_server) as monitor:
        scan(redis_server.url)
    reads = [command for command in monitor.commands if command[0].upper() in ("HGET", "HMGET", "HGETALL")]
    assert reads
    assert not [read for read in reads if read[0].upper() == "HGETALL" or {"data", "returnvalue"} & set(read)]


def test_a_read_only_user_is_told_what_is_hidden_and_three_more_grants_show_everything(redis_server):
    stage(redis_server.url, "await queue('mail').add('receipt', {}); await sleep(300)")
    report = scan(url_of_user(redis_server, *READ_ONLY), grace="200ms")
    assert kinds_in(report) == ["pending-too-long"]
    hidden = sorted(note.partition(":")[0] for note in report.sources[0].not_checked)
    assert hidden == ["Memory and the eviction policy", "The server's clock", "Workers"]

    report = scan(url_of_user(redis_server, *READ_ONLY, "+time", "+info", "+client|list"), grace="200ms")
    assert (kinds_in(report), report.sources[0].not_checked) == (["no-worker"], ())


def test_queues_that_the_user_may_not_read_are_named(redis_server):
    for queue in ("mail", "billing"):
        add_failures(redis_server.client, 1, base=f"bull:{queue}:")
    report = scan(url_of_user(redis_server, "+@all", keys="~bull:mail:*"))
    assert [finding.queue for finding in report.findings] == ["mail"]
    assert report.sources[0].not_checked == ("The user may not read the keys of billing.",)


def test_a_job_that_must_exist_is_not_called_missing_while_a_queue_is_denied(redis_server, tmp_path):
    stage(redis_server.url, "await queue('mail').add('x', {}); await schedule(queue('cron'), 'nightly', daily())")
    url, config = url_of_user(redis_server, "+@all", keys="~bull:mail:*"), tmp_path / "unjam.toml"
    config.write_text(f'[sources.shop]\nurl = "{url}"\nexpect = ["nightly"]')
    report = scan(config=config)
    assert report.findings == ()
    assert report.sources[0].error.startswith("could not check nightly under `expect`")


@pytest.mark.parametrize("denied", ["-scan", "-hmget", "-zrevrange", "-xrevrange"])
def test_a_denied_read_command_is_an_error_that_names_it(redis_server, denied):
    add_failures(redis_server.client, 1)
    report = scan(url_of_user(redis_server, "+@all", denied))
    assert report.exit_status == 2
    assert denied[1:] in report.sources[0].error
