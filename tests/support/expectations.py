"""Holds a report's JSON against what a scene's ready line expects."""

import json
import re


def wording(finding):
    return " ".join([finding["summary"], *finding["details"], finding["advice"]])


def matches(wanted, finding):
    return (
        wanted["kind"] in ("*", finding["kind"])
        and wanted.get("severity") in (None, finding["severity"])
        and re.search(wanted.get("says", ""), wording(finding), re.IGNORECASE) is not None
        and wanted.get("queue") in (None, finding["queue"])
        and wanted.get("id") in (None, finding["job"], *finding["ids"], *finding["schedules"])
    )


def assert_as_expected(ready, report):
    """Returns the findings that need attention."""
    errors = [source["error"] for source in report["sources"] if source["error"]]
    assert bool(errors) == (ready.get("exit") == 2), errors
    expected, allowed = ready["expect"], ready.get("allow", [])
    alarms = [finding for finding in report["findings"] if finding["severity"] != "info"]

    missed = [wanted for wanted in expected if not any(matches(wanted, finding) for finding in alarms)]
    assert not missed, f"missed {missed}; reported {alarms}"
    false_alarms = [f for f in alarms if f["kind"] not in allowed and not any(matches(w, f) for w in expected)]
    assert not false_alarms, f"false alarms: {false_alarms}"
    if "never_says" in ready:
        assert not re.search(ready["never_says"], " ".join(map(wording, alarms)), re.IGNORECASE)
    if "never_shows" in ready:
        assert not re.search(ready["never_shows"], json.dumps(report))
    for name, wanted in ready.get("statuses", {}).items():
        found = [job["status"] for job in report["jobs"] if job["name"] == name]
        assert found, f"{name} is not listed"
        assert all(re.fullmatch(wanted, status) for status in found), f"{name} is {found}, not {wanted}"
    return alarms


def repair_class(ready):
    """`safe`, `confirm`, `harmless`, or None where nothing outside the application can help."""
    assert "repair" in ready or not ready["expect"], "a scene with a fault must declare its repair class"
    return ready.get("repair")
