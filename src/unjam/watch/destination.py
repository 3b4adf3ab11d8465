"""One Apprise URL: what its service takes, and how a pager there tells one incident from another.

Beyond the options of its URLs, this rests on Apprise's interface for plug-ins: `is_delivered` and `mark_delivered`,
a service's limits, and Opsgenie's `apikey` and `region_name`. That is why its minor version is pinned.
"""

import html
import logging
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlencode

from unjam.base.errors import UnjamError
from unjam.base.handles import handle_of
from unjam.state.alerts import Notice
from unjam.watch.fitting import Limits, fitted

TYPES = {"critical": "failure", "warning": "warning", "recovered": "success", "closed": "info"}
KEY_OPTIONS = ("dedup", "entity_id", "alias")  # By which a pager finds the alert that a later message is about.
# Apprise would close an alert there by the id of the request that made it, which the service does not know it by.
ALERTS_BY_ALIAS = {
    "opsgenie": {"us": "https://api.opsgenie.com/v2/alerts", "eu": "https://api.eu.opsgenie.com/v2/alerts"},
    "jira": dict.fromkeys(("us", "eu"), "https://api.atlassian.com/jsm/ops/integration/v2/alerts"),
}
LONGEST_TITLE, LONGEST_TITLE_BY_ALIAS = 250, 130
SHORT_MESSAGE = 300


class Attempt(NamedTuple):
    is_sent: bool
    reached: frozenset[str]  # Digests of the URL's targets that have it now, such as channels or mailboxes.


class Destination:
    """The service at one Apprise URL. Only one thread may use it."""

    def __init__(self, url: str, number: int) -> None:
        # Apprise's own log lines quote URLs and what servers answer to them.
        logging.getLogger("apprise").disabled = True
        self.service = service_at(url)
        if self.service is None:
            raise UnjamError(
                f"alert URL {number} is not one that Apprise can use; a plain webhook is jsons://HOST/PATH"
            )
        self.name = f"alert URL {number} ({self.service.service_name})"
        options = self.service.template_args
        keys = (options[key].get("alias_of", key) for key in KEY_OPTIONS if key in options)
        self._key_option = next(keys, None) if "map" in options.get("action", {}).get("values", ()) else None
        self._alerts_by_alias = ALERTS_BY_ALIAS.get(self.service.url().partition(":")[0])

    @property
    def is_pager(self) -> bool:
        """Whether it keeps an alert open until it is told of its end."""
        return self._key_option is not None

    def send(self, notice: Notice, *, is_short: bool = False) -> Attempt:
        """Sends to the targets that do not have it yet."""
        from apprise import Apprise

        key, reached = f"unjam-{notice.incident}", set(notice.reached)
        title, lines = fitted(notice, self._limits(is_short))
        body = ("\n" if self.service.body_max_line_count <= 0 else " ").join(lines)
        is_end = self.is_pager and notice.level in ("recovered", "closed")
        if is_end and self._alerts_by_alias:
            url = f"{self._alerts_by_alias[self.service.region_name]}/{key}/close"
            return Attempt(self._close(url, f"{title}\n{body}"), frozenset())
        service = self._for_alert(key, notice.link, is_end=is_end) if self.is_pager else self.service
        # Apprise's plug-ins ask and tell these of each target, and by themselves remember it for one call only.
        service.is_delivered = lambda target, per_message=False: handle_of(target) in reached
        service.mark_delivered = lambda target, per_message=False: reached.add(handle_of(target))
        sort = "success" if is_end else TYPES[notice.level]
        is_sent = Apprise(service).notify(body, title, notify_type=sort, body_format="text")
        return Attempt(bool(is_sent), frozenset(reached))

    def _for_alert(self, key: str, link: str, *, is_end: bool) -> Any:
        """Returns the pager with the options for one incident."""
        self.service.throttle()
        options = {str(self._key_option): key, **({"action": "map"} if is_end else {})}  # Else the user's own action.
        options |= {"batch": "yes"} if self._alerts_by_alias else {}  # A second request would add no responder.
        url = self.service.url()
        if link and "click" in self.service.template_args and "click=" not in url:
            options["click"] = link  # Escaped for Markdown, the one in the text may be no link.
        return service_at(f"{url}{'&' if '?' in url else '?'}{urlencode(options)}")

    def _limits(self, is_short: bool) -> Limits:
        from apprise.conversion import convert_between

        service, form = self.service, self.service.resolve_format("text")

        convert: Callable[..., str] = convert_between

        def size_of(text: str) -> int:
            escaped = html.escape(text, quote=False), service.dialect_convert(convert("text", form, text), form)
            return max(len(each.encode()) for each in escaped)

        title = LONGEST_TITLE_BY_ALIAS if self._alerts_by_alias else service.title_maxlen or LONGEST_TITLE
        whole = min(service.body_maxlen, SHORT_MESSAGE) if is_short else service.body_maxlen
        return Limits(title=title, whole=whole, size_of=size_of)

    def _close(self, url: str, note: str) -> bool:
        import requests

        service = self.service
        service.throttle()
        try:
            return requests.post(
                url,
                params={"identifierType": "alias"},
                json={"source": "unjam", "note": note},
                headers={"Authorization": f"GenieKey {service.apikey}"},
                timeout=service.request_timeout,
                verify=service.verify_certificate,
                allow_redirects=False,
            ).status_code in (200, 202)
        except requests.RequestException:
            return False


def service_at(url: str) -> Any:
    from apprise import Apprise

    return Apprise.instantiate(url)
