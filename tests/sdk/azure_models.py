"""Holds requests and replies against the operations and models of Microsoft's SDK.

Usage: azure_models.py PATH_OF_DROVER   tests these checks
       azure_models.py -                checks the requests on stdin, a JSON list of
                                        queries with `method`, `path` and `body`
"""

import datetime
import enum
import functools
import importlib
import inspect
import json
import re
import sys
import typing
import unittest
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# A package, the SDK's name for an operation, and the models of its request and its reply. A model
# in brackets is that of a list's items.
OPERATIONS = """
compute virtual_machines_create_or_update VirtualMachine VirtualMachine
compute virtual_machines_update VirtualMachineUpdate VirtualMachine
compute virtual_machines_get - VirtualMachine
compute virtual_machines_instance_view - VirtualMachineInstanceView
compute virtual_machines_list - [VirtualMachine]
compute virtual_machines_list_all - [VirtualMachine]
compute virtual_machines_delete - -
compute virtual_machines_deallocate - -
compute disks_create_or_update Disk Disk
compute disks_update DiskUpdate Disk
compute disks_get - Disk
compute disks_list_by_resource_group - [Disk]
compute disks_delete - -
compute availability_sets_create_or_update AvailabilitySet AvailabilitySet
compute availability_sets_get - AvailabilitySet
compute availability_sets_list - [AvailabilitySet]
compute availability_sets_delete - -
compute resource_skus_list - [ResourceSku]
compute virtual_machine_images_get - VirtualMachineImage
compute virtual_machine_images_list - [VirtualMachineImageResource]
network network_interfaces_create_or_update NetworkInterface NetworkInterface
network network_interfaces_update_tags TagsObject NetworkInterface
network network_interfaces_get - NetworkInterface
network network_interfaces_list - [NetworkInterface]
network network_interfaces_list_all - [NetworkInterface]
network network_interfaces_delete - -
network network_interface_load_balancers_list - [LoadBalancer]
network public_ip_addresses_create_or_update PublicIPAddress PublicIPAddress
network public_ip_addresses_get - PublicIPAddress
network public_ip_addresses_list - [PublicIPAddress]
network public_ip_addresses_delete - -
network subnets_get - Subnet
network load_balancers_get - LoadBalancer
network network_security_groups_get - NetworkSecurityGroup
network application_security_groups_get - ApplicationSecurityGroup
resourcegraph resources QueryRequest QueryResponse
marketplaceordering get - AgreementTerms
marketplaceordering create AgreementTerms AgreementTerms
"""
OLDER_MODULES = {
    "resourcegraph": "_resource_graph_client_operations",
    "marketplaceordering": "_marketplace_agreements_operations",
}
OLDER_TYPES = {"str": str, "int": int, "bool": bool, "object": Any}
# The SDK says that it no longer keeps this list up to date.
OPEN_ENUMS = {"VirtualMachineSizeTypes"}
# The service gives these URLs out, or they are not Resource Manager's.
UNMODELLED = re.compile(
    r"/locations/[^/]+/(operations|diskoperations|operationresults)/|/oauth2/|/\.well-known/",
    re.IGNORECASE,
)
SEGMENT = "SEGMENT"


@dataclass
class Field:
    kind: Any
    is_required: bool = False
    is_read_only: bool = False


@dataclass
class Operation:
    name: str
    method: str
    path: re.Pattern[str]
    version: str
    parameters: set[str]
    request: Any
    reply: Any


def operation_of(package: str, name: str, request: str, reply: str) -> Operation:
    root = f"azure.mgmt.{package}"
    module = f"{root}.operations.{OLDER_MODULES.get(package, '_operations')}"
    build = getattr(importlib.import_module(module), f"build_{name}_request")
    needed = {
        it.name: "virtualmachine" if it.name == "offer_type" else SEGMENT
        for it in inspect.signature(build).parameters.values()
        if it.default is it.empty and it.kind is not it.VAR_KEYWORD
    }
    built = build(**needed)
    path, query = built.url.split("?")
    models = importlib.import_module(f"{root}.models")

    def model(name: str) -> Any:
        found: Any = getattr(models, name.strip("[]"), None)
        assert found or name == "-", name
        return list[found] if name.startswith("[") else found

    return Operation(
        name,
        built.method,
        re.compile(re.escape(path).replace(SEGMENT, "[^/]+"), re.IGNORECASE),
        query.split("api-version=")[1].split("&")[0],
        set(re.findall(r'_params\["(.+?)"\]', inspect.getsource(build))),
        model(request),
        model(reply),
    )


@functools.cache
def operations() -> list[Operation]:
    return [operation_of(*line.split()) for line in OPERATIONS.strip().splitlines()]


def find(method: str, path: str) -> Operation | None:
    fitting = (it for it in operations() if it.method == method)
    return next((it for it in fitting if it.path.fullmatch(path)), None)


@functools.cache
def fields_of(model: Any) -> dict[str, Field]:
    """By their names on the wire."""
    models = importlib.import_module(model.__module__.rsplit(".", 1)[0])
    if hasattr(model, "_attribute_map"):
        return older_fields(model, models)
    model.__new__(model)  # The SDK reads a model's fields when it first makes one.
    hints = typing.get_type_hints(model, localns={"_models": models})
    return {
        field._rest_name: Field(
            hints[name],
            type(None) not in typing.get_args(hints[name]),
            field._visibility == ["read"],
        )
        for name, field in model._attr_to_rest_field.items()
    }


