"""From the alert to the hand-over: Chromium, a real nginx, a PostgreSQL state, and real BullMQ."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.board.browsing import follow, press, visit
from tests.schedulers.bullmq.staging import PRELUDE, stage
from tests.support.nginx import nginx
from tests.support.scenes import Script
from tests.support.waiting import wait_until
from tests.watch.receiver import Receiver
from tests.watch.serving import Served, add_daily_schedules, form_at, message_in

# A stand-in for a single sign-on, which sends whoever has no session to its login page.
PROXY = """
location = /jobs/sign-in {{ return 200 "Sign in"; }}
location /jobs/ {{
    if ($cookie_session = "") {{ return 302 /jobs/sign-in; }}
    if ($cookie_session = "refused") {{ return 401; }}
    proxy_pass {board};
    proxy_set_header X-Forwarded-User $cookie_session;
    proxy_set_header X-Forwarded-For $remote_addr;
}}"""
CONFIG = '[serve]\nuser_header = "X-Forwarded-User"\npassword = "sesame"\npublic_url = "http://ops.invalid/jobs"\n'
APP = """const q = queue('billing');
const w = worker(q, async function chargeCard(job) {
  if (!(await outside.get('mended'))) throw new Error('the bank answered 503');
  await outside.rpush('ran', job.id);
});
await schedule(q, 'nightly', daily());
for (let n = 0; n < 25; n++) await q.add('charge', { card: 'payload-4711' });
await until(() => w.failed === 25);
say({});"""


def test_night_on_call_behind_nginx_under_the_sub_path_jobs(browser, unjam, redis_server, postgres_url):
    (unjam.folder / "unjam.toml").write_text(CONFIG)
    with Script(PRELUDE + APP, redis_server.url) as app, Receiver() as pager:
        app.read()
        options = {"env": {"UNJAM_STATE": postgres_url}, "auth": ("probe", "sesame")}
        served = Served(unjam, redis_server.url, "--allow-repairs", "--alert", pager.url, **options)
        [finding] = served.findings()
        link = re.search(r"http://ops.invalid(\S+)", wait_until(lambda: pager.alerts)[0]["message"])[1]
        with nginx(PROXY.format(board=served.url)) as proxy:

            def session(value):
                return [{"name": "session", "value": value, "url": proxy}]

            with visit(browser, SimpleNamespace(url=f"{proxy}/jobs/"), cookies=session("dana")) as page:
                main = page.get_by_role("main")
                page.goto(proxy + link)
                expect(page.get_by_role("group", name="Stack trace")).to_contain_text("chargeCard")
                page.get_by_role("button", name="Snooze").click()
                page.get_by_label("Reason").fill("The bank knows")
                page.keyboard.press("Enter")
                expect(page.locator(".snoozed")).to_contain_text("by dana: The bank knows")

                follow(page.get_by_role("link", name="charge", exact=True))
                expect(page.get_by_role("img", name="The durations of 25 runs")).to_be_visible()
                assert "payload-4711" not in page.content()
                redis_server.client.set("mended", 1)
                press(page, main, "Retry", "charge", "Run 25 failed jobs of charge again")
                page.goto(f"{proxy}/jobs/?q=nightly")
                press(page, main, "Run now", "nightly", "once more")
                wait_until(lambda: redis_server.client.llen("ran") == 26)

                page.goto(f"{proxy}/jobs/findings/{finding['id']}")
                expect(page).to_have_url(proxy + link)
                expect(page).to_have_title(re.compile("^Recovered"))
                expect(page.locator(".timeline")).to_contain_text(
                    re.compile("Sent to.*dana: Snooze.*dana: Done: Run 25", re.S)
                )

                for value in ("", "refused"):
                    page.context.add_cookies(session(value))
                    expect(page.get_by_role("alert")).to_contain_text("Your login has expired")
                    page.context.add_cookies(session("dana"))
                    expect(page.get_by_role("alert")).to_have_count(0)
                served.stop()
                expect(page.get_by_role("alert")).to_contain_text("unjam does not answer")
    assert len(set(redis_server.client.lrange("ran", 0, -1))) == redis_server.client.llen("ran") == 26


@pytest.mark.soak
def test_form_that_was_sent_is_refused_by_a_replica_and_after_a_restart(unjam, redis_server, postgres_url):
    add_daily_schedules(redis_server.url, "nightly")
    first, replica = (
        Served(unjam, redis_server.url, "--allow-repairs", env={"UNJAM_STATE": postgres_url}) for _ in "12"
    )
    path = re.search(r"jobs/\w+/run", first.http.get("").text)[0]
    form = form_at(first.http, path)
    assert first.http.post(path, data=form).status_code == 200
    first.stop()
    for other in (replica, Served(unjam, redis_server.url, "--allow-repairs", env={"UNJAM_STATE": postgres_url})):
        other.http.cookies["unjam_csrf"] = form["token"]
        assert "already been sent" in message_in(other.http.post(path, data=form))
    assert redis_server.client.llen("bull:cron:wait") == 1


def test_retry_all_takes_like_findings_of_several_queues_and_nothing_that_failed_since(unjam, redis_server):
    def fail(*jobs):
        stage(
            redis_server.url,
            f"""for (const [name, job] of {[list(each) for each in jobs]}) {{
              const q = queue(name), w = worker(q, async () => {{ throw new Error('the database is down') }});
              await q.add(job, {{}});
              await until(() => w.failed);
              await w.close();
            }}""",
        )

    fail(("eu", "sync"), ("eu", "mail"), ("us", "sync"))
    served = Served(unjam, redis_server.url, "--allow-repairs", interval="1h")
    [path] = re.findall(r"findings/\w+/retry\?alike", served.http.get("").text)
    form = form_at(served.http, path)
    redis_server.client.zrem("bull:eu:failed", "1")
    redis_server.client.delete("bull:eu:1")
    fail(("us", "sync"))
    assert message_in(served.http.post(path, data=form)).count("Done: Run 1 failed job") == 2
    assert [redis_server.client.lrange(f"bull:{queue}:wait", 0, -1) for queue in ("eu", "us")] == [["2"], ["1"]]
    assert redis_server.client.zrange("bull:us:failed", 0, -1) == ["2"]
