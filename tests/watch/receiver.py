"""A webhook on loopback, for alerts and heartbeats."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from tests.support.ports import free_port

SECRET = "T0pSecretHook"


class Receiver:
    """`alerts` are the bodies that it accepted. While `status` is not 200 it counts `refusals` instead."""

    def __init__(self):
        self.alerts, self.pings, self.refusals, self.status = [], 0, 0, 200
        self.refuses = lambda alert: False
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), receiver.status
                status = 400 if receiver.refuses(json.loads(body)) else status
                if status == 200:
                    receiver.alerts.append(json.loads(body))
                else:
                    receiver.refusals += 1
                self.answer(status)

            def do_GET(self):
                receiver.pings += 1
                self.answer(receiver.status)

            def answer(self, status):
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", free_port()), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}/{SECRET}"
        self.heartbeat_url = f"http://127.0.0.1:{self._server.server_port}/{SECRET}"

    @property
    def types(self):
        return [alert["type"] for alert in self.alerts]

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
