"""A board in this process, whose one source shows what the test says."""

import pytest
from starlette.testclient import TestClient

from tests.watch.reports import SHOP, report
from unjam.base.clock import utcnow
from unjam.board.application import application
from unjam.service.sources import Settings
from unjam.settings.serve import ServeSettings
from unjam.state.database import open_state
from unjam.watch.watcher import Watcher


class Board:
    def __init__(self, engine, peer="127.0.0.1", **settings):
        self.watcher = Watcher(Settings((SHOP,), ServeSettings(**settings)), engine)
        self.watch = self.watcher.watches["shop"]
        self.app = application(self.watcher)
        self.http = self.client(peer)

    def client(self, peer):
        return TestClient(self.app, "http://localhost:8377", client=(peer, 50000), follow_redirects=False)

    def show(self, *parts, **source):
        self.watch.session.scan = lambda watching: report(*parts, now=utcnow(), **source)
        self.watch.round()
        assert self.watch.problem is None
        return self


@pytest.fixture
def board():
    engine = open_state()
    yield lambda **settings: Board(engine, **settings)
    engine.dispose()
