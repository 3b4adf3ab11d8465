"""Writes docs/kinds.md from the catalogue."""

from pathlib import Path

from unjam.schedulers.registry import kinds

PAGE = Path(__file__).parents[1] / "docs" / "kinds.md"
HEAD = """# Kinds of finding

<!-- Generated from the kinds.toml files in src/unjam by `make docs`. -->

`unjam explain KIND` prints the same text. A **safe** repair is made by `unjam fix --apply`; a **confirm** repair only \
when it is named with `--also`.

| Kind | Found in | In short |
|---|---|---|
"""


def page() -> str:
    index = "".join(f"| [`{kind.name}`](#{kind.name}) | {kind.systems} | {kind.title} |\n" for kind in kinds().values())
    sections = (
        f"\n## {kind.name}\n\n" + "".join(f"- **{heading}.** {text}\n" for heading, text in kind.sections.items())
        for kind in kinds().values()
    )
    return HEAD + index + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
