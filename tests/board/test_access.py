import re
from urllib.parse import urljoin

import pytest

from tests.watch.reports import finding, job, repair
from tests.watch.serving import form_at
from unjam.board.auth import LOGIN_WINDOW_SECONDS, MAX_CLIENTS, MAX_FAILED_LOGINS, FailedLogins

GONE = finding("missing-schedule", job_key="cron:feed")
RETIRE = f"/findings/{GONE.id}/retire"
PATHS = (
    "/incidents",
    "/muted",
    "/",
    "/audit",
    "/api/report",
    "/metrics",
    f"/findings/{GONE.id}",
    RETIRE,
    "/static/board.js",
)


@pytest.fixture
def open_board(board):
    return lambda **settings: board(allow_repairs=True, **settings).show(GONE, job("feed", status="missing"))


def actors(board):
    return [entry.actor for entry in board.watcher.journal.latest()]


def test_board_is_read_only_unless_repairs_are_allowed(board):
    blocked = finding("blocked-job-id", repair=repair(), job_key="cron:feed")
    shown = board().show(GONE, blocked, job("feed", can_run_now=True))
    assert "data-dialog" not in shown.http.get("/").text + shown.http.get(f"/findings/{blocked.id}").text
    shown.http.cookies["unjam_csrf"] = "x"
    for path in (
        RETIRE,
        f"/findings/{blocked.id}/repair",
        "/jobs/x/run",
        "/audit/1/undo",
        "/jobs/x/snooze",
        "/incidents/x/snooze",
        "/findings/x/retry",
    ):
        answer = shown.http.post(path, data={"token": "x"})
        assert (answer.status_code, "read-only" in answer.text) == (403, True)


@pytest.mark.parametrize(
    ("host", "settings", "status"),
    [
        ("localhost:9000", {}, 200),
        ("[::1]:8377", {}, 200),
        ("other.example", {}, 400),
        ("localhost.other.example", {}, 400),
        ("[", {}, 400),
        ("", {}, 400),
        ("192.0.2.7", {}, 400),
        ("192.0.2.7:8377", {"host": "0.0.0.0"}, 200),
        ("OPS.example", {"public_url": "https://ops.example/unjam"}, 200),
        ("unjam:8377", {"allowed_hosts": ("unjam",)}, 200),
    ],
)
def test_host_header_must_be_the_boards_own(board, host, settings, status):
    assert board(**settings).http.get("/", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, {}),
        ({"Sec-Fetch-Site": "same-site"}, {}),
        ({"Origin": "http://localhost:9000"}, {}),
        ({"Origin": "null"}, {}),
        ({}, {"token": ""}),
        ({}, {"once": ""}),
        ({}, {"once": "1700000000.long-ago"}),
        ({}, {"token": "güessed"}),
    ],
)
def test_post_from_another_site_or_without_its_token_changes_nothing(open_board, headers, fields):
    shown = open_board()
    form = form_at(shown.http, RETIRE)
    assert shown.http.post(RETIRE, data=form | fields, headers=headers).status_code == 403
    assert actors(shown) == []
    assert shown.http.post(RETIRE, data=form, headers={"Origin": "http://localhost:8377"}).status_code == 200
    assert len(actors(shown)) == 1


def test_form_is_not_taken_again_after_a_restart(open_board):
    shown = open_board()
    form = form_at(shown.http, RETIRE)
    assert shown.http.post(RETIRE, data=form).status_code == 200
    restarted = open_board()
    restarted.http.cookies["unjam_csrf"] = form["token"]
    assert "already been sent" in restarted.http.post(RETIRE, data=form).text


def test_first_page_sets_the_token_that_all_its_dialogs_share(open_board):
    http = open_board().http
    assert ["set-cookie" in http.get(path).headers for path in ("/", RETIRE)] == [True, False]


def test_large_body_is_refused(open_board):
    shown = open_board()
    assert shown.http.post(RETIRE, data=form_at(shown.http, RETIRE) | {"seen": "x" * 20_000}).status_code == 413


def test_password_guards_all_but_the_health_check_and_the_name_is_recorded(open_board):
    shown = open_board(password="pässword")
    assert {shown.http.get(path).status_code for path in PATHS} == {401}
    assert shown.http.get("/", headers={"Authorization": "Basic not-base64"}).status_code == 401
    assert shown.http.get("/healthz", headers={"Host": "pod"}).text == "ok\n"
    shown.http.auth = ("dana", "pässword")
    assert {shown.http.get(path).status_code for path in PATHS} == {200}
    shown.http.post(RETIRE, data=form_at(shown.http, RETIRE))
    assert actors(shown) == ["dana (board)"]


