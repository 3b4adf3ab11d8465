import random
from threading import Event, Thread

import pytest

from tests.support.waiting import wait_until
from tests.watch.reports import HOUR
from tests.watch.services import Services
from unjam.base.clock import utcnow
from unjam.base.errors import UnjamError
from unjam.state.alerts import Notice
from unjam.state.incidents import Incidents
from unjam.state.leases import Leases
from unjam.watch.delivery import TRIES_AS_IT_IS, AlertSender
from unjam.watch.fitting import Limits, fitted

BOARD = "https://ops.example/unjam"
PAGERS = ["pagerduty", "opsgenie", "jira", "splunk"]
PAGERS += ["incidentio", "ilert", "squadcast", "firehydrant", "signl4", "goalert", "pagertree"]
CHATS = ["slack", "slack-blocks", "discord", "pushover", "email"]


def notice(title, level="critical", *lines, incident="abc", **fields):
    link = f"{BOARD}/incidents/{incident}"
    return Notice(incident=incident, level=level, title=title, lines=lines or ("Evidence.",), link=link, **fields)


def queue(sender, *notices):
    sender.store.review("store", HOUR, lambda before, _: (before, notices))
    return sender


def sender_with(url, state, *notices):
    leases = Leases(state)
    leases.owner["holder"] = "one replica, however often it restarts"
    sender = AlertSender(url, 1, leases)
    sender.destination.service.request_rate_per_sec = 0
    return queue(sender, *notices)


def outcomes(state, incident="abc"):
    return [(each.title, each.outcome) for each in Incidents(state).deliveries_of([incident])]


def titles(receiver):
    return [alert["title"] for alert in receiver.alerts]


@pytest.fixture
def services(monkeypatch):
    with Services() as services:
        services.take_requests(monkeypatch)
        yield services


@pytest.mark.parametrize("passes", [1, 10])
def test_alert_outlasts_an_outage_whole_and_goes_out_before_its_recovery(state, receiver, passes):
    sender = sender_with(receiver.url, state, notice("down", "critical", "x" * 500), notice("up", "recovered"))
    receiver.status = 500
    for _ in range(passes):
        sender.deliver()
    assert (sender.failures, sender.unsent) == (passes, 2)
    receiver.status = 200
    sender.deliver()
    assert [(alert["title"], alert["type"]) for alert in receiver.alerts] == [("down", "failure"), ("up", "success")]
    assert "x" * 500 in receiver.alerts[0]["message"]
    assert (sender.failures, len(sender.store.waiting()), outcomes(state)) == (0, 0, [("down", "sent"), ("up", "sent")])


def test_destination_that_returns_between_an_alert_and_its_recovery_gets_both_and_the_recovery_last(state, receiver):
    sender = sender_with(receiver.url, state, notice("down"), notice("up", "recovered"))
    receiver.status = 500
    for _ in range(TRIES_AS_IT_IS):
        sender.deliver()
    receiver.status, receiver.refuses = 200, lambda alert: not receiver.alerts and alert["title"] == "down"
    sender.deliver()
    assert (titles(receiver), len(sender.store.waiting())) == (["up", "down", "up"], 0)


def test_refused_alert_holds_up_neither_another_incident_nor_its_own_recovery(state, receiver):
    receiver.refuses = lambda alert: alert["title"] == "poison"
    sender = sender_with(receiver.url, state, notice("poison"), notice("up", "recovered"), notice("b", incident="b"))
    sender.deliver()
    assert titles(receiver) == ["b"]
    for _ in range(TRIES_AS_IT_IS):
        sender.deliver()
    assert (titles(receiver), len(sender.store.waiting())) == (["b", "up"], 0)
    assert outcomes(state) == [("up", "sent"), ("poison", "refused")]


def test_new_alert_does_not_wait_for_the_pause_after_a_refusal(state, receiver, monkeypatch):
    receiver.refuses = lambda alert: alert["title"] == "poison"
    sender, stopping = sender_with(receiver.url, state, notice("poison")), Event()
    monkeypatch.setattr("unjam.watch.delivery.LONGEST_PAUSE_SECONDS", 600)
    sender.failures = 10
    thread = Thread(target=sender.run, args=(stopping,), daemon=True)
    thread.start()
    wait_until(lambda: receiver.refusals)
    queue(sender, notice("next", incident="b")).wake.set()
    wait_until(lambda: receiver.alerts)
    stopping.set()
    sender.wake.set()
    thread.join()
    assert (titles(receiver), receiver.refusals) == (["next"], 1)


