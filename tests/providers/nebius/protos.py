"""The protobufs in Nebius's package, loaded into Google's runtime, and the rules that they carry.

So requests are decoded by other code than the SDK's own, which encoded them.
"""

import importlib
import ipaddress
import re

from google.protobuf import descriptor_pool, message_factory, unknown_fields

POOL = descriptor_pool.DescriptorPool()
_loaded = set()


def message(name):
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(name))


def load(package, service):
    """The descriptor of a service."""
    registry = importlib.import_module(f"nebius.api.nebius.{package}").REGISTRY
    name = f"nebius.{package}.{service}Service"
    _add(registry.service_descriptor(name).file)
    _add(registry.file_descriptor("nebius/common/v1/error.proto"))
    message_factory.GetMessageClassesForFiles(list(_loaded), POOL)  # registers their extensions
    return POOL.FindServiceByName(name)


def is_deprecated(method):
    kinds = {"Method": method, "Service": method.containing_service}
    return any(_option(each, kind, None).deprecated for kind, each in kinds.items())


def violations(request):
    """Each way in which a message breaks its schema. A rule that we cannot judge counts too."""
    if len(unknown_fields.UnknownFieldSet(request)):
        yield f"{request.DESCRIPTOR.name} has unknown fields"
    for oneof in request.DESCRIPTOR.oneofs:
        rules = _option(oneof, "Oneof", "buf.validate.oneof")
        if rules.required and not request.WhichOneof(oneof.name):
            yield f"{oneof.full_name} is required"
    given = dict(request.ListFields())
    for field in request.DESCRIPTOR.fields:
        rules = _option(field, "Field", "buf.validate.field")
        if field in given:
            yield from (f"{field.name}: {each}" for each in _of_field(field, given[field], rules))
        elif rules.required:
            yield f"{field.full_name} is required"


def _of_field(field, value, rules):
    yield from _broken(rules, value)
    if _option(field, "Field", None).deprecated:
        yield "is deprecated"
    if field.message_type and field.message_type.GetOptions().map_entry:
        return
    kinds = tuple(f"{kind}-" for kind in _option(field, "Field", "nebius.nid").resource)
    for item in value if field.is_repeated else [value]:
        if field.message_type:
            yield from violations(item)
        elif field.enum_type and item not in field.enum_type.values_by_number:
            yield f"has no value {item}"
        elif kinds and "*-" not in kinds and not item.startswith(kinds):
            yield f"is not the id of a {kinds[0][:-1]}"


_RULES = {
    "required": lambda value, _: True,
    "ignore": lambda value, _: True,
    "min_len": lambda value, least: len(value) >= least,
    "max_len": lambda value, most: len(value) <= most,
    "max_bytes": lambda value, most: len(value.encode()) <= most,
    "min_items": lambda value, least: len(value) >= least,
    "max_items": lambda value, most: len(value) <= most,
    "pattern": lambda value, pattern: re.search(pattern, value),
    "gte": lambda value, least: value >= least,
    "lte": lambda value, most: value <= most,
    "items": lambda value, rules: not any(any(_broken(rules, item)) for item in value),
    "cel": lambda value, rules: all(_holds(rule.expression, value) for rule in rules),
}


def _broken(rules, value):
    for rule, limit in rules.ListFields():
        if rule.name in ("string", "int32", "int64", "repeated"):
            yield from _broken(limit, value)
        elif rule.name not in _RULES or not _RULES[rule.name](value, limit):
            yield f"breaks {rule.name} {limit}"


def _holds(expression, value):
    if match := re.fullmatch(r"this\.name\.matches\('(.*)'\)", expression):
        return re.search(match[1], value.name)
    return expression == "this.isIpPrefix(true)" and ipaddress.ip_network(value)


def _option(descriptor, kind, extension):
    written = descriptor.GetOptions().SerializeToString()
    options = message(f"google.protobuf.{kind}Options").FromString(written)
    return options.Extensions[POOL.FindExtensionByName(extension)] if extension else options


def _add(file):
    if file.name not in _loaded:
        _loaded.add(file.name)
        for dependency in file.dependencies:
            _add(dependency)
        POOL.AddSerializedFile(file.serialized_pb)
