import re

import pytest

from scripts.kinds_page import PAGE, page
from tests.support.programs import CHECKOUT
from unjam.schedulers.registry import kinds, options
from unjam.settings.file import read_config

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


def anchors_in(path):
    headings = re.findall(r"^#+ (.*)$", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_page_of_kinds_is_the_catalogue():
    assert PAGE.read_text(encoding="utf-8") == page(), "run `make docs`"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    prose = re.sub(r"(?s)```.*?```", "", path.read_text(encoding="utf-8"))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        assert target.exists(), link
        assert not anchor or anchor in anchors_in(target), link


def test_every_example_of_the_configuration_is_accepted(tmp_path):
    text = "".join(path.read_text(encoding="utf-8") for path in PAGES)
    examples = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert len(examples) > 3
    for example in examples:
        (tmp_path / "unjam.toml").write_text(example, encoding="utf-8")
        read_config(tmp_path / "unjam.toml", options(), kinds())