def test_old_alert_is_given_up_only_once_the_destination_is_seen_to_take_others(state, receiver):
    receiver.refuses = lambda alert: alert["title"] == "poison"
    sender = sender_with(receiver.url, state, notice("poison", at=utcnow() - 25 * HOUR))
    for _ in range(5):
        sender.deliver()
    assert len(sender.store.waiting()) == 1
    queue(sender, notice("next", incident="b")).deliver()
    sender.deliver()
    assert (len(sender.store.waiting()), sender.failures, outcomes(state)) == (0, 0, [("poison", "refused")])


def test_refused_alerts_do_not_spoil_the_digest_of_later_ones(state, receiver):
    receiver.refuses = lambda alert: "poison" in alert["title"] + alert["message"]
    sender = sender_with(receiver.url, state, *(notice("poison", incident=f"p{n}") for n in range(6)))
    sender.deliver()
    queue(sender, notice("next")).deliver()
    assert titles(receiver) == ["next"]


def test_webhook_with_a_limit_of_its_own_gets_a_short_alert_with_the_link(state, receiver):
    receiver.refuses = lambda alert: len(alert["message"]) > 400
    sender = sender_with(receiver.url, state, notice("down", "critical", "word " * 200))
    for _ in range(TRIES_AS_IT_IS):
        sender.deliver()
    assert receiver.alerts[0]["message"].endswith(f"...\n{BOARD}/incidents/abc")


def test_flood_is_one_message(state, receiver):
    sender_with(receiver.url, state, *(notice(f"job-{n}", incident=str(n)) for n in range(40))).deliver()
    [alert] = receiver.alerts
    assert alert["title"] == "unjam: 40 critical"
    assert alert["message"].splitlines()[-3:] == [
        "job-29",
        "... and 10 more; the board has them all.",
        f"{BOARD}/incidents",
    ]
    assert outcomes(state, "39") == [("job-39", "sent")]


def test_text_from_a_store_cannot_break_lines_or_mention_everyone(state, receiver):
    sender_with(receiver.url, state, notice("a\r\nBcc: b\udcff", "critical", "@everyone <@&1> \x1b[2J")).deliver()
    [alert] = receiver.alerts
    assert alert["title"] == r"a\r\nBcc: b\udcff"
    assert alert["message"].splitlines()[0] == "@\u200beveryone <@\u200b&1> \\x1b[2J"


@pytest.mark.parametrize(
    ("service", "mentions"),
    [
        ("zulip", ["@**all**", "@**everyone**", "@*support*", "@**Ada|12**"]),
        ("lark", ['<at user_id="all">', "<AT user_id=all>"]),
        ("discord", ["@everyone", "@here", "<@&1>", "<users/all>", "@room", "@ada"]),
    ],
)
def test_mention_in_an_error_is_broken_and_an_address_is_not(state, services, service, mentions):
    error = f"{' '.join(mentions)} word{mentions[0]} to ada@example.com"
    sender_with(services.urls[service], state, notice(mentions[0], "critical", error)).deliver()
    [text] = services.texts()
    assert not [mention for mention in mentions if mention in text]
    assert "ada@example.com" in text
    assert error in text.replace("\u200b", "")


def test_slack_markup_in_a_name_stays_text(state, services):
    sender_with(services.urls["slack"], state, notice("<!here>", "critical", "<!here>")).deliver()
    assert services.texts()[0].count("&lt;!here&gt;") == 2


@pytest.mark.parametrize(
    "filler", [pytest.param("word ", marks=pytest.mark.soak), "<&*_`>", "語😀"], ids=["words", "markup", "wide"]
)
@pytest.mark.parametrize("service", PAGERS + CHATS)
def test_long_alert_is_taken_at_once_with_its_subject_and_its_link(state, services, service, filler):
    long = notice(f"Critical: feed {filler * 200}", "critical", filler * 9000, "Now: restart it.", *[filler * 50] * 20)
    sender_with(services.urls[service], state, long).deliver()
    [text] = (each.replace("\\.", ".") for each in services.texts())  # Some take Markdown.
    assert "Critical: feed" in text
    assert f"{BOARD}/incidents/abc" in text
    assert "Now: restart it." in text or service == "splunk"
    assert services.refusals == 0


