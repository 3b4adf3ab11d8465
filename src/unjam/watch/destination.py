"""One Apprise URL: what its service takes, and how a pager there tells one incident from another."""

import html
import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from unjam.base.errors import UnjamError
from unjam.base.handles import handle_of
from unjam.watch.fitting import Limits, fitted
from unjam.watch.notices import Notice

TYPES = {"critical": "failure", "warning": "warning", "recovered": "success", "closed": "info"}
# The setting of Apprise's plug-in by which a pager finds the alert that a later message is about.
INCIDENT_KEYS = {
    "NotifyPagerDuty": "dedup",
    "NotifyOpsgenie": "alias",
    "NotifyJira": "alias",
    "NotifySplunk": "entity_id",
}
LONGEST_TITLE = 250
SHORT_MESSAGE = 300
MAX_RESPONDERS = 50  # In one request to Opsgenie. A second with the same alias would add none.


class Attempt(NamedTuple):
    is_sent: bool
    reached: frozenset[str]  # Digests of the URL's targets that have it now, such as channels or mailboxes.


class Destination:
    """Serves one thread."""

    def __init__(self, url: str, number: int) -> None:
        from apprise import Apprise

        # Apprise's own log lines quote URLs and what servers answer to them.
        logging.getLogger("apprise").disabled = True
        service: Any = Apprise.instantiate(url)
        self.service = service
        if service is None:
            raise UnjamError(
                f"alert URL {number} is not one that Apprise can use; a plain webhook is jsons://HOST/PATH"
            )
        self.name = f"alert URL {number} ({self.service.service_name})"
        self._incident_key = INCIDENT_KEYS.get(type(self.service).__name__)
        self._apprise = Apprise(self.service)
        if self._incident_key == "dedup":
            self.service.action = "map"
        if self._incident_key == "alias":
            self.service.batch_size = MAX_RESPONDERS

    @property
    def is_pager(self) -> bool:
        """It keeps an alert open until it is told of its end."""
        return self._incident_key is not None

    def send(self, notice: Notice, *, is_short: bool = False) -> Attempt:
        """To the targets that do not have it yet."""
        service, reached = self.service, set(notice.reached)
        title, lines = fitted(notice, self._limits(is_short))
        body = ("\n" if service.body_max_line_count <= 0 else " ").join(lines)
        is_end = self.is_pager and notice.level in ("recovered", "closed")
        if self._incident_key:
            setattr(service, self._incident_key, f"unjam-{notice.incident}")
        if is_end and self._incident_key == "alias":
            return Attempt(self._close(f"{title}\n{body}"), frozenset())
        # Apprise's plug-ins ask and tell these of each target, and by themselves remember it for one call only.
        service.is_delivered = lambda target, per_message=False: handle_of(target) in reached
        service.mark_delivered = lambda target, per_message=False: reached.add(handle_of(target))
        sort = "success" if is_end else TYPES[notice.level]
        return Attempt(
            bool(self._apprise.notify(body, title, notify_type=sort, body_format="text")), frozenset(reached)
        )

    def _limits(self, is_short: bool) -> Limits:
        from apprise.conversion import convert_between

        service, form = self.service, self.service.resolve_format("text")

        convert: Callable[..., str] = convert_between

        def size_of(text: str) -> int:
            escaped = html.escape(text, quote=False), service.dialect_convert(convert("text", form, text), form)
            return max(len(each.encode()) for each in escaped)

        title = getattr(service, "opsgenie_body_minlen", service.title_maxlen) or LONGEST_TITLE
        whole = min(service.body_maxlen, SHORT_MESSAGE) if is_short else service.body_maxlen
        return Limits(title=title, whole=whole, size_of=size_of)

    def _close(self, note: str) -> bool:
        """Apprise would close an alert by the id of the request that made it, which Opsgenie does not know it by."""
        import requests

        service, plugin = self.service, sys.modules[type(self.service).__module__]
        addresses = getattr(plugin, "OPSGENIE_API_LOOKUP", None) or plugin.JIRA_API_LOOKUP
        url = f"{addresses[service.region_name]}/{service.alias}/close"
        is_closed, _ = service._fetch(
            requests.post, url, {"source": "unjam", "note": note}, {"identifierType": "alias"}
        )
        return bool(is_closed)
