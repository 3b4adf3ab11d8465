"""The published JSON Schema of the report."""

import json

from jsonschema import Draft202012Validator

from tests.support.programs import CHECKOUT

TEXT = (CHECKOUT / "docs" / "report.schema.json").read_text(encoding="utf-8")


def closed(part):
    return part | {"additionalProperties": False, "required": list(part["properties"])} if "required" in part else part


PUBLISHED = Draft202012Validator(json.loads(TEXT))
# It takes exactly the fields that are described, so that none is added to the report and forgotten in the schema.
EXACT = Draft202012Validator(json.loads(TEXT, object_hook=closed))
