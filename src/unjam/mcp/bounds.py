"""Keeps every answer small, whatever a store holds, and makes hidden characters visible."""

import json
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, TypeVar

from pydantic import BaseModel

from unjam.base.text import printable
from unjam.mcp.answers import NOTICE, Answer

MAX_ITEMS = 50
MAX_CHARACTERS = 40_000
PAGE_CHARACTERS = 24_000
# The longest list and the longest text, tried in this order until the answer fits.
LIMITS = ((MAX_ITEMS, 1000), (20, 500), (10, 300), (5, 200), (2, 100), (1, 40))
# A model reads these, and a person cannot see them.
INVISIBLE = re.compile("[\u200b-\u200d\u2060-\u2064\ufeff\U000e0000-\U000e01ef]")
Model = TypeVar("Model", bound=BaseModel)


def visible(text: str) -> str:
    return INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], printable(text))


def size_of(value: object) -> int:
    return len(json.dumps(value, indent=2, ensure_ascii=False))


class Cutter:
    def __init__(self, items: int, characters: int) -> None:
        self.items, self.characters, self.has_cut = items, characters, False

    def __call__(self, value: Any, key: str = "") -> Any:
        match value:
            case str():
                text = visible(value[: self.characters + 1])
                self.has_cut |= len(text) > self.characters
                return text if len(text) <= self.characters else text[: self.characters] + "..."
            case dict():
                return {name: self(item, name) for name, item in value.items()}
            case list() if key != "items":  # A page keeps its items, or the next would skip some.
                self.has_cut |= len(value) > self.items
                return [self(item) for item in value[: self.items]]
            case list():
                return [self(item) for item in value]
        return value


def page(model: type[BaseModel], items: Iterable[dict[str, Any]], offset: int) -> dict[str, Any]:
    """Returns as many items as fit, and at least one. `items` begin at `offset`."""
    taken: list[dict[str, Any]] = []
    size = 0
    for item in islice(items, MAX_ITEMS + 1):
        own = {name: item[name] for name in model.model_fields}
        size += size_of(Cutter(*LIMITS[0])(own))
        if len(taken) == MAX_ITEMS or (taken and size > PAGE_CHARACTERS):
            return {"items": taken, "next_offset": offset + len(taken)}
        taken.append(own)
    return {"items": taken, "next_offset": None}


def answer(model: type[Model], data: dict[str, Any]) -> Answer[Model]:
    whole = model.model_validate(data).model_dump()
    for limits in LIMITS:
        cut = Cutter(*limits)
        fitted = {"notice": NOTICE, "untrusted_data": cut(whole), "truncated": cut.has_cut}
        if size_of(fitted) <= MAX_CHARACTERS:
            break
    return Answer[model].model_validate(fitted)  # type: ignore[valid-type]
