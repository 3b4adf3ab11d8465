import signal
import socket

import pytest

from tests.support.ports import free_port
from tests.support.servers import RedisServer
from tests.watch.serving import Served, add_daily_schedules


@pytest.mark.parametrize(
    ("arguments", "table", "cause"),
    [
        (["--host", "0.0.0.0"], "", "set UNJAM_PASSWORD"),
        (["--auto-fix", "outbox-wedge"], "", "outbox-wedge has no safe repair"),
        (["--interval", "0s"], "", "at least 0.1s"),
        (["--alert", "slak://s3cret"], "", "alert URL 1 is not one that Apprise can use"),
        (["--heartbeat", "ping.example/s3cret"], "", "heartbeat_url must be an http"),
        ([], "interval = 30", "not a duration"),
        ([], 'alert_urls = "slack://s3cret"', "serve.alert_urls"),
        ([], 'trusted_proxies = ["proxy"]', "not an address"),
        ([], "pasword = 's3cret'", "unknown key `pasword`"),
    ],
)
def test_wrong_setting_is_one_line_without_secrets(unjam, arguments, table, cause):
    (unjam.folder / "unjam.toml").write_text(f"[serve]\n{table}")
    result = unjam("serve", "sqlite:///absent.db", "--port", "0", *arguments, timeout=30)
    assert (result.returncode, result.stdout, len(result.errors.splitlines())) == (2, "", 1)
    assert cause in result.stderr
    assert "s3cret" not in result.stderr


def test_port_in_use_is_one_line(unjam):
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        result = unjam("serve", "sqlite:///absent.db", "--port", taken.getsockname()[1])
    assert (result.returncode, len(result.errors.splitlines())) == (2, 1)
    assert "already in use" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_stops_it_cleanly(unjam, number):
    served = Served(unjam, "sqlite:///absent.db", is_forked=False)
    served.process.send_signal(number)
    assert served.process.wait(30) == 0
    assert "Traceback" not in served.log


def test_report_is_the_scans_and_no_password_is_served(unjam):
    with RedisServer("--requirepass", "s3cret", password="s3cret") as server:
        url = f"redis://:s3cret@127.0.0.1:{server.port}"
        add_daily_schedules(url, "nightly")
        served = Served(unjam, url, env={"UNJAM_PASSWORD": "open sesame\n"}, auth=("dana", "open sesame"))
        assert served.report() | {"scanned_at": None} == unjam("scan", url, "--json").json() | {"scanned_at": None}
        assert served.http.get("", auth=None).status_code == 401
    served.wait_for_rounds(2)
    assert "s3cret" not in "".join(served.http.get(path).text for path in ("", "metrics", "api/report")) + served.log
