"""A bad network between unjam and a server on loopback."""

import queue
import socket
import threading
import time
from contextlib import suppress

from tests.support.ports import free_port


class Proxy:
    """Forwards a free loopback port to `port`. Its attributes can be changed while it runs.

        with Proxy(redis_server.port, latency=0.02) as proxy:
            unjam("scan", proxy.url)
        assert proxy.round_trips < 50

    latency: seconds added to each round trip. Pipelined data is delayed once, as on a long wire.
    trickle: seconds between one byte of a reply and the next.
    silent: connections stay open, and whatever either side sends is dropped.
    cut_after, silent_after: close a connection, or go silent, once it has carried that many bytes of replies.
    cut_on: close the connection as soon as a request with these bytes has reached the server, before its reply.
    max_cuts: cut only that many connections, so that a retry can succeed.
    hold: a function that gets each piece of a request before the server does, and may take its time.
    It counts `connections`, `cuts`, `reply_bytes` and `round_trips`: the longest chain of requests on each connection
    of which each was sent after a reply, summed.
    """

    def __init__(self, port, latency=0.0, silent=False, cut_after=None, silent_after=None, cut_on=None, max_cuts=None):
        self.latency, self.silent, self.silent_after = latency, silent, silent_after
        self.cut_after, self.cut_on, self.max_cuts = cut_after, cut_on, max_cuts
        self.trickle, self.hold = 0.0, None
        self.connections = self.cuts = self.reply_bytes = self.round_trips = 0
        self._target = ("127.0.0.1", port)
        self._links = []
        self.port = free_port()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self.url = f"redis://127.0.0.1:{self.port}"
        _in_background(self._accept)

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            self.connections += 1
            try:
                self._links.append(_Link(self, client, socket.create_connection(self._target)))
            except OSError:
                client.close()

    def _takes_a_cut(self):
        allowed = self.max_cuts is None or self.cuts < self.max_cuts
        self.cuts += allowed
        return allowed

    def cut(self):
        """Close every open connection now."""
        for link in self._links:
            _close(link.client, link.server)

    def stop(self):
        _close(self._listener)
        self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class _Link:
    def __init__(self, proxy, client, server):
        self.proxy, self.client, self.server = proxy, client, server
        self._replies = queue.SimpleQueue()
        self._asked = self._answered = 0  # how deep in the chain of round trips the last request and reply were
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for task in (self._forward_requests, self._collect_replies, self._deliver_replies):
            _in_background(task)

    def _forward_requests(self):
        proxy, tail = self.proxy, b""
        try:
            while data := self.client.recv(1 << 16):
                if self._answered == self._asked:
                    self._asked += 1
                    proxy.round_trips += 1
                if proxy.silent:
                    continue
                if proxy.cut_on and proxy.cut_on in tail + data and proxy._takes_a_cut():
                    self.client.shutdown(socket.SHUT_WR)  # the rest of the request still gets through
                tail = data[-len(proxy.cut_on) + 1 :] if proxy.cut_on else b""
                if proxy.hold:
                    proxy.hold(data)
                self.server.sendall(data)
        finally:
            self.server.shutdown(socket.SHUT_WR)

    def _collect_replies(self):
        try:
            while data := self.server.recv(1 << 16):
                self._replies.put((time.monotonic() + self.proxy.latency, self._asked, data))
        finally:
            self._replies.put(None)

    def _deliver_replies(self):
        proxy, carried = self.proxy, 0
        try:
            for due, depth, data in iter(self._replies.get, None):
                time.sleep(max(0, due - time.monotonic()))
                if proxy.silent_after is not None and carried + len(data) > proxy.silent_after:
                    self.client.sendall(data[: max(0, proxy.silent_after - carried)])
                    carried += len(data)
                    continue
                if proxy.silent:
                    continue
                if proxy.cut_after is not None and carried + len(data) > proxy.cut_after and proxy._takes_a_cut():
                    self.client.sendall(data[: max(0, proxy.cut_after - carried)])
                    return
                self._answered = depth
                carried += len(data)
                proxy.reply_bytes += len(data)
                while proxy.trickle and data:
                    self.client.sendall(data[:1])
                    data = data[1:]
                    time.sleep(proxy.trickle)
                self.client.sendall(data)
        finally:
            _close(self.client, self.server)


def _in_background(task):
    def until_closed():
        with suppress(OSError):
            task()

    threading.Thread(target=until_closed, daemon=True).start()


def _close(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
