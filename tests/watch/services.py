"""Alert services on loopback, which refuse what the real ones are documented to refuse."""

import json
import socketserver
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

import requests

from tests.support.ports import free_port


class Refusal(Exception):
    pass


def require(condition, status=400):
    if not condition:
        raise Refusal(status)


class Services:
    """`messages` are the texts that were accepted, with their targets. `open` holds a pager's alerts by their keys."""

    def __init__(self):
        self.messages, self.open, self.refusals, self.dead = [], {}, 0, set()
        self._web = ThreadingHTTPServer(("127.0.0.1", free_port()), web_handler(self))
        self._mail = socketserver.ThreadingTCPServer(("127.0.0.1", free_port()), mail_handler(self))
        mail = f"mailto://127.0.0.1:{self._mail.server_address[1]}?from=unjam@example.com&mode=insecure"
        slack = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
        self.urls = {
            "slack": slack,
            "slack-blocks": f"{slack}?blocks=yes",
            "two-channels": f"{slack}/#one/#two",
            "pagerduty": "pagerduty://integration@key",
            "opsgenie": "opsgenie://key/@ada/@grace",
            "jira": "jira://key",
            "splunk": "splunk://route@key",
            "incidentio": "incidentio://01GW2G3V0S59R238FAHPDS1R66/token",
            "ilert": "ilert://il1api0123456789",
            "squadcast": "squadcast://0123456789abcdef0123456789abcdef01234567",
            "firehydrant": "firehydrant://0123456789abcdef",
            "signl4": "signl4://secret",
            "goalert": "goalerts://goalert.example/ab8b4c1e-1c5b-4e0a-9d0e-0123456789ab",
            "pagertree": "pagertree://int_0123456789",
            "discord": f"discord://{'1' * 18}/{'t' * 68}",
            "pushover": f"pover://{'u' * 30}@{'a' * 30}",
            "zulip": f"zulip://unjam@shop/{'z' * 32}",
            "lark": "lark://hook",
            "email": f"{mail}&to=one@example.com",
            "two-mailboxes": f"{mail}&to=one@example.com,two@example.com",
        }

    def __enter__(self):
        for server in (self._web, self._mail):
            Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in (self._web, self._mail):
            server.shutdown()
            server.server_close()

    def take_requests(self, monkeypatch):
        """The services' addresses are fixed in Apprise, so each request is turned to loopback before it connects."""
        send = requests.Session.send

        def on_loopback(session, request, **options):
            url = urlsplit(request.url)
            request.url = f"http://127.0.0.1:{self._web.server_port}/{url.hostname}{url.path}?{url.query}"
            return send(session, request, **options | {"proxies": {}})

        monkeypatch.setattr(requests.Session, "send", on_loopback)

    def texts(self, target=""):
        return [text for to, text in self.messages if target in to]

    def accept(self, *parts, to=""):
        require(not any(name in to for name in self.dead), 404)
        self.messages.append((to, "\n".join(parts)))

    def slack(self, _, body):
        [attachment] = body["attachments"]
        texts = [attachment.get("title", ""), attachment.get("text", "")]
        for block in attachment.get("blocks", ()):
            if "text" in block:
                require(0 < len(block["text"]["text"]) <= {"header": 150, "section": 3000}[block["type"]])
                texts.append(block["text"]["text"])
        require(sum(map(len, texts)) <= 40_000)
        self.accept(*filter(None, texts), to=body.get("channel", ""))
        return 200, "ok"

    def pagerduty(self, _, event):
        require(len(event["dedup_key"]) <= 255)
        if event["event_action"] == "resolve":
            self.open.pop(event["dedup_key"], None)
        else:
            require(0 < len(event["payload"]["summary"]) <= 1024)
            require(event["payload"]["severity"] in ("critical", "error", "warning", "info"))
            self.accept(event["payload"]["summary"])
            self.open[event["dedup_key"]] = event
        return 202, "{}"

    def opsgenie(self, url, body):
        """It answers 202 before it looks for the alert, and a request's id is not the alert's."""
        if url.path.endswith("/close"):
            require(len(body["note"]) <= 25_000, 422)
            if dict(parse_qsl(url.query)).get("identifierType") == "alias":
                self.open.pop(url.path.split("/")[-2], None)
        else:
            require(len(body["message"]) <= 130 and len(body["description"]) <= 15_000, 422)
            require(len(body.get("alias", "")) <= 512 and len(body.get("responders", ())) <= 50, 422)
            self.accept(body["message"], body["description"])
            self.open.setdefault(body.get("alias", str(uuid4())), body)
        return 202, json.dumps({"requestId": str(uuid4())})

    def splunk(self, _, body):
        if body["message_type"] == "RECOVERY":
            self.open.pop(body["entity_id"], None)
        elif body["message_type"] == "CRITICAL":
            self.accept(body["entity_display_name"], body["state_message"])
            self.open[body["entity_id"]] = body
        return 200, "{}"

    def discord(self, _, body):
        require(0 < len(body["content"]) <= 2000)
        self.accept(body["content"])
        return 200, "{}"

    def pushover(self, _, form):
        require(0 < len(form["message"]) <= 1024 and len(form["title"]) <= 250)
        self.accept(form["title"], form["message"])
        return 200, '{"status": 1}'

    def zulip(self, _, form):
        self.accept(form["topic"], form["content"])
        return 200, "{}"

    def lark(self, _, body):
        self.accept(body["content"]["text"])
        return 200, "{}"


