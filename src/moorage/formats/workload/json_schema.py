"""The keys of a workload file as a JSON Schema, for editors.

It holds a file to its keys and their nesting. What a value means is checked only by reading it.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from moorage.formats.workload.schema import File


class _Terse(GenerateJsonSchema):
    """Leaves out what would be said of every key: a title, and null as its default."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])


def json_schema() -> dict[str, Any]:
    generated = File.model_json_schema(schema_generator=_Terse, union_format="primitive_type_array")
    return {"$schema": _Terse.schema_dialect, **generated, "title": "A moorage workload file"}
