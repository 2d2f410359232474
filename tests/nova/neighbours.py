"""Nova's own stand-ins for Neutron, Cinder and Glance, with as much of each API as drover uses.

The IDs and names are those of the simulated cloud, so that its sample Machines fit.
"""

# OpenStack's services ship no types, and only `run` installs them.
# mypy: disable-error-code="import-not-found, import-untyped, misc"

import copy
import itertools
import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from neutronclient.common.exceptions import NotFound, PortNotFoundClient
from nova.exception import InvalidInput
from nova.tests import fixtures

Json = dict[str, Any]
Query = dict[str, list[str]]
Reply = tuple[int, Json | None]

PROJECT: str = fixtures.PROJECT_ID
ZONE = "az1"
IMAGE = "1a000000-0000-4000-8000-000000000001"
NETWORK = "2b000000-0000-4000-8000-000000000001"
SUBNET = "3c000000-0000-4000-8000-000000000001"
SECURITY_GROUP = "4d000000-0000-4000-8000-000000000001"
EXTENSIONS = ["standard-attr-tag", "tag-ports-during-bulk-creation", "trunk"]
NOT_FILTERS = {"fields", "limit", "marker", "sort_key", "sort_dir", "sort"}


def new() -> Json:
    now = f"{datetime.now(UTC):%FT%TZ}"
    return {"id": str(uuid.uuid4()), "created_at": now, "updated_at": now}


def fits(item: Json, key: str, values: list[str]) -> bool:
    listed, tags = set(",".join(values).split(",")), set(item.get("tags", []))
    by_tags = {
        "tags": listed <= tags,
        "tags-any": bool(listed & tags),
        "not-tags": not listed <= tags,
        "not-tags-any": not listed & tags,
    }
    held = str(item.get(key, "")).lower()
    return by_tags.get(key, key in NOT_FILTERS or held in map(str.lower, values))


def matching(items: Iterable[Json], query: Query) -> list[Json]:
    return [it for it in list(items) if all(fits(it, *each) for each in query.items())]


def neutron_error(status: int, kind: str) -> Reply:
    return status, {"NeutronError": {"type": kind, "message": kind, "detail": ""}}


class Neutron(fixtures.NeutronFixture):
    def __init__(self, test: object) -> None:
        super().__init__(test)
        network = {"id": NETWORK, "name": "sample", "subnets": [SUBNET]}
        subnet = {"id": SUBNET, "name": "sample-nodes", "network_id": NETWORK}
        subnet |= {"cidr": "10.0.0.0/8", "gateway_ip": "10.0.0.1"}
        group = {"id": SECURITY_GROUP, "name": "sample-worker"}
        self._networks = {NETWORK: self.network_1 | network}
        self._subnets = {SUBNET: self.subnet_1 | subnet}
        self._security_groups[SECURITY_GROUP] = self.security_group | group
        self._ports: dict[str, Json] = {}
        self.trunks: dict[str, Json] = {}
        self.hosts = itertools.count(2)

    def create_port(self, body: Json) -> Json:
        """Nova's own gives every port one name and one address."""
        high, low = divmod(next(self.hosts), 256)
        blank = {"tags": [], "allowed_address_pairs": [], "device_owner": ""}
        port = copy.deepcopy(self.port_1) | blank | body["port"] | new()
        port["mac_address"] = f"fa:16:3e:00:{high:02x}:{low:02x}"
        port["fixed_ips"] = [{"subnet_id": SUBNET, "ip_address": f"10.0.{high}.{low}"}]
        self._ports[port["id"]] = port
        return {"port": copy.deepcopy(port)}

    def find_resource(self, _: str, name: str, *__: object) -> Json:
        """Nova looks only for security groups in this way."""
        for group in self._security_groups.values():
            if name in (group["id"], group["name"]):
                return dict(group)
        raise NotFound(f"Unable to find security_group with name or id '{name}'")

    def show_port(self, port_id: str, **parameters: object) -> Any:
        if port_id not in self._ports:
            raise PortNotFoundClient()
        return super().show_port(port_id, **parameters)

    def update_port(self, port_id: str, body: Json) -> Any:
        if port_id not in self._ports:
            raise PortNotFoundClient()
        if not self._port_bindings[port_id] and not body["port"].get("binding:host_id"):
            # Nova's own cannot unbind a port that was never bound.
            self._ports[port_id] |= body["port"]
            return self.show_port(port_id)
        return super().update_port(port_id, body)

    def serve(self, method: str, steps: list[str], query: Query, body: Json) -> Reply:
        kind = steps[0].replace("-", "_")
        one = kind.removesuffix("s")
        items = {
            "extensions": {alias: {"alias": alias} for alias in EXTENSIONS},
            "networks": self._networks,
            "subnets": self._subnets,
            "security_groups": self._security_groups,
            "ports": self._ports,
            "trunks": self.trunks,
        }.get(kind, {})
        match method, steps[1:]:
            case "GET", []:
                return 200, {kind: matching(items.values(), query)}
            case "POST", [] if kind == "ports":
                return 201, self.create_port(body)
            case "POST", [] if kind == "trunks":
                trunk = {"tags": [], "sub_ports": []} | body[one] | new()
                items[trunk["id"]] = trunk
                return 201, {one: trunk}
            case _, [key, *_] if key not in items:
                return neutron_error(404, f"{one.title()}NotFound")
            case "GET", [key]:
                return 200, {one: items[key]}
            case "PUT", [key]:
                items[key] |= body[one]
                return 200, {one: items[key]}
            case "PUT", [key, "tags"]:
                items[key] |= body
                return 200, body
            case "DELETE", [key] if matching(self.trunks.values(), {"port_id": [key]}):
                return neutron_error(409, "PortInUseAsTrunkParent")
            case "DELETE", [key]:
                del items[key]
                return 204, None
        return neutron_error(404, "HTTPNotFound")