def older_fields(model: Any, models: Any) -> dict[str, Field]:
    """These packages' models say less, and flatten `properties`."""

    def kind(name: str) -> Any:
        if name.startswith("["):
            item: Any = kind(name[1:-1])
            return list[item]
        return OLDER_TYPES.get(name) or getattr(models, name, Any)

    fields: dict[str, Field] = {}
    for name, field in model._attribute_map.items():
        rules = getattr(model, "_validation", {}).get(name, {})
        outer, _, inner = field["key"].rpartition(".")
        holder = fields.setdefault(outer, Field({})).kind if outer else fields
        holder[inner] = Field(
            kind(field["type"]), "required" in rules, "readonly" in rules
        )
    return fields


def faults(value: Any, kind: Any, place: str, is_request: bool) -> Iterator[str]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Union:
        # An enum comes with `str`, so that a client can read later values.
        known = [it for it in arguments if it is not type(None)]
        yield from faults(value, known[-1], place, is_request)
    elif origin is list and isinstance(value, list):
        for position, item in enumerate(value):
            yield from faults(item, arguments[0], f"{place}[{position}]", is_request)
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            yield from faults(item, arguments[1], f"{place}.{key}", is_request)
    elif isinstance(value, dict) and (isinstance(kind, dict) or is_model(kind)):
        fields = kind if isinstance(kind, dict) else fields_of(kind)
        for name, field in fields.items():
            if field.is_required and not field.is_read_only and name not in value:
                yield f"{place}.{name} is missing"
        for name, item in value.items():
            if name not in fields:
                yield f"{place}.{name} is unknown"
            elif is_request and fields[name].is_read_only:
                yield f"{place}.{name} is read-only"
            else:
                yield from faults(
                    item, fields[name].kind, f"{place}.{name}", is_request
                )
    elif not is_scalar(value, kind):
        yield f"{place} is {value!r}, which is no {getattr(kind, '__name__', kind)}"


def is_model(kind: Any) -> bool:
    return hasattr(kind, "as_dict")


def is_scalar(value: Any, kind: Any) -> bool:
    if isinstance(kind, enum.EnumMeta):
        members: Any = kind
        is_open = kind.__name__ in OPEN_ENUMS and isinstance(value, str)
        return is_open or value in [it.value for it in members]
    if kind is datetime.datetime:
        return bool(re.fullmatch(r"[\d-]{10}T[\d:.]+(Z|[+-]\d\d:\d\d)", str(value)))
    return kind is Any or type(value) is kind or (kind, type(value)) == (float, int)


def request_faults(call: dict[str, Any]) -> list[str]:
    query = dict(call)
    method, path, body = query.pop("method"), query.pop("path"), query.pop("body", None)
    if not (operation := find(method, path)):
        return [] if UNMODELLED.search(path) else [f"{method} {path} is no operation"]
    name, version = operation.name, query.get("api-version")
    # The service puts a token in each link to a next page.
    unknown = query.keys() - operation.parameters - {"$skiptoken"}
    found = [f"{name} takes no parameter {it}" for it in unknown]
    if version != operation.version:
        found.append(f"{name} has api-version {operation.version}, not {version}")
    if body is not None or operation.request:
        found.extend(faults(body, operation.request, name, is_request=True))
    return found


def reply_faults(method: str, path: str, body: Any) -> list[str]:
    if not (operation := find(method, path)):
        return [] if UNMODELLED.search(path) else [f"{method} {path} is no operation"]
    kind = operation.reply
    if typing.get_origin(kind) is list and "images" not in operation.name:
        kind = {"value": Field(kind, is_required=True), "nextLink": Field(str)}
    return list(faults(body, kind, operation.name, is_request=False))


class Checks(unittest.TestCase):
    VM = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/a"

    def test_each_kind_of_fault_is_found(self) -> None:
        properties = {
            "vmId": "1",
            "priority": "spot",
            "storageProfile": {"osDisk": {"diskSizeGb": 1, "diskSizeGB": "1"}},
        }
        body = {"location": "l", "zones": [1], "properties": properties}
        call = {
            "method": "PUT",
            "path": self.VM,
            "api-version": "1",
            "x": "",
            "body": body,
        }
        expected = [
            "takes no parameter x",
            "not 1",
            r"zones\[0\] is 1, which is no str",
            "vmId is read-only",
            "which is no VirtualMachinePriorityTypes",
            "createOption is missing",
            "diskSizeGb is unknown",
            "which is no int",
        ]
        for fault, words in zip(request_faults(call), expected, strict=True):
            self.assertRegex(fault, words)

    def test_a_reply_may_have_read_only_fields_and_no_unknown_ones(self) -> None:
        page = {"value": [{"location": "l", "properties": {"vmId": "1", "vmID": "1"}}]}
        (fault,) = reply_faults("GET", self.VM.removesuffix("/a"), page)
        self.assertRegex(fault, "vmID is unknown")

    def test_a_path_must_be_an_operations(self) -> None:
        self.assertTrue(request_faults({"method": "POST", "path": self.VM}))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if sys.argv[1] == "-":
        everything = {
            it for call in json.load(sys.stdin) for it in request_faults(call)
        }
        sys.exit("\n".join(sorted(everything)) or None)
    unittest.main(argv=sys.argv[:1])
