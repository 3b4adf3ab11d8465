"""A board in this process, whose one source shows what the test says."""

import socket
from contextlib import contextmanager
from threading import Thread

import pytest
import uvicorn
from playwright.sync_api import sync_playwright
from starlette.testclient import TestClient

from tests.support import chromium_path
from tests.support.ports import free_port
from tests.watch.reports import SHOP, show
from unjam.board.application import application
from unjam.service.sources import Settings
from unjam.settings.serve import ServeSettings
from unjam.watch.watcher import Watcher


class Board:
    def __init__(self, engine, peer="127.0.0.1", source=SHOP, others=(), **settings):
        self.watcher = Watcher(Settings((*others, source), ServeSettings(**settings)), engine)
        self.watch = self.watcher.watches[source.name]
        self.app = application(self.watcher)
        self.http = self.client(peer)

    def client(self, peer):
        return TestClient(self.app, "http://localhost:8377", client=(peer, 50000), follow_redirects=False)

    def show(self, *parts, **source):
        show(self.watch.session, *parts, **source)
        self.watch.round()
        assert self.watch.problem is None
        return self

    @contextmanager
    def listening(self):
        """For a browser."""
        with socket.create_server(("127.0.0.1", free_port())) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
            server = uvicorn.Server(uvicorn.Config(self.app, lifespan="off", ws="none", log_config=None))
            thread = Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                yield self
            finally:
                server.should_exit = True
                thread.join()


@pytest.fixture
def board(state):
    return lambda **settings: Board(state, **settings)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path())
