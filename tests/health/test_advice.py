"""The wording of the findings of every recorded scene."""

import pytest

from tests.support.recordings import recorded, replay
from unjam.base.masking import without_secrets


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return [finding for scene in dict(recorded()).items() for finding in replay(*scene, folder)[1].findings]


def test_finding_that_alerts_has_an_action_for_now_and_a_lasting_fix_that_does_not_repeat_it(findings):
    alerts = [finding for finding in findings if finding.needs_attention and not finding.caused_by]
    assert len(alerts) > 100
    assert {(f.system, f.kind) for f in alerts if not ((f.next_step or f.repair) and f.lasting_fix)} == set()
    assert {f.next_step for f in alerts if f.next_step and f.next_step.rstrip(".") in f.lasting_fix} == set()


def test_own_wording_stays_as_it_is_when_it_is_read_back_from_the_state(findings):
    sentences = {text for finding in findings for text in (*finding.details, finding.advice)}
    assert len(sentences) > 300
    assert [text for text in sentences if without_secrets(text) != text] == []
