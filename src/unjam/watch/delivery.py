"""Sends the queued notices of one Apprise URL, in order, until each is accepted."""

import logging
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from threading import Event

from unjam.base.clock import utcnow
from unjam.base.errors import UnjamError
from unjam.base.handles import handle_of
from unjam.base.text import printable
from unjam.base.urls import scheme_of
from unjam.state.alerts import AlertStore
from unjam.state.incidents import Delivery
from unjam.state.leases import Leases
from unjam.watch.notices import Notice

log = logging.getLogger("unjam")

LEASE_TTL = timedelta(minutes=1)  # Well over Apprise's timeouts.
LONGEST_PAUSE_SECONDS = 30
MAX_ONE_BY_ONE = 5
MAX_DIGEST_LINES = 30
TYPES = {"critical": "failure", "warning": "warning", "recovered": "success", "closed": "info"}


class AlertSender:
    def __init__(self, url: str, number: int, leases: Leases) -> None:
        from apprise import Apprise

        # Apprise's own log lines quote URLs and what servers answer to them.
        logging.getLogger("apprise").disabled = True
        self._url = url
        self.name = f"alert URL {number}"
        service = Apprise.instantiate(url)
        if service is None:
            raise UnjamError(f"{self.name} is not one that Apprise can use; a plain webhook is jsons://HOST/PATH")
        self.name += f" ({service.service_name})"
        self.store = AlertStore(leases, handle_of(url))
        self.has_news = Event()
        self.failures = 0  # In a row.
        self.unsent = 0
        self._delivered: dict[int, Notice] = {}  # And not yet struck off, because the state could not be written.

    @property
    def keeps_incidents(self) -> bool:
        return scheme_of(self._url) == "pagerduty"

    def run(self, stopping: Event) -> None:
        while not stopping.is_set():
            self.has_news.clear()
            try:
                while not stopping.is_set() and self.deliver_next():
                    pass
            except Exception as error:
                self.failures += 1
                log.warning("%s: %s", self.name, error if isinstance(error, UnjamError) else type(error).__name__)
            if self.failures:
                stopping.wait(min(2 ** min(self.failures - 1, 10), LONGEST_PAUSE_SECONDS))
            else:
                self.has_news.wait()

    def deliver_next(self) -> bool:
        """Whether there may be more to send at once."""
        self._strike_off()
        waiting = self.store.waiting(Notice) if self.store.unsent() and self.store.may_deliver(LEASE_TTL) else {}
        self.unsent = len(waiting)
        if not waiting:
            self.failures = 0
            return False
        is_flood = len(waiting) > MAX_ONE_BY_ONE and not self.keeps_incidents
        ids = list(waiting) if is_flood else [min(waiting)]
        notice = digest(list(waiting.values())) if is_flood else waiting[ids[0]]
        if not self.send(notice):
            if not self.failures:
                log.warning("%s did not take an alert; it is kept and tried again", self.name)
            self.failures += 1
            return False
        log.info("sent to %s: %s", self.name, notice.title)
        self.failures, self._delivered = 0, {number: waiting[number] for number in ids}
        self._strike_off()
        return True

    def _strike_off(self) -> None:
        if self._delivered:
            sent = (
                Delivery(each.incident, utcnow(), self.name, each.title, "sent") for each in self._delivered.values()
            )
            self.store.strike_off(self._delivered, sent)
            self._delivered = {}

    def send(self, notice: Notice) -> bool:
        from apprise import Apprise

        url = self._url
        if self.keeps_incidents:  # So that the recovery resolves the incident that the alert opened.
            url += f"{'&' if '?' in url else '?'}action=map&dedup=unjam-{notice.incident}"
        service = Apprise()
        service.add(url)
        title, body = inert(notice.title), "\n".join(map(inert, filter(None, (*notice.lines, notice.link))))
        return bool(
            service.notify(
                body,
                title,
                notify_type="success" if self.keeps_incidents and notice.level == "closed" else TYPES[notice.level],
                body_format="text",
            )
        )


def inert(text: str) -> str:
    """Apprise escapes markup for each service, but Discord and Mattermost would still page a whole channel."""
    for mention in ("everyone", "here", "channel", "all"):
        text = text.replace(f"@{mention}", f"@\u200b{mention}")
    return printable(text)


def digest(notices: Sequence[Notice]) -> Notice:
    """One message for a flood, or for what piled up while the destination was down."""
    counts = Counter(notice.level for notice in notices)
    levels = [level for level in ("critical", "warning", "recovered", "closed") if level in counts]
    lines = [notice.title for notice in notices[:MAX_DIGEST_LINES]]
    if len(notices) > len(lines):
        lines.append(f"... and {len(notices) - len(lines):,} more; the board has them all.")
    worst = min(notices, key=lambda notice: levels.index(notice.level))
    title = "unjam: " + ", ".join(f"{count:,} {level}" for level, count in counts.items())
    return Notice(incident="", level=worst.level, title=title, lines=tuple(lines))
