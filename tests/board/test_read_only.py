"""The commands that a read-only board shows are run as they stand."""

import html
import re
import shlex

from tests.stores.sql.store import LOG, OUTBOX, Store, ago, ahead
from tests.watch.reports import SHOP, finding, job, repair
from tests.watch.serving import Served
from unjam.board.commands import Commands
from unjam.schedulers.registry import kinds, options
from unjam.service.sources import load_settings
from unjam.settings.file import read_config


def commands_on(page):
    return [html.unescape(text) for text in re.findall(r'class="command">.*?<pre>(.*?)</pre>', page.text, re.S)]


def test_commands_make_that_one_repair_with_the_boards_thresholds_and_undo_it(unjam, tmp_path):
    store = Store(f"sqlite:///{tmp_path}/my app.db").deploy()
    store.schedule("it's wedged", ago("20m"), status="processing")
    store.schedule("nightly", ahead("5m"))
    store.log("export", "RUNNING", ago("20m"))
    served = Served(unjam, store.url, "--max-runtime=10m", "--heartbeat", "http://127.0.0.1:1/s3cret", interval="1h")

    def run_from(path):
        [command] = commands_on(served.http.get(path))
        assert "s3cret" not in command
        unjam.in_process(*shlex.split(command)[1:], *["--yes"] * ("run-now" in command))
        return [
            store.sql(f"SELECT count(*) FROM {table} WHERE status IN ('processing', 'RUNNING')")[0][0]
            for table in (OUTBOX, LOG)
        ]

    [wedge], [orphan] = served.findings("outbox-wedge"), served.findings("orphaned-run")
    assert run_from(f"findings/{wedge['id']}") == [0, 1]
    assert run_from("audit") == [1, 1]
    assert run_from(f"findings/{orphan['id']}") == [1, 0]
    run_from(re.search(r"jobs/\w+", served.http.get("?q=nightly").text.partition("job-list")[2])[0])
    assert len(store.dump(OUTBOX)) == 3


def test_command_names_a_store_without_its_password(monkeypatch, tmp_path):
    url, config = "redis://:s3cret@cache:6379", tmp_path / "unjam.toml"
    monkeypatch.setenv("REDIS_URL", url)
    monkeypatch.delenv("DATABASE_URL", raising=False)
    config.write_text(f'[sources.shop]\nurl = "{url}"')
    sources = [load_settings(*given).sources[0] for given in ((), ([url],), ((), config))]
    commands = [Commands({s.name: s}, ()).repair(finding(source=s.name, repair=repair())) for s in sources]
    assert [command.split()[2] for command in commands] == ['"$REDIS_URL"', "'redis://:***@cache:6379'", "shop"]


def test_what_is_shown_for_a_retirement_hides_those_schedules(board, tmp_path):
    shown = board().show(job('fe"ed'), job("mail")).show(job("other", queue="other"))
    findings = shown.watch.view.report.findings
    [rules] = commands_on(shown.http.get(f"/findings/{findings[0].id}"))
    (tmp_path / "unjam.toml").write_text(rules)
    ignore = read_config(tmp_path / "unjam.toml", options(), kinds()).ignore
    assert len(findings) == 3
    assert all(any(rule.matches(each) for rule in ignore) for each in findings)
    assert not any(rule.matches(finding("missing-schedule", source=SHOP.name, job="other")) for rule in ignore)
