"""The JSON Schema of a job file's documents, for editors."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from jobsctl.spec.job.job import JobHeader
from jobsctl.spec.job.task import TaskSpec


class _FileSchema(GenerateJsonSchema):
    """A schema generator that adds what every `Section` accepts beyond its fields' types."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        section, properties = schema["cls"], result["properties"]
        for key, form in properties.items():
            if key not in result.get("required", ()) and "anyOf" not in form:
                properties[key] = {"anyOf": [form, {"type": "null"}]}
        for key, name in section.fields_by_key().items():
            if key not in properties:
                properties[key] = _older_spelling(key, properties[name])
        if section.has_internal_keys:
            result["patternProperties"] = {"^_": {}}
        return result

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _older_spelling(key: str, form: JsonSchemaValue) -> JsonSchemaValue:
    if key != "experimental":
        return form
    properties = {"config_overrides": form}
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def json_schema() -> dict[str, Any]:
    """The schema of one document: a task or, if it is the first of several, a header."""
    document: TypeAdapter[TaskSpec | JobHeader | None] = TypeAdapter(TaskSpec | JobHeader | None)
    schema = document.json_schema(schema_generator=_FileSchema)
    return {"$schema": _FileSchema.schema_dialect, "title": "jobsctl job file", **schema}
