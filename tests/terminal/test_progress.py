import sys

from tests.support.command import without_progress
from unjam.terminal import progress


def shown_at(seconds, monkeypatch):
    clock = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    with progress.progress_on_stderr() as show:
        for clock[0] in seconds:
            show(f"shop: reading \x1b{clock[0]}")


def test_a_log_gets_no_line_from_a_short_scan_and_one_every_few_seconds_from_a_long_one(monkeypatch, capsys):
    shown_at(range(8), monkeypatch)
    said = capsys.readouterr()
    assert said == ("", "shop: reading \\x1b3\nshop: reading \\x1b6\n")
    assert without_progress(said.err + "unjam: shop: reading failed\n") == "unjam: shop: reading failed\n"


def test_a_terminal_gets_one_line_that_is_rewritten_and_then_cleared(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown_at(range(3), monkeypatch)
    assert capsys.readouterr().err.split(progress.CLEAR_LINE) == [
        "",
        "shop: reading \\x1b1",
        "shop: reading \\x1b2",
        "",
    ]