def test_failed_logins_lock_out_their_client_alone_whatever_it_says_it_is(board):
    shown = board(password="right")
    for number in range(MAX_FAILED_LOGINS):
        answer = shown.http.get("/", auth=("x", f"wrong {number}"), headers={"X-Forwarded-For": f"192.0.2.{number}"})
        assert answer.status_code == 401
    assert shown.http.get("/", auth=("x", "right")).status_code == 429
    assert shown.client("192.0.2.9").get("/", auth=("x", "right")).status_code == 200


def test_failed_logins_behind_a_proxy_count_by_the_client_that_it_names(board):
    http = board(password="right", public_url="https://ops.example").http
    for number in range(MAX_FAILED_LOGINS):
        http.get("/", auth=("x", f"wrong {number}"), headers={"X-Forwarded-For": f"10.0.0.{number}, 192.0.2.1"})
    answers = [http.get("/", auth=("x", "right"), headers={"X-Forwarded-For": f"192.0.2.{n}"}) for n in (1, 2)]
    assert [answer.status_code for answer in answers] == [429, 200]


def test_old_password_that_is_repeated_through_a_proxy_locks_nobody_out(board):
    http = board(password="right").http
    assert {http.get("/metrics", auth=("x", "old")).status_code for _ in range(3 * MAX_FAILED_LOGINS)} == {401}
    assert http.get("/", auth=("dana", "right")).status_code == 200


def test_lockout_ends_and_its_table_is_bounded():
    failed = FailedLogins()
    for number in range(MAX_FAILED_LOGINS):
        failed.add("client", bytes(number), 100)
    assert [failed.seconds_to_wait("client", now) for now in (100, 100 + LOGIN_WINDOW_SECONDS)] == [60, 0]
    for number in range(MAX_CLIENTS):
        failed.add(str(number), b"", 100)
    assert failed.seconds_to_wait("client", 100) == 0


def test_user_header_counts_only_from_a_trusted_proxy(open_board):
    shown = open_board(peer="10.1.2.3", user_header="X-Forwarded-User", trusted_proxies=("10.0.0.0/8",))
    user = {"X-Forwarded-User": "dana@shop.example"}
    assert shown.http.get("/").status_code == 403
    assert shown.client("192.0.2.7").get("/", headers=user | {"X-Forwarded-For": "10.1.2.3"}).status_code == 403
    shown.http.headers.update(user)
    shown.http.post(RETIRE, data=form_at(shown.http, RETIRE))
    assert actors(shown) == ["dana@shop.example"]


def test_every_answer_has_a_strict_policy_and_no_secret(open_board):
    secrets = {"alert_urls": ("json://127.0.0.1:1/s3cret",), "heartbeat_url": "http://127.0.0.1:1/s3cret"}
    shown = open_board(password="s3cret", **secrets)
    answers = [shown.http.get(path, auth=("x", "s3cret")) for path in (*PATHS, "/nowhere")] + [shown.http.get("/")]
    for answer in answers:
        policy = answer.headers["Content-Security-Policy"]
        assert (policy.startswith("default-src 'none'"), "unsafe" in policy) == (True, False)
        assert "s3cret" not in answer.text


@pytest.mark.parametrize("path", ["", "audit", "incidents", "muted", f"findings/{GONE.id}", RETIRE[1:], "no/such/page"])
def test_every_link_stays_under_the_sub_path_and_leads_somewhere(open_board, path):
    http = open_board(public_url="https://ops.example/tools/unjam").http
    here = f"/tools/unjam/{path}"
    links = {urljoin(here, link) for link in re.findall(r'(?:href|src|action)="([^"#]+)', http.get(here).text)}
    assert len(links) > 5
    assert {(link.startswith("/tools/unjam/"), http.get(link).status_code) for link in links} == {(True, 200)}
    assert http.get("/tools/unjam").headers["Location"] == "/tools/unjam/"


@pytest.mark.parametrize("sub_path", ["/jobs", "/findings", "/audit", "/incidents", "/static"])
def test_sub_path_that_is_also_a_route_works_stripped_and_left_on(board, sub_path):
    shown = board(allow_repairs=True, public_url=f"https://ops.example{sub_path}")
    shown.show(GONE, job("mail", can_run_now=True))
    shown.watch.session.extra_run = lambda job: repair()
    run_now = re.search(r"/jobs/\w+/run", shown.http.get("/").text)[0]
    paths = [start + path for start in ("", sub_path) for path in (*PATHS, run_now)]
    assert [path for path in paths if shown.http.get(path).status_code != 200] == []