@pytest.mark.parametrize("service", CHATS)
def test_long_digest_is_taken_at_once_and_says_how_much_it_leaves_out(state, services, service):
    flood = (notice(f"Critical: job-{n} {'has stopped ' * 12}", incident=str(n)) for n in range(200))
    sender_with(services.urls[service], state, *flood).deliver()
    [text] = services.texts()
    assert f"and {200 - text.count('Critical: job-')} more" in text
    assert f"{BOARD}/incidents" in text
    assert services.refusals == 0


@pytest.mark.parametrize("end", ["recovered", "closed"])
@pytest.mark.parametrize("service", PAGERS)
def test_end_resolves_its_own_alert_and_no_other_also_after_a_restart(state, services, service, end):
    sender_with(services.urls[service], state, *(notice("down", incident=name) for name in "abcdefg")).deliver()
    sender_with(services.urls[service], state, notice("up", end, incident="b")).deliver()
    assert list(services.open) == [f"unjam-{name}" for name in "acdefg"]


@pytest.mark.parametrize("options", ["?dedup=mine&action=trigger", "?action=map"])
@pytest.mark.parametrize("service", ["pagerduty", "incidentio", "signl4"])
def test_options_in_the_url_do_not_keep_an_alert_open(state, services, service, options):
    sender = sender_with(services.urls[service] + options, state, notice("down"), notice("down", incident="b"))
    queue(sender, notice("up", "recovered")).deliver()
    assert list(services.open) == ["unjam-b"]


def test_opsgenie_alert_has_all_its_responders(state, services):
    sender_with(services.urls["opsgenie"], state, notice("down")).deliver()
    assert len(services.open["unjam-abc"]["responders"]) == 2


@pytest.mark.parametrize(("dead", "live"), [("one", "two"), ("two", "one")])
@pytest.mark.parametrize("service", ["two-channels", "two-mailboxes"])
def test_dead_target_costs_the_other_no_repeat_and_catches_up(state, services, service, dead, live):
    services.dead.add(dead)
    url = services.urls[service]
    sender_with(url, state, notice("down")).deliver()
    sender = sender_with(url, state, notice("up", "recovered"))
    for _ in range(5):
        sender.deliver()
    assert ([text.split()[0] for text in services.texts()], sender.unsent) == (["down", "up"], 2)
    services.dead.clear()
    sender.deliver()
    for target in (dead, live):
        assert [text.split()[0] for text in services.texts(target)] == ["down", "up"]
    assert [outcome for _, outcome in outcomes(state)] == ["partly-sent"] * 2 + ["sent"] * 2


def test_alerts_that_pile_up_for_a_dead_target_are_no_digest_for_the_other(state, services):
    services.dead.add("two")
    sender = sender_with(services.urls["two-channels"], state)
    for number in range(9):
        queue(sender, notice(f"job-{number}", incident=str(number))).deliver()
    assert [text.split()[0] for text in services.texts()] == [f"job-{number}" for number in range(9)]


@pytest.mark.parametrize("seed", range(20))
def test_fitted_message_is_within_any_limits(seed):
    chance = random.Random(seed)
    for _ in range(30):
        limits = Limits(title=chance.choice([30, 60, 250]), whole=chance.choice([70, 140, 160, 400, 1024]))
        title, *lines = ("x" * int(chance.expovariate(1 / 150) + 1) for _ in range(chance.randint(2, 40)))
        whole = notice(title, "critical", *lines, incident=chance.choice(["", "abc"]))
        title, lines = fitted(whole, limits)
        assert len(title) <= limits.title
        assert len("\r\n".join((title, *lines))) <= limits.whole
        assert lines[-1] == whole.link or limits.whole == 70


def test_unusable_url_is_refused_without_being_quoted(state):
    with pytest.raises(UnjamError, match="alert URL 2 is not one") as refusal:
        AlertSender("slak://secret-token", 2, Leases(state))
    assert "secret" not in str(refusal.value)