def pager(key, text, closing):
    """One that closes the alert of the same key when a field has a certain value."""

    def take(services, _, event):
        if closing.items() <= event.items():
            services.open.pop(event.get(key), None)
        else:
            services.accept(*(event[field] for field in text))
            services.open[event.get(key, str(uuid4()))] = event
        return 200, "{}"

    return take


HOSTS = {
    "api.incident.io": pager("deduplication_key", ("title", "description"), {"status": "resolved"}),
    "api.ilert.com": pager("alertKey", ("summary", "details"), {"eventType": "RESOLVE"}),
    "api.squadcast.com": pager("event_id", ("message", "description"), {"status": "resolve"}),
    "signals.firehydrant.com": pager("idempotency_key", ("summary", "body"), {"status": "CLOSED"}),
    "connect.signl4.com": pager("X-S4-ExternalID", ("title", "body"), {"X-S4-Status": "resolved"}),
    "goalert.example": pager("dedup", ("summary", "details"), {"action": "close"}),
    "api.pagertree.com": pager("id", ("title", "description"), {"event_type": "resolve"}),
    "hooks.slack.com": Services.slack,
    "events.pagerduty.com": Services.pagerduty,
    "api.opsgenie.com": Services.opsgenie,
    "api.atlassian.com": Services.opsgenie,
    "alert.victorops.com": Services.splunk,
    "discord.com": Services.discord,
    "api.pushover.net": Services.pushover,
    "shop.zulipchat.com": Services.zulip,
    "open.larksuite.com": Services.lark,
}


def web_handler(services):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            url, raw = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"])).decode()
            body = json.loads(raw) if raw.startswith("{") else dict(parse_qsl(raw))
            try:
                require(not url.path.endswith("/close") or self.headers["Authorization"] == "GenieKey key", 401)
                status, answer = HOSTS[url.path.split("/")[1]](services, url, body)
            except Refusal as refusal:
                services.refusals += 1
                status, answer = refusal.args[0], "{}"
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer.encode())

        def log_message(self, *_):
            pass

    return Handler


def mail_handler(services):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 loopback\r\n")
            for line in self.rfile:
                verb, status = line[:4].upper(), 250
                if verb == b"RCPT":
                    self.to = line.decode()
                    status = 550 if any(name in self.to for name in services.dead) else 250
                elif verb == b"DATA":
                    self.wfile.write(b"354 go on\r\n")
                    status = self.take(list(iter(self.rfile.readline, b".\r\n")))
                services.refusals += status >= 500
                self.wfile.write(b"%d .\r\n" % (221 if verb == b"QUIT" else status))

        def take(self, lines):
            if max(map(len, lines)) > 1000:  # RFC 5321, 4.5.3.1.6
                return 500
            mail = message_from_bytes(b"".join(lines), policy=policy.default)
            services.accept(mail["Subject"], mail.get_body(("plain",)).get_content(), to=self.to)
            return 250

    return Handler
