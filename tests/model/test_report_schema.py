"""Every recorded scene's report is checked against the schema too, in test_recorded_scenes.py."""

from typing import get_args

import pytest

from tests.released.recording import read
from tests.support.report_schema import EXACT, PUBLISHED
from unjam import scan
from unjam.model.kinds import JobStatus
from unjam.model.report import Proof, Severity


def test_it_is_a_schema_with_the_values_of_the_model():
    PUBLISHED.check_schema(PUBLISHED.schema)
    job, finding = (PUBLISHED.schema["$defs"][name]["properties"] for name in ("job", "finding"))
    for field, values in ((job["status"], JobStatus), (job["proof"], Proof), (finding["severity"], Severity)):
        assert set(field["enum"]) == set(get_args(values))


def test_report_that_the_first_release_printed_is_valid():
    PUBLISHED.validate(read("b29a886", "report"))


def test_report_on_a_store_that_cannot_be_checked_is_valid(tmp_path):
    EXACT.validate(scan(f"sqlite:///{tmp_path}/none.db").to_json())


@pytest.mark.parametrize(
    ("change", "is_valid"),
    [({"added_later": 1}, True), ({"severity": "fatal"}, False), ({"since": "today"}, False), ({"id": None}, False)],
)
def test_it_takes_a_new_field_and_no_wrong_value(change, is_valid):
    report = read("b29a886", "report")
    report["findings"][0] |= change
    assert PUBLISHED.is_valid(report) == is_valid
