"""What the manual says is public, held against the code."""

import re
from dataclasses import fields, is_dataclass
from inspect import isfunction
from typing import get_args, get_origin, get_type_hints

import pytest

import unjam.plugin
from tests.support.programs import CHECKOUT

PUBLIC = {name: getattr(unjam.plugin, name) for name in unjam.plugin.__all__}
HOOKED = ("Scheduler", "Rules", "Listener")
# unjam builds these, and a plug-in only asks them questions.
OPAQUE = ("Source", "Past", "Heard", "Remembered", "Summary", "HeardRuns")
PAGE = (CHECKOUT / "docs" / "plugins.md").read_text(encoding="utf-8")
LISTED = {
    name: set(re.findall(r"`(\w+)`", cell)) for name, cell in re.findall(r"^\| \*\*(\w+)\*\* \|(.*)$", PAGE, re.M)
}


def classes_in(annotation):
    if isinstance(origin := get_origin(annotation) or annotation, type) and origin.__module__.startswith("unjam."):
        yield origin
    for argument in annotation if isinstance(annotation, list) else get_args(annotation):
        yield from classes_in(argument)


def classes_of_fields(cls):
    return {found for annotation in get_type_hints(cls).values() for found in classes_in(annotation)}


def classes_of_methods(cls):
    methods = (each for name, each in vars(cls).items() if isfunction(each) and (name[0] != "_" or name == "__init__"))
    return {found for method in methods for found in classes_of_fields(method)}


def test_every_type_that_a_hook_takes_or_returns_is_public():
    needed = {found for name in HOOKED for found in classes_of_methods(PUBLIC[name])}
    assert {PUBLIC["FailedJob"], PUBLIC["JobQuery"], PUBLIC["Halt"]} < needed
    for name, cls in PUBLIC.items():
        if isinstance(cls, type) and name not in OPAQUE:
            needed |= classes_of_fields(cls)
    assert sorted(cls.__name__ for cls in needed if PUBLIC.get(cls.__name__) is not cls) == []


def facts_within(cls):
    yield cls.__name__
    for inner in classes_of_fields(cls):
        if inner.__module__ == cls.__module__:
            yield from facts_within(inner)


@pytest.mark.parametrize("name", sorted({*facts_within(PUBLIC["Facts"]), "Finding", "Repair"}))
def test_the_manual_lists_the_real_fields(name):
    cls = PUBLIC[name]
    real = [each.name for each in fields(cls)] if is_dataclass(cls) else get_type_hints(cls)
    assert LISTED.get(name) == set(real), f"update the row of {name} in docs/plugins.md"
