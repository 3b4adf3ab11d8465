import pytest


@pytest.fixture(autouse=True)
def _no_pause_between_looks_at_rows_that_stand_still(request, monkeypatch):
    if not request.node.get_closest_marker("soak"):
        monkeypatch.setattr("unjam.schedulers.cap.reader.sleep", lambda _: None)
