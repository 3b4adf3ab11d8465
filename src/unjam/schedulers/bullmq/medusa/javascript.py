"""What a JavaScript or TypeScript module exports, as far as its constants tell. Nothing is run.

A value is a str, a float, a dict for an object, or UNKNOWN.
"""

import operator
import re
from collections.abc import Callable

import tree_sitter_javascript
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

UNKNOWN = object()

_ANY_KEY = "\0"  # marks an object that may have more keys than are known
_MAX_TEXT = 10_000
_MAX_NUMBER = 2.0**53
_WRAPPERS = {"parenthesized_expression", "as_expression", "satisfies_expression", "non_null_expression"}
_FUNCTIONS = {"arrow_function", "function_expression", "function_declaration", "generator_function", "class_body"}
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}


class Module:
    """Follows the top-level statements in order. Whatever a branch or a loop assigns becomes UNKNOWN."""

    def __init__(self, source: str, typescript: bool) -> None:
        grammar = tree_sitter_typescript.language_typescript() if typescript else tree_sitter_javascript.language()
        root = Parser(Language(grammar)).parse(source.encode()).root_node
        self.called: set[str] = set()
        self.syntax_error_line = _line_of_error(root)
        self._module: dict[str, object] = {"exports": {}}
        self._names: dict[str, object] = {"module": self._module, "exports": self._module["exports"]}
        self._exported: dict[str, str] = {}
        for statement in () if self.syntax_error_line else _parts(root):
            self._run(statement)
        exports = self._module["exports"]
        self.exports = dict(exports) if isinstance(exports, dict) else {}
        self.exports |= {name: self._names.get(local, UNKNOWN) for name, local in self._exported.items()}

    def _run(self, statement: Node) -> list[str]:
        """Returns the names that the statement declares."""
        match statement.type:
            case "export_statement":
                self._export(statement)
            case "lexical_declaration" | "variable_declaration":
                declared = {_text(_field(d, "name")): d.child_by_field_name("value") for d in _parts(statement)}
                for name, value in declared.items():
                    self._names[name] = self._value(value) if value else UNKNOWN
                return list(declared)
            case "enum_declaration":
                name = _text(_field(statement, "name"))
                self._names[name] = self._object(_field(statement, "body"))
                return [name]
            case "expression_statement":
                self._value(_parts(statement)[0])
            case _:
                self._forget_what_it_assigns(statement)
        return []

    def _export(self, statement: Node) -> None:
        if declaration := statement.child_by_field_name("declaration"):
            self._exported |= {name: name for name in self._run(declaration)}
        elif any(child.type == "=" for child in statement.children):  # TypeScript's `export = ...`
            self._module["exports"] = self._value(_parts(statement)[-1])
        elif not statement.child_by_field_name("source"):
            for clause in (part for part in _parts(statement) if part.type == "export_clause"):
                for specifier in _parts(clause):
                    names = _parts(specifier)
                    self._exported[_text(names[-1])] = _text(names[0])

    def _value(self, node: Node) -> object:
        parts = _parts(node)
        match node.type:
            case kind if kind in _WRAPPERS:
                return self._value(parts[0])
            case "object":
                return self._object(node)
            case "assignment_expression":
                return self._assign(_field(node, "left"), self._value(_field(node, "right")))
            case "type_assertion":
                return self._value(parts[-1])
            case "identifier" | "shorthand_property_identifier":
                return self._names.get(_text(node), UNKNOWN)
            case "number":
                return _number(_text(node))
            case "string" | "template_string":
                return _joined([self._piece(part) for part in parts])
            case "member_expression" | "subscript_expression":
                owner, key = self._member(node)
                return owner.get(key, UNKNOWN) if isinstance(key, str) else UNKNOWN
            case "binary_expression":
                return _calculated(_text(_field(node, "operator")), self._value(parts[0]), self._value(parts[1]))
            case "call_expression":
                return self._call(node)
        self._forget_what_it_assigns(node)
        return UNKNOWN

    def _piece(self, part: Node) -> object:
        if part.type == "template_substitution":
            return self._value(_parts(part)[0])
        return _unescaped(_text(part)) if part.type == "escape_sequence" else _text(part)

    def _object(self, node: Node) -> dict[str, object]:
        result: dict[str, object] = {}
        for entry in _parts(node):
            parts = _parts(entry)
            if entry.type == "shorthand_property_identifier":
                result[_text(entry)] = self._value(entry)
            elif entry.type in ("pair", "enum_assignment"):
                _put(result, self._key(parts[0]), self._value(parts[-1]))
            elif entry.type == "spread_element":
                _merge(result, self._value(parts[0]))
            elif entry.type == "method_definition":
                _put(result, self._key(_field(entry, "name")), UNKNOWN)
            elif entry.type != "property_identifier":  # an enum's member without a value changes no other
                _put(result, UNKNOWN, UNKNOWN)
        return result

    def _key(self, node: Node) -> object:
        if node.type == "computed_property_name":
            return self._value(_parts(node)[0])
        return self._value(node) if node.type == "string" else _text(node)

    def _member(self, node: Node) -> tuple[dict[str, object], object]:
        owner, last = self._value(_field(node, "object")), _parts(node)[-1]
        key = _text(last) if node.type == "member_expression" else self._value(last)
        return owner if isinstance(owner, dict) else {}, key

    def _call(self, node: Node) -> object:
        function = _text(_field(node, "function"))
        self.called.update(re.findall(r"(\w+)\)?$", function[-100:]))  # tsc writes (0, utils_1.name)(...)
        arguments = [self._value(argument) for argument in _parts(_field(node, "arguments"))]
        if function in ("Object.freeze", "Object.assign") and arguments and isinstance(arguments[0], dict):
            for source in arguments[1:]:
                _merge(arguments[0], source)
            return arguments[0]
        return UNKNOWN

    def _assign(self, target: Node, value: object) -> object:
        if target.type in ("member_expression", "subscript_expression"):
            _put(*self._member(target), value)
        else:
            self._names[_text(target)] = value
        return value

    def _forget_what_it_assigns(self, node: Node) -> None:
        if node.type in ("assignment_expression", "augmented_assignment_expression"):
            self._assign(_field(node, "left"), UNKNOWN)
        elif node.type == "call_expression":
            self.called.add(_text(_field(node, "function")))
            if _text(_field(node, "function")) == "Object.assign":
                for target in map(self._value, _parts(_field(node, "arguments"))[:1]):
                    _merge(target if isinstance(target, dict) else {}, UNKNOWN)
        if node.type not in _FUNCTIONS:
            for part in _parts(node):
                self._forget_what_it_assigns(part)


