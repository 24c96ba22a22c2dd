"""Google's discovery documents, from its own client package, as a router and a validator."""

import json
import re
from functools import cache
from importlib.metadata import distribution

_TYPES = {"string": str, "integer": int, "number": int | float, "boolean": bool, "array": list}


class SpecError(Exception):
    """A request or reply that breaks the discovery document."""


@cache
def specification(service):
    path = f"googleapiclient/discovery_cache/documents/{service}.v1.json"
    return Specification(
        json.loads(distribution("google-api-python-client").locate_file(path).read_text())
    )


class Specification:
    """One service's discovery document."""

    def __init__(self, document):
        self._document = document
        self._methods = list(_methods(document))

    def route(self, verb, path):
        """The method, and the values in its path."""
        parts = re.split("[/:]", path.removeprefix(self._document["servicePath"]))
        for method, template in self._methods:
            if method["httpMethod"] == verb and len(template) == len(parts):
                pairs = list(zip(template, parts, strict=True))
                if all(word == part or word.startswith("{") for word, part in pairs):
                    return method, {word.strip("{}"): part for word, part in pairs if word != part}
        raise SpecError(f"there is no method {verb} {path}")

    def check_request(self, method, values, query, body):
        parameters = self._document["parameters"] | method["parameters"]
        for name, value in values.items():
            self._check(value, parameters.get(name, {"type": "string"}), name)
        for name in query:
            if parameters.get(name, {}).get("location") != "query":
                raise SpecError(f"{method['id']} has no parameter {name}")
        if (body is None) == ("request" in method):
            raise SpecError(f"{method['id']} {'needs a' if body is None else 'takes no'} body")
        if body is not None:
            self._check(body, method["request"], method["id"], is_request=True)

    def checked_reply(self, method, reply, fields):
        """The reply is held to the document too, and cut down to the `fields` asked for."""
        self._check(reply, method["response"], f"the reply to {method['id']}")
        return self._select(reply, method["response"], fields) if fields else reply

    def _resolved(self, schema):
        return self._document["schemas"][schema["$ref"]] if "$ref" in schema else schema

    def _check(self, value, schema, where, is_request=False):
        if is_request and re.match(r"Output only|\[Output Only", schema.get("description", "")):
            raise SpecError(f"{where} is output only")
        schema = self._resolved(schema)
        pattern = r"-?\d+" if "int64" in schema.get("format", "") else schema.get("pattern")
        texts = value if isinstance(value, list) else [value]
        if (
            not isinstance(value, _TYPES.get(schema["type"], dict))
            or value not in schema.get("enum", [value])
            or (pattern and not all(re.fullmatch(pattern, text) for text in texts))
        ):
            raise SpecError(f"{where} cannot be {value!r}")
        if isinstance(value, list):
            for item in value:
                self._check(item, schema["items"], f"{where}[]", is_request)
        elif isinstance(value, dict):
            for name, item in value.items():
                self._check(item, _member(schema, name, where), f"{where}.{name}", is_request)

    def _select(self, value, schema, fields):
        schema = self._resolved(schema)
        if schema["type"] == "array":
            return [self._select(item, schema["items"], fields) for item in value]
        selected = {}
        for name, inner, below in re.findall(r"(\w+)(?:\((.*?)\)|/([\w/]+))?", fields):
            member, rest = _member(schema, name, "fields"), inner or below
            if name in value:
                selected[name] = self._select(value[name], member, rest) if rest else value[name]
        return selected


def _member(schema, name, where):
    if member := schema.get("properties", {}).get(name) or schema.get("additionalProperties"):
        return member
    raise SpecError(f"{where} has no field {name}")


def _methods(resource):
    for method in resource.get("methods", {}).values():
        yield method, re.split("[/:]", method.get("flatPath", method["path"]))
    for inner in resource.get("resources", {}).values():
        yield from _methods(inner)
