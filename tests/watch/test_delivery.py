import json

import pytest
import requests

from tests.watch.reports import HOUR
from unjam.base.errors import UnjamError
from unjam.state.leases import Leases
from unjam.watch.delivery import AlertSender
from unjam.watch.notices import Notice


def notice(title, level="critical", line="Evidence."):
    return Notice(incident="abc", level=level, title=title, lines=(line,))


def courier_with(url, state, *notices):
    sender = AlertSender(url, 1, Leases(state))
    sender.store.review("store", HOUR, dict, lambda before, _: (before, notices))
    return sender


def deliver(sender):
    while sender.deliver_next():
        pass


@pytest.fixture
def posted(monkeypatch):
    """What Apprise would post to a service that cannot be run on loopback. Nothing is sent."""
    bodies = []

    def keep(session, request, **_):
        bodies.append(json.loads(request.body))
        response = requests.Response()
        response.status_code, response._content, response.request = 200, b"ok", request
        return response

    monkeypatch.setattr(requests.Session, "send", keep)
    return bodies


def test_refused_alert_is_kept_and_goes_out_before_its_recovery(state, receiver):
    sender = courier_with(receiver.url, state, notice("down"), notice("up", "recovered"))
    receiver.status = 500
    deliver(sender)
    assert (receiver.refusals, sender.failures, sender.unsent) == (1, 1, 2)
    receiver.status = 200
    deliver(sender)
    assert [(alert["title"], alert["type"]) for alert in receiver.alerts] == [("down", "failure"), ("up", "success")]
    assert (sender.failures, sender.store.unsent()) == (0, 0)


def test_flood_is_one_message(state, receiver):
    deliver(courier_with(receiver.url, state, *(notice(f"job-{n}") for n in range(40))))
    [alert] = receiver.alerts
    assert alert["title"] == "unjam: 40 critical"
    assert alert["message"].splitlines()[-2:] == ["job-29", "... and 10 more; the board has them all."]


def test_text_from_a_store_cannot_break_lines_or_mention_everyone(state, receiver):
    deliver(courier_with(receiver.url, state, notice("a\r\nBcc: b\udcff", line="@everyone \x1b[2J")))
    [alert] = receiver.alerts
    assert (alert["title"], alert["message"]) == (r"a\r\nBcc: b\udcff", "@\u200beveryone \\x1b[2J")


def test_slack_markup_in_a_name_stays_text(state, posted):
    deliver(
        courier_with("slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ", state, notice("<!here>", line="<!here>"))
    )
    assert "&lt;!here&gt;" in json.dumps(posted)
    assert "<!here>" not in json.dumps(posted)


def test_recovery_resolves_the_pagerduty_incident_that_its_alert_opened(state, posted):
    deliver(courier_with("pagerduty://integration@key", state, notice("down"), notice("up", "recovered")))
    events = [(body["event_action"], body["dedup_key"]) for body in posted]
    assert events == [("trigger", "unjam-abc"), ("resolve", "unjam-abc")]


def test_unusable_url_is_refused_without_being_quoted(state):
    with pytest.raises(UnjamError, match="alert URL 2 is not one") as refusal:
        AlertSender("slak://secret-token", 2, Leases(state))
    assert "secret" not in str(refusal.value)
