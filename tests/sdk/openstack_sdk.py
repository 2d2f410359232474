"""Checks the simulated OpenStack with openstacksdk as the client.

Usage: openstack_sdk.py PATH_OF_DROVER
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keystoneauth1.exceptions import Unauthorized
from openstack.config import OpenStackConfig
from openstack.connection import Connection
from openstack.exceptions import HttpException

# Characters that queries, paths and patterns disagree about.
AWKWARD = "a b*c~d+e=g&h%é<>"


class Simulated(unittest.TestCase):
    """Gives each test a simulator of its own. Its pages hold three."""

    flags: tuple[str, ...] = ()

    def setUp(self) -> None:
        # The SDK warns of its own use of what it has deprecated.
        warnings.simplefilter("ignore")
        command = [sys.argv[1], "simulate", "--cloud", "openstack", *self.flags]
        process = self.enterContext(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert process.stdout
        self.cloud: dict[str, Any] = json.loads(process.stdout.readline())
        self.file = self.enterContext(tempfile.NamedTemporaryFile("w", suffix=".yaml"))
        self.file.write(self.cloud["clouds_yaml"])
        self.file.flush()
        self.client = self.connect(self.cloud["cloud"])
        self.nova, self.neutron = self.client.compute, self.client.network

    def connect(self, name: str | None, **settings: Any) -> Any:
        files = [self.file.name]
        config = OpenStackConfig(
            config_files=files,
            vendor_files=files,
            secure_files=files,
            load_envvars=False,
        )
        client = Connection(config=config.get_one(name, **settings))
        self.addCleanup(client.close)
        return client

    def sign_in(self, kind: str, **auth: str) -> Any:
        auth["auth_url"] = self.cloud["endpoint"]
        return self.connect("", auth_type=kind, auth=auth, region_name="RegionOne")

    def network(self) -> str:
        return str(self.neutron.find_network(self.cloud["network"]).id)

    def image(self) -> str:
        return str(self.client.image.find_image(self.cloud["image"]).id)

    def port(self, name: str = "a-0", **fields: Any) -> Any:
        return self.neutron.create_port(name=name, network_id=self.network(), **fields)

    def create(self, name: str = "a", flavor: str = "flavor", **fields: Any) -> Any:
        usual = {
            "name": name,
            "flavor_id": self.nova.find_flavor(self.cloud[flavor]).id,
            "image_id": self.image(),
            "networks": [{"uuid": self.network()}],
        }
        return self.nova.create_server(**(usual | fields))

    def names(self, **filters: Any) -> list[str]:
        return [server.name for server in self.nova.servers(**filters)]

    @contextmanager
    def refused(self, status: int, words: str) -> Iterator[None]:
        with self.assertRaises(HttpException) as caught:
            yield
        self.assertEqual(caught.exception.status_code, status)
        self.assertIn(words, str(caught.exception))


class Identity(Simulated):
    def test_an_application_credential_goes_by_id_or_by_name_and_user(self) -> None:
        given = self.cloud["credential"]
        by_name = {
            "application_credential_name": given["name"],
            "username": "drover",
            "user_domain_id": "default",
        }
        for named in [{"application_credential_id": given["id"]}, by_name]:
            named["application_credential_secret"] = given["secret"]
            client = self.sign_in("v3applicationcredential", **named)
            self.assertEqual(client.current_project_id, self.cloud["project"])
            with self.assertRaisesRegex(Unauthorized, "cannot request a scope"):
                scope = {"project_id": self.cloud["project"]}
                scoped = self.sign_in("v3applicationcredential", **named, **scope)
                scoped.session.get_token()

    def test_a_wrong_password_gets_no_token(self) -> None:
        user = {"username": "drover", "user_domain_name": "Default"}
        with self.assertRaises(Unauthorized):
            self.sign_in("v3password", password="wrong", **user).session.get_token()

    def test_each_region_has_its_own_servers_on_every_interface(self) -> None:
        self.create()
        there = self.connect(self.cloud["other_cloud"])
        inside = self.connect(self.cloud["cloud"], interface="internal")
        self.assertEqual(list(there.compute.servers()), [])
        self.assertEqual([server.name for server in inside.compute.servers()], ["a"])


class Servers(Simulated):
    def test_a_server_lives_and_takes_novas_port_with_it(self) -> None:
        made = self.create(
            availability_zone=self.cloud["zone"],
            key_name=self.cloud["key_name"],
            security_groups=[{"name": self.cloud["security_group"]}],
            metadata={"team": AWKWARD},
            tags=[AWKWARD],
            user_data="aGk=",
        )
        server = self.nova.wait_for_server(made)
        self.assertEqual(server.flavor.original_name, self.cloud["flavor"])
        self.assertEqual((server.metadata, server.tags), ({"team": AWKWARD}, [AWKWARD]))
        (port,) = self.neutron.ports(device_id=server.id)
        (address,) = server.addresses[self.cloud["network"]]
        self.assertEqual(address["addr"], port.fixed_ips[0]["ip_address"])
        self.assertEqual(self.names(tags=AWKWARD), ["a"])

        self.nova.set_server_metadata(server, cost="low")
        self.nova.add_tag_to_server(server, "b")
        self.nova.stop_server(server)
        server = self.nova.get_server(server.id)
        self.assertEqual((server.status, len(server.tags)), ("SHUTOFF", 2))
        self.assertEqual(server.metadata, {"team": AWKWARD, "cost": "low"})
        self.nova.lock_server(server)
        with self.refused(409, "is locked"):
            self.nova.delete_server(server)
        self.nova.unlock_server(server)
        self.nova.delete_server(server)
        with self.refused(404, "could not be found"):
            self.nova.get_server(server.id)
        self.assertEqual(list(self.neutron.ports()), [])
        (deleted,) = self.nova.servers(changes_since="2020-01-01T00:00:00Z")
        self.assertEqual(deleted.status, "DELETED")

    def test_names_repeat_and_are_patterns_and_pages_are_newest_first(self) -> None:
        names = ["m-1", "m-1", "m-10", "x", "y", "z"]
        first, *_ = [self.create(name) for name in names]
        self.assertEqual(self.names(), names[::-1])
        self.assertEqual(self.names(name="m-1"), ["m-10", "m-1", "m-1"])
        self.assertEqual(self.names(name="^m-1$"), ["m-1", "m-1"])
        self.assertEqual(len(self.names(uuid=first.id)), len(names))
        self.nova.delete_server(first)
        with self.refused(400, "marker"):
            self.names(marker=first.id)

    def test_a_shortage_shows_only_after_the_create(self) -> None:
        port = self.port()
        made = self.create(flavor="sold_out_flavor", networks=[{"port": port.id}])
        server = self.nova.get_server(made.id)
        self.assertEqual(server.status, "ERROR")
        self.assertIn("No valid host was found", server.fault["message"])
        self.assertEqual(self.neutron.get_port(port.id).device_id, "")

    def test_bad_creates_are_refused(self) -> None:
        with self.refused(400, "does not match"):
            self.create(tags=["a/b"])
        with self.refused(400, "Invalid key_name"):
            self.create(key_name="missing")
        with self.refused(403, "Quota exceeded for instances"):
            self.create(min_count=9, max_count=9)
        self.assertEqual(self.names(), [])

    def test_a_group_has_its_servers_as_members(self) -> None:
        group = self.nova.create_server_group(name="g", policy="soft-anti-affinity")
        server = self.create(scheduler_hints={"group": group.id})
        (listed,) = self.nova.server_groups()
        self.assertEqual(listed.member_ids, [server.id])

    def test_the_catalog_can_be_read(self) -> None:
        self.assertEqual(self.nova.find_flavor(self.cloud["flavor"]).vcpus, 4)
        zones = [zone.name for zone in self.nova.availability_zones()]
        self.assertIn(self.cloud["zone"], zones)
        self.assertEqual(self.nova.get_keypair(self.cloud["key_name"]).type, "ssh")
        subnet = self.neutron.find_subnet(self.cloud["subnet"])
        self.assertEqual(subnet.network_id, self.network())
        self.assertTrue(self.neutron.find_security_group(self.cloud["security_group"]))
        aliases = [extension.alias for extension in self.neutron.extensions()]
        self.assertIn("tag-ports-during-bulk-creation", aliases)


class Parts(Simulated):
    def test_a_port_that_was_made_first_outlives_its_server(self) -> None:
        port = self.port(tags=["a"])
        server = self.create(networks=[{"port": port.id}])
        self.assertEqual(self.neutron.get_port(port.id).device_id, server.id)
        with self.refused(409, "is still in use"):
            self.create(networks=[{"port": port.id}])
        self.nova.delete_server(server)
        (left,) = self.neutron.ports(tags="a")
        self.assertEqual((left.id, left.device_id), (port.id, ""))

    def test_a_bound_port_can_be_deleted(self) -> None:
        port = self.port()
        server = self.create(networks=[{"port": port.id}])
        self.neutron.delete_port(port, ignore_missing=False)
        self.assertEqual(self.nova.get_server(server.id).addresses, {})

    def test_ports_come_in_pages_and_by_tag(self) -> None:
        ports = [self.port(AWKWARD) for _ in range(7)]
        self.neutron.set_tags(ports[0], ["a", "b"])
        self.assertEqual(len(list(self.neutron.ports(name=AWKWARD))), 7)
        self.assertEqual(len(list(self.neutron.ports(any_tags="b,c"))), 1)
        self.assertEqual(len(list(self.neutron.ports(not_tags="a,b"))), 6)

    def test_address_pairs_are_replaced_whole_and_are_ten_at_most(self) -> None:
        pairs = [{"ip_address": f"100.{each}.0.0/16"} for each in range(11)]
        port = self.port(allowed_address_pairs=pairs[:2])
        port = self.neutron.update_port(port, allowed_address_pairs=pairs[2:3])
        expected = pairs[2] | {"mac_address": port.mac_address}
        self.assertEqual(port.allowed_address_pairs, [expected])
        with self.refused(400, "exceeds the maximum 10"):
            self.neutron.update_port(port, allowed_address_pairs=pairs)

    def test_a_trunk_goes_after_the_server_and_before_its_ports(self) -> None:
        parent, child = self.port(), self.port("child")
        with self.refused(400, "not allowed in POST"):
            self.neutron.create_trunk(port_id=parent.id, tags=["a"])
        trunk = self.neutron.create_trunk(name="a-0", port_id=parent.id)
        self.neutron.set_tags(trunk, ["a"])
        vlan = {"port_id": child.id, "segmentation_type": "vlan", "segmentation_id": 7}
        self.neutron.add_trunk_subports(trunk, [vlan])
        server = self.create(networks=[{"port": parent.id}])
        with self.refused(409, "is currently in use"):
            self.neutron.delete_trunk(trunk)
        self.nova.delete_server(server)
        for port, role in [(parent, "a parent port"), (child, "a subport")]:
            with self.refused(409, role):
                self.neutron.delete_port(port)
        self.neutron.delete_trunk_subports(trunk, [{"port_id": child.id}])
        self.neutron.delete_port(child)
        (trunk,) = self.neutron.trunks(tags="a")
        self.neutron.delete_trunk(trunk)
        self.neutron.delete_port(parent)
        self.assertEqual(list(self.neutron.ports()), [])

    def test_a_floating_ip_shows_on_the_server_and_outlives_the_port(self) -> None:
        server = self.create()
        (port,) = self.neutron.ports(device_id=server.id)
        (outside,) = self.neutron.networks(is_router_external=True)
        address = self.neutron.create_ip(floating_network_id=outside.id)
        self.neutron.update_ip(address, port_id=port.id)
        (listed,) = self.nova.servers()
        _, floating = listed.addresses[self.cloud["network"]]
        self.assertEqual(floating["addr"], address.floating_ip_address)
        self.nova.delete_server(server)
        (left,) = self.neutron.ips()
        self.assertIsNone(left.port_id)
        self.neutron.delete_ip(left, ignore_missing=False)

    def test_a_volume_goes_with_the_server_only_if_asked(self) -> None:
        cinder = self.client.block_storage
        root = cinder.create_volume(
            name="a-root",
            size=100,
            image_id=self.image(),
            volume_type=self.cloud["volume_type"],
            metadata={"owner": "a"},
        )
        self.assertEqual(root.status, "creating")
        cinder.wait_for_status(root, "available")
        given = {"source_type": "volume", "uuid": root.id, "boot_index": 0}
        blank = {"source_type": "blank", "volume_size": 5, "boot_index": -1}
        devices = [given, blank | {"delete_on_termination": True}]
        devices = [each | {"destination_type": "volume"} for each in devices]
        server = self.create(image_id="", block_device_mapping=devices)
        self.assertEqual([it.status for it in cinder.volumes()], ["in-use"] * 2)
        with self.refused(400, "must be available"):
            cinder.delete_volume(root)
        self.nova.delete_server(server)
        (left,) = cinder.volumes()
        self.assertEqual((left.name, left.status), ("a-root", "available"))
        cinder.delete_volume(left)
        with self.refused(404, "could not be found"):
            cinder.get_volume(left.id)


class ReadLag(Simulated):
    flags = ("--read-lag", "1h")

    def test_a_new_server_is_not_yet_found(self) -> None:
        server = self.create()
        self.assertEqual(self.names(), [])
        with self.refused(404, "could not be found"):
            self.nova.get_server(server.id)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    os.environ["no_proxy"] = "*"
    unittest.main(argv=sys.argv[:1])
