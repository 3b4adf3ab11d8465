"""Says where in a file a mistake is. msgspec leaves out the names of tables, such as a source's."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import msgspec

from unjam.base.errors import UnjamError
from unjam.base.text import toml_key

T = TypeVar("T")
Path = list[str | int]


def converted(document: dict[str, Any], convert: Callable[[Any], T]) -> T:
    """Converts the document, or names the deepest part of it that shows the same mistake by itself."""

    def problem_with(value: Any, path: Path) -> str | None:
        try:
            convert(reduce(lambda inner, key: [inner] if isinstance(key, int) else {key: inner}, reversed(path), value))
        except (msgspec.ValidationError, UnjamError) as error:
            return str(error).partition(" - at `$")[0]
        return None

    try:
        return convert(document)
    except (msgspec.ValidationError, UnjamError) as error:
        problem, _, place = str(error).partition(" - at `$")

    path: Path = []
    value: Any = document
    while isinstance(value, dict | list) and problem_with(type(value)(), path) != problem:
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        part = next(((key, each) for key, each in parts if problem_with(each, [*path, key]) == problem), None)
        if part is None:
            break
        path, value = [*path, part[0]], part[1]
    where = "".join(f" (number {key + 1})" if isinstance(key, int) else f".{toml_key(key)}" for key in path)
    key = place.rstrip("`").rpartition(".")[2]
    where += f".{key}" if isinstance(value, dict) and key in value else ""
    problem = problem.replace("Object contains unknown field", "unknown key")
    raise UnjamError(f"{where.removeprefix('.')}: {problem}" if where else problem)
