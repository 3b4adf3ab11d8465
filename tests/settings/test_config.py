from datetime import timedelta

import pytest

from tests.schedulers.bullmq.staging import kinds_in, stage, stage_one_failure
from unjam import UnjamError, scan
from unjam.base.clock import format_duration, parse_duration
from unjam.service.sources import load_settings

CONFIG = """
grace = "2m"

[sources.shop]
url_env = "SHOP_REDIS"
max_runtime = "1h30m"
app_dir = "shop"

[sources.shop.jobs.export-feed]
grace = "10m"

[sources."größe"]
url = "sqlite:///app.db"
grace = "5s"
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_REDIS", "redis://:hunter2@cache")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "unjam.toml"


@pytest.mark.parametrize(
    "saved",
    [CONFIG.encode(), CONFIG.encode("utf-8-sig"), CONFIG.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["plain", "bom", "notepad"],
)
def test_sources_thresholds_and_paths_are_read_however_the_file_was_saved(config, saved):
    config.write_bytes(saved)
    shop, other = load_settings(config=config).sources
    assert (shop.name, shop.url, shop.options["app_dir"]) == ("shop", "redis://:hunter2@cache", config.parent / "shop")
    assert (shop.grace_for("sync"), shop.grace_for("export-feed")) == (timedelta(minutes=2), timedelta(minutes=10))
    assert shop.max_runtime_for("export-feed") == timedelta(minutes=90)
    assert (other.name, other.grace_for(), other.max_runtime_for()) == ("größe", timedelta(seconds=5), None)
    assert "hunter2" not in repr(shop)


def test_the_command_line_overrules_the_file_except_for_single_jobs(config):
    config.write_text(CONFIG)
    (shop,) = load_settings(["shop"], grace=timedelta(seconds=1)).sources
    assert (shop.grace_for("sync"), shop.grace_for("export-feed")) == (timedelta(seconds=1), timedelta(minutes=10))


def test_the_url_of_a_configured_source_gets_its_name_and_thresholds(config):
    config.write_text(CONFIG)
    (shop,) = load_settings(["redis://admin:pw@cache:6379/0"]).sources
    assert (shop.name, shop.url, shop.max_runtime) == ("shop", "redis://admin:pw@cache:6379/0", timedelta(minutes=90))


def test_without_urls_or_a_file_the_environment_is_used(config, monkeypatch):
    monkeypatch.setenv("REDIS_URL", '"redis://cache:6380/2"')
    monkeypatch.setenv("DATABASE_URL", "sqlite:///data/app.db")
    assert [source.name for source in load_settings().sources] == ["cache:6380/2", "app.db"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'garce = "2m"', "unknown key `garce`"),
        (b'[sources.shop]\nurl = "redis://a"\n[sources.shop.jobs.x]\nmax-runtime = "2m"', "unknown key `max-runtime`"),
        (b"grace = 60", "grace: '60' is not a duration"),
        (b'[sources.a]\nurl = "redis://a"\n[sources.b]\nurl = "redis://b"\ngrace = "soon"', "sources.b.grace: 'soon'"),
        (b'[sources."my shop".jobs.x]\ntimezone = "CEST"', 'sources."my shop".jobs.x.timezone: '),
        (b'[sources.shop.queue.mail]\non_demand = "yes"', "sources.shop.queue.mail.on_demand: Expected `bool`"),
        (b'[sources.shop.jobs.x]\ncron = "0 3 * * *"\nevery = "1h"', "sources.shop.jobs.x: give either"),
        (b'[[ignore]]\njob = "a"\n[[ignore]]\njob = 3', "ignore (number 2).job: Expected"),
        (b"[[sources.db.run_tables]]\ntable = 3", "sources.db.run_tables (number 1).table: "),
        (b'timezone = "CEST"', "'CEST' is not a time zone"),
        (b'[[ignore]]\nkind = "no-workers"', "did you mean no-worker?"),
        (b'[[ignore]]\nreason = "noise"', "would hide every finding"),
        (b'[sources.shop]\nurl_env = "NOT_SET"', "NOT_SET, which is not set"),
        (b'[sources.shop]\nurl_env = "redis://:hunter2@cache"', "which is not set"),
        (b'[sources.shop]\nqueues = ["mail"]', "needs one of url, url_env"),
        (b'[sources.shop]\nurl = "redis://a"\nqueues = "mail"', "queues"),
        (b"[sources.shop]\nurl = redis://:hunter2@cache", "line 2"),
        (CONFIG.encode("utf-16"), "save it as UTF-8"),
        (CONFIG.encode("cp1252"), "save it as UTF-8"),
        (b"#" * (1024 * 1024 + 1), "limit of 1 MiB"),
        (b"".join(b'[sources.s%d]\nurl = "redis://a"\n' % n for n in range(101)), "limit of 100 sources"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_the_file_is_named(config, content, cause):
    config.write_bytes(content)
    with pytest.raises(UnjamError) as raised:
        load_settings()
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_job_that_must_exist_is_missed_even_on_an_emptied_redis(config, redis_server):
    config.write_text(f'[sources.shop]\nurl = "{redis_server.url}"\nexpect = ["nightly", "weekly"]')
    stage(redis_server.url, "await schedule(queue('cron'), 'nightly', daily())")
    assert [(finding.kind, finding.job) for finding in scan().findings] == [("missing-schedule", "weekly")]
    redis_server.client.flushall()
    report = scan()
    assert (report.exit_status, [job.status for job in report.jobs]) == (1, ["missing", "missing"])


def test_an_ignored_finding_is_hidden_and_counted(config, redis_server):
    stage_one_failure(redis_server.url)
    stage_one_failure(redis_server.url, queue="billing")
    config.write_text('[[ignore]]\nkind = "exhausted-retries"\nqueue = "mail"\nreason = "bounces"')
    report = scan(redis_server.url)
    assert (kinds_in(report), report.findings[0].queue) == (["exhausted-retries"], "billing")
    assert report.sources[0].not_checked == ("1 finding hidden by [[ignore]] in the configuration.",)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("2s", 2), ("90m", 5400), ("1h30m", 5400), (" 1H 30M ", 5400), ("1.5h", 5400), ("2 days", 172800)],
)
def test_durations_as_people_type_them(typed, seconds):
    assert parse_duration(typed) == timedelta(seconds=seconds)


@pytest.mark.parametrize("typed", ["", "60", "1:30", "-5m", "soon", "1,5h", "nan", "inf", "99999d", "9" * 400 + "s"])
def test_a_duration_that_could_be_misread_is_refused(typed):
    with pytest.raises(UnjamError, match="not a duration"):
        parse_duration(typed)


@pytest.mark.parametrize(
    ("seconds", "shown"), [(0, "0s"), (0.25, "250ms"), (90, "1m 30s"), (3600, "1h"), (162_000, "1d 21h")]
)
def test_durations_are_shown_in_their_two_largest_units(seconds, shown):
    assert format_duration(timedelta(seconds=seconds)) == shown