def _put(target: dict[str, object], key: object, value: object) -> None:
    """Sets a key. One that is not known could be any, so it makes every value unknown."""
    target.update({key: value} if isinstance(key, str) else dict.fromkeys([*target, _ANY_KEY], UNKNOWN))


def _merge(target: dict[str, object], source: object) -> None:
    if not isinstance(source, dict) or _ANY_KEY in source:
        _put(target, UNKNOWN, UNKNOWN)
    if isinstance(source, dict):
        target.update(source)


def _calculated(symbol: str, left: object, right: object) -> object:
    if isinstance(left, float) and isinstance(right, float):
        result = _ARITHMETIC[symbol](left, right) if symbol in _ARITHMETIC and (right or symbol != "/") else _MAX_NUMBER
        return result if abs(result) < _MAX_NUMBER else UNKNOWN
    return _joined([left, right]) if symbol == "+" else UNKNOWN


def _joined(pieces: list[object]) -> object:
    words = [f"{piece:.0f}" if isinstance(piece, float) and piece.is_integer() else piece for piece in pieces]
    known = [word for word in words if isinstance(word, str)]
    return "".join(known) if len(known) == len(words) and sum(map(len, known)) <= _MAX_TEXT else UNKNOWN


def _number(text: str) -> object:
    try:
        number = float(text)
    except ValueError:  # 0x10, 10n
        return UNKNOWN
    return number if number < _MAX_NUMBER else UNKNOWN


def _unescaped(escape: str) -> object:
    if escape[1] in "xu" and len(escape) > 2:
        code = int(escape[2:].strip("{}"), 16)
        return UNKNOWN if 0xD800 <= code < 0xE000 or code > 0x10FFFF else chr(code)
    return _ESCAPES.get(escape[1:], escape[1:])


def _line_of_error(node: Node) -> int | None:
    """Finds a syntax error outside functions. One inside changes no export, and may only be newer syntax."""
    if not node.has_error or node.type in _FUNCTIONS:
        return None
    if node.is_error or node.is_missing:
        return node.start_point.row + 1
    return next(filter(None, map(_line_of_error, node.children)), None)


def _parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _field(node: Node, name: str) -> Node:
    return node.child_by_field_name(name) or node


def _text(node: Node) -> str:
    return (node.text or b"").decode()
