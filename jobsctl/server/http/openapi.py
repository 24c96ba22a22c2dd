"""Generates the OpenAPI document from the routes and their types."""

import re
from typing import Any

from aiohttp import web
from pydantic import TypeAdapter

from jobsctl import __version__
from jobsctl.server.http.route_table import Access, Operation, operation_of

Json = dict[str, Any]

_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def openapi_document(router: web.UrlDispatcher) -> Json:
    routes = [route for route in router.routes() if route.method != "HEAD"]
    types = {t for op in map(operation_of, routes) for t in (op.request, op.response) if t}
    found, shared = TypeAdapter.json_schemas(
        [(each, "validation", TypeAdapter[Any](each)) for each in types],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {each: schema for (each, _), schema in found.items()}
    paths: dict[str, Json] = {}
    for route in routes:
        assert route.resource
        path = route.resource.canonical
        entry = _describe(route.method, path, operation_of(route), schemas, shared["$defs"])
        paths.setdefault(path, {})[route.method.lower()] = entry
    return {
        "openapi": "3.1.0",
        "info": {"title": "jobsctl", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": shared["$defs"] | {"Error": _ERROR},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(
    method: str, path: str, operation: Operation, schemas: dict[object, Json], shared: Json
) -> Json:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]
    success: Json = {"description": "Done"}
    failure = _content({"$ref": "#/components/schemas/Error"}) | {"description": "Refused"}
    entry = {
        "summary": operation.summary,
        "description": f"{operation.access.value}.",
        "parameters": parameters,
        "responses": {"200": success, "default": failure},
    }
    if operation.access is Access.ANYONE:
        entry["security"] = []
    if operation.response:
        kind = "x-ndjson" if operation.streams else "json"
        success |= _content(schemas[operation.response], kind)
    if operation.request and method == "GET":
        fields = shared[schemas[operation.request]["$ref"].rpartition("/")[2]]["properties"]
        parameters += [{"name": name, "in": "query", "schema": s} for name, s in fields.items()]
    elif operation.request:
        entry["requestBody"] = _content(schemas[operation.request])
    return entry


def _content(schema: Json, kind: str = "json") -> Json:
    return {"content": {f"application/{kind}": {"schema": schema}}}
