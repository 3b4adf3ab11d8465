"""Scans a Redis while the application moves its jobs between chosen reads."""

from tests.support.proxy import Proxy
from unjam import scan

READ_TICK = b"parentKey"


def scan_holding(server, *holds, **thresholds):
    """Each hold is some bytes and an action. In turn, the next request with those bytes waits for the action."""
    left = list(holds)

    def hold(request):
        if left and left[0][0] in request:
            left.pop(0)[1]()

    with Proxy(server.port) as proxy:
        proxy.hold = hold
        report = scan(proxy.url, **thresholds).to_json()
    assert not report["sources"][0]["error"]
    return report, len(holds) - len(left)
