"""Prints the table of results."""

import pytest

pytest.register_assert_rewrite("tests.apps.watch")

COLUMNS = ("Application", "Step that unjam suggested", "Healthy", "Job throws", "Mended", "Scheduler dies")


def pytest_terminal_summary(terminalreporter):
    reports = (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed"))
    rows = [dict(report.user_properties) for report in reports if report.user_properties]
    if rows:
        terminalreporter.section("Seconds from each change to its alert, at the default thresholds")
        cells = sorted([row.get(column, "not reached") for column in COLUMNS] for row in rows)
        for line in (COLUMNS, ["---"] * len(COLUMNS), *cells):
            terminalreporter.line(f"| {' | '.join(line)} |")