class Cinder(fixtures.CinderFixture):
    def __init__(self, test: Any) -> None:
        super().__init__(test, az=ZONE)
        test.stub_out("nova.volume.cinder.API.delete", lambda *it: self.remove(it[-1]))

    def fake_attachment_create(
        self, context: object, key: str, server: str, *rest: object, **named: object
    ) -> Any:
        """Nova's own gives one volume to any number of servers."""
        held = self.volume_to_attachment[key].values()
        if any(it["instance_uuid"] != server for it in held):
            raise InvalidInput(f"Invalid volume: Volume {key} status must be available")
        return super().fake_attachment_create(context, key, server, *rest, **named)

    def remove(self, key: str) -> None:
        self.volumes.pop(key, None)

    def shown(self) -> list[Json]:
        return [self.show(volume) for volume in list(self.volumes.values())]

    def show(self, volume: Json) -> Json:
        held = list(self.volume_to_attachment[volume["id"]].values())
        servers = [{"server_id": it["instance_uuid"]} for it in held if it["connector"]]
        status = "in-use" if servers else "reserved" if held else "available"
        return (
            {"name": "", "metadata": {}}
            | volume
            | {
                "status": status,
                "attachments": servers,
            }
        )

    def serve(self, method: str, steps: list[str], query: Query, body: Json) -> Reply:
        match method, steps:
            case "POST", ["volumes"]:
                made = self.fake_vol_create(None, body["volume"]["size"], "", "")
                made |= new() | body["volume"] | {"id": made["id"]}
                return 202, {"volume": self.show(made) | {"status": "creating"}}
            case "GET", ["volumes"] | ["volumes", "detail"]:
                by_name = {"name": query["name"]} if "name" in query else {}
                return 200, {"volumes": matching(self.shown(), by_name)}
            case "GET", ["volumes", key] if key in self.volumes:
                return 200, {"volume": self.show(self.volumes[key])}
            case "DELETE", ["volumes", key] if self.volume_to_attachment[key]:
                return 400, {"badRequest": {"code": 400, "message": "Invalid volume"}}
            case "DELETE", ["volumes", key] if key in self.volumes:
                self.remove(key)
                return 202, None
        return 404, {"itemNotFound": {"code": 404, "message": "Not found"}}


def serve_glance(glance: Any, steps: list[str], query: Query) -> Reply:
    fields = ("id", "name", "status")
    images = [{key: it[key] for key in fields} for it in glance.images.values()]
    match steps:
        case ["images"]:
            return 200, {"images": matching(images, query)}
        case ["images", key] if found := matching(images, {"id": [key]}):
            return 200, found[0]
    return 404, {"code": "404 Not Found", "title": "Not Found", "message": "No image"}
