"""Checks the simulated Azure with Microsoft's SDK as the client, and holds every reply
against the SDK's models.

Usage: azure_arm.py PATH_OF_DROVER
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.core.pipeline.transport._requests_basic import RequestsTransport
from azure.identity import (
    ClientSecretCredential,
    ManagedIdentityCredential,
    WorkloadIdentityCredential,
)
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.marketplaceordering import MarketplaceOrderingAgreements
from azure.mgmt.network import NetworkManagementClient
from azure.mgmt.resourcegraph import ResourceGraphClient
from azure.mgmt.resourcegraph.models import QueryRequest, QueryRequestOptions
from azure_models import reply_faults

# The SDK sends tokens only over TLS. No resolver knows this name.
HOST = "cloud.invalid"
ORIGIN = f"https://{HOST}"
SCOPE = "https://management.azure.com/.default"


class Loopback(RequestsTransport):
    """Takes what is sent to ORIGIN to the simulator, and nothing anywhere else."""

    def __init__(self, endpoint: str) -> None:
        super().__init__(use_env_settings=False)
        self.endpoint = endpoint
        self.faults: list[str] = []
        self.headers: Any = {}

    def send(self, request: Any, **options: Any) -> Any:
        url = request.url
        assert url.startswith(f"{ORIGIN}/"), url
        request.url, request.headers["Host"] = (
            url.replace(ORIGIN, self.endpoint, 1),
            HOST,
        )
        reply: Any = super().send(request, **options)
        request.url, self.headers = url, reply.headers
        text = reply.read() if hasattr(reply, "read") else reply.body()
        if text and reply.status_code < 300:
            self.faults += reply_faults(
                request.method, urlsplit(url).path, json.loads(text)
            )
        return reply


class Simulated(unittest.TestCase):
    """Gives each test a simulator of its own."""

    flags: tuple[str, ...] = ()

    def setUp(self) -> None:
        command = [sys.argv[1], "simulate", "--cloud", "azure", *self.flags]
        process = self.enterContext(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert process.stdout
        self.cloud: dict[str, Any] = json.loads(process.stdout.readline())
        self.group, self.location = self.cloud["group"], self.cloud["location"]
        self.transport = Loopback(self.cloud["endpoint"])
        self.addCleanup(self.transport.close)
        self.addCleanup(lambda: self.assertEqual(self.transport.faults, []))
        self.entra: dict[str, Any] = {
            "tenant_id": self.cloud["tenant"],
            "client_id": self.cloud["client"],
            "authority": ORIGIN,
            "disable_instance_discovery": True,
            "transport": self.transport,
        }
        self.credential = ClientSecretCredential(
            client_secret=self.cloud["secret"], **self.entra
        )
        self.compute = self.client(ComputeManagementClient)
        self.network = self.client(NetworkManagementClient)
        self.vms, self.interfaces = (
            self.compute.virtual_machines,
            self.network.network_interfaces,
        )

    def client(self, kind: Any, **options: Any) -> Any:
        usual = {
            "credential": self.credential,
            "subscription_id": self.cloud["subscription"],
            "base_url": ORIGIN,
            "credential_scopes": [SCOPE],
            "transport": self.transport,
            "polling_interval": 0,
            "retry_total": 0,
        }
        return kind(**(usual | options))

    def link(self, rest: str) -> dict[str, Any]:
        group = (
            f"/subscriptions/{self.cloud['subscription']}/resourceGroups/{self.group}"
        )
        return {"id": f"{group}/providers/Microsoft.{rest}"}

    def subnet(self, name: str) -> dict[str, Any]:
        return self.link(f"Network/virtualNetworks/{self.cloud['vnet']}/subnets/{name}")

    def interface(self, vm: str, **fields: Any) -> Any:
        properties = {"subnet": self.subnet(self.cloud["subnet"])} | fields
        body = {
            "location": self.location,
            "properties": {
                "ipConfigurations": [{"name": "first", "properties": properties}]
            },
        }
        return self.interfaces.begin_create_or_update(
            self.group, f"{vm}-nic", body
        ).result()

    def address(self, name: str) -> Any:
        body = {
            "location": self.location,
            "sku": {"name": "Standard"},
            "properties": {
                "publicIPAllocationMethod": "Static",
                "dnsSettings": {"domainNameLabel": name},
            },
        }
        addresses = self.network.public_ip_addresses
        return addresses.begin_create_or_update(self.group, name, body).result()

    def body(self, name: str, option: dict[str, str] | None = None) -> dict[str, Any]:
        """`option` goes on its disk and its interface."""
        key = {
            "path": "/home/core/.ssh/authorized_keys",
            "keyData": self.cloud["ssh_key"],
        }
        image = {
            "publisher": "p",
            "offer": self.cloud["image"],
            "sku": "s",
            "version": "latest",
        }
        interface = self.link(f"Network/networkInterfaces/{name}-nic")
        properties = {
            "hardwareProfile": {"vmSize": self.cloud["size"]},
            "storageProfile": {
                "imageReference": image,
                "osDisk": {"name": f"{name}-os", "createOption": "FromImage"}
                | (option or {}),
            },
            "osProfile": {
                "computerName": name,
                "adminUsername": "core",
                "customData": base64.b64encode(b"data").decode(),
                "linuxConfiguration": {
                    "disablePasswordAuthentication": True,
                    "ssh": {"publicKeys": [key]},
                },
            },
            "networkProfile": {
                "networkInterfaces": [interface | {"properties": option or {}}]
            },
        }
        return {
            "location": self.location,
            "tags": {"k.8": name},
            "properties": properties,
        }

    def put(self, name: str, body: dict[str, Any], **options: Any) -> Any:
        return self.vms.begin_create_or_update(
            self.group, name, body, **options
        ).result()

    def create(self, name: str) -> Any:
        self.interface(name)
        return self.put(name, self.body(name))

    def parts(self) -> list[str]:
        lists = (
            self.compute.disks.list_by_resource_group,
            self.interfaces.list,
            self.network.public_ip_addresses.list,
        )
        return [it.name for each in lists for it in each(self.group)]

    def query(self, query: str, **options: Any) -> Any:
        request = QueryRequest(
            subscriptions=[self.cloud["subscription"]],
            query=query,
            options=QueryRequestOptions(**options),
        )
        return self.client(ResourceGraphClient).resources(request)

    @contextmanager
    def refused(self, code: str) -> Iterator[None]:
        with self.assertRaises(HttpResponseError) as caught:
            yield
        assert caught.exception.error, caught.exception
        self.assertEqual(caught.exception.error.code, code)


class Machines(Simulated):
    def test_a_vm_is_made_read_tagged_stopped_and_deleted(self) -> None:
        made = self.create("a")
        self.assertEqual(made.provisioning_state, "Succeeded")
        self.assertIsNone(made.os_profile.custom_data)
        self.assertIsNone(made.instance_view)
        shown = self.vms.get(self.group.upper(), "A", expand="instanceView")
        self.assertEqual(
            (shown.vm_id, shown.time_created), (made.vm_id, made.time_created)
        )
        self.assertEqual(shown.instance_view.statuses[1].code, "PowerState/running")
        tagged = self.vms.begin_update(self.group, "a", {"tags": {"x": "y"}}).result()
        self.assertEqual(tagged.tags, {"x": "y"})
        with self.refused("PreconditionFailed"):
            self.vms.begin_update(self.group, "a", {}, headers={"If-Match": made.etag})
        self.vms.begin_deallocate(self.group, "a").result()
        status = self.vms.instance_view(self.group, "a").statuses[1]
        self.assertEqual(status.code, "PowerState/deallocated")
        for _ in range(2):
            self.vms.begin_delete(self.group, "a", force_deletion=True).result()
        with self.refused("ResourceNotFound"):
            self.vms.get(self.group, "a")
        with self.refused("ResourceGroupNotFound"):
            self.vms.get("missing", "a")

    def test_a_second_put_updates_what_may_change(self) -> None:
        made, body = self.create("a"), self.body("a")
        body["tags"] = {"new": ""}
        again = self.put("a", body)
        self.assertEqual((again.vm_id, again.tags), (made.vm_id, {"new": ""}))
        with self.refused("PreconditionFailed"):
            self.put("a", body, headers={"If-None-Match": "*"})
        body["properties"]["osProfile"]["customData"] = "b3RoZXI="
        with self.refused("PropertyChangeNotAllowed"):
            self.put("a", body)

    def test_lists_come_in_pages_and_only_one_form_has_power(self) -> None:
        made = [self.create(name).id for name in "abc"]
        pages = [list(page) for page in self.vms.list(self.group).by_page()]
        self.assertEqual([len(page) for page in pages], [0, 2, 1])
        listed = [vm for page in pages for vm in page]
        self.assertEqual([vm.id.lower() for vm in listed], [it.lower() for it in made])
        self.assertNotEqual(listed[0].id, made[0])
        self.assertIsNone(listed[0].instance_view)
        statuses = [
            vm.instance_view.statuses[1] for vm in self.vms.list_all(status_only="true")
        ]
        self.assertEqual([it.code for it in statuses], ["PowerState/running"] * 3)
        self.assertEqual(len(list(self.interfaces.list_all())), 3)
        with self.refused("BadRequest"):
            list(self.vms.list(self.group, expand="instanceView"))

    def test_a_stock_out_fails_the_operation_and_leaves_a_vm(self) -> None:
        self.interface("a")
        with self.refused("ZonalAllocationFailed"):
            self.put("a", self.body("a") | {"zones": [self.cloud["sold_out_zone"]]})
        failed = self.vms.get(self.group, "a", expand="instanceView")
        self.assertEqual(failed.provisioning_state, "Failed")
        codes = [it.code for it in failed.instance_view.statuses]
        self.assertEqual(codes, ["ProvisioningState/failed/ZonalAllocationFailed"])

    def test_a_quota_refuses_at_once_and_the_interface_stays_reserved(self) -> None:
        for name in "abcd":
            self.create(name)
        with self.refused("OperationNotAllowed"):
            self.create("e")
        with self.refused("NicReservedForAnotherVm"):
            self.interfaces.begin_delete(self.group, "e-nic")

    def test_a_bad_body_is_refused_with_its_code(self) -> None:
        self.interface("a")
        for code, old, new in [
            ("InvalidParameter", self.cloud["size"], "Standard_None"),
            ("SkuNotAvailable", self.cloud["size"], self.cloud["restricted_size"]),
            ("BadRequest", self.cloud["size"], "Standard_D4ps_v5"),
            ("PlatformImageNotFound", self.cloud["image"], "missing"),
            ("InvalidTagNameCharacters", "k.8", "k/8"),
            ("InvalidParameter", "/home/core", "/home/other"),
            ("NotFound", "a-nic", "b-nic"),
            ("LinkedInvalidPropertyId", "/subscriptions/", "/"),
            ("LocationNotAvailableForResourceType", self.location, "nowhere"),
        ]:
            with self.subTest(new), self.refused(code):
                self.put("a", json.loads(json.dumps(self.body("a")).replace(old, new)))

    def test_an_availability_set_goes_only_once_it_is_empty(self) -> None:
        sets, body = self.compute.availability_sets, self.body("a")
        fields = {
            "sku": {"name": "Aligned"},
            "properties": {"platformFaultDomainCount": 2},
        }
        made = sets.create_or_update(
            self.group, "set", fields | {"location": self.location}
        )
        body["properties"]["availabilitySet"] = {"id": made.id}
        self.interface("a")
        self.put("a", body)
        self.assertEqual(len(sets.get(self.group, "set").virtual_machines), 1)
        self.assertIn(
            self.vms.instance_view(self.group, "a").platform_fault_domain, (0, 1)
        )
        with self.refused("OperationNotAllowed"):
            sets.delete(self.group, "set")
        self.vms.begin_delete(self.group, "a").result()
        sets.delete(self.group, "set")
        self.assertEqual(list(sets.list(self.group)), [])


class Parts(Simulated):
    def test_parts_are_held_by_their_vm_and_outlive_it(self) -> None:
        self.interface("a", publicIPAddress={"id": self.address("a-ip").id})
        made = self.put("a", self.body("a"))
        disk = self.compute.disks.get(self.group, "a-os")
        self.assertEqual((disk.managed_by, disk.tags), (made.id, made.tags))
        self.assertEqual(
            self.interfaces.get(self.group, "a-nic").virtual_machine.id, made.id
        )
        deletes = [
            (self.compute.disks, "a-os", "OperationNotAllowed"),
            (self.interfaces, "a-nic", "NicInUse"),
            (
                self.network.public_ip_addresses,
                "a-ip",
                "PublicIPAddressCannotBeDeleted",
            ),
        ]
        for collection, name, code in deletes:
            with self.refused(code):
                collection.begin_delete(self.group, name)
        self.vms.begin_delete(self.group, "a").result()
        self.assertEqual(self.parts(), ["a-os", "a-nic", "a-ip"])
        with self.refused("ConflictingUserInput"):
            self.put("a", self.body("a"))
        for collection, name, _ in deletes:
            collection.begin_delete(self.group, name).result()
        self.assertEqual(self.parts(), [])

    def test_parts_that_say_so_go_with_their_vm(self) -> None:
        delete = {"deleteOption": "Delete"}
        self.interface(
            "a", publicIPAddress={"id": self.address("a-ip").id, "properties": delete}
        )
        empty = {"creationData": {"createOption": "Empty"}, "diskSizeGB": 4}
        disk = self.compute.disks.begin_create_or_update(
            self.group, "own", {"location": self.location, "properties": empty}
        ).result()
        body = self.body("a", delete)
        body["properties"]["storageProfile"]["dataDisks"] = [
            {"lun": 0, "name": "kept", "createOption": "Empty", "diskSizeGB": 4},
            {"lun": 1, "createOption": "Attach", "managedDisk": {"id": disk.id}}
            | delete,
        ]
        self.put("a", body)
        self.assertEqual(self.parts(), ["a-os", "kept", "own", "a-nic", "a-ip"])
        self.vms.begin_delete(self.group, "a").result()
        self.assertEqual(self.parts(), ["kept"])

    def test_delete_options_can_be_turned_on_later(self) -> None:
        self.create("a")
        wanted = self.body("a", {"deleteOption": "Delete"})["properties"]
        change = {name: wanted[name] for name in ("storageProfile", "networkProfile")}
        self.vms.begin_update(self.group, "a", {"properties": change}).result()
        self.vms.begin_delete(self.group, "a").result()
        self.assertEqual(self.parts(), [])

    def test_an_interface_has_the_addresses_and_the_memberships(self) -> None:
        balancer = self.network.load_balancers.get(self.group, self.cloud["balancer"])
        groups = self.network.application_security_groups
        group = groups.get(self.group, self.cloud["application_group"])
        self.network.network_security_groups.get(
            self.group, self.cloud["security_group"]
        )
        address = self.address("a-ip")
        made = self.interface(
            "a",
            publicIPAddress={"id": address.id},
            loadBalancerBackendAddressPools=[
                {"id": balancer.backend_address_pools[0].id}
            ],
            loadBalancerInboundNatRules=[{"id": balancer.inbound_nat_rules[1].id}],
            applicationSecurityGroups=[{"id": group.id}],
        ).ip_configurations[0]
        self.assertRegex(made.private_ip_address, r"^10\.")
        self.assertIsNone(made.public_ip_address.ip_address)
        self.assertRegex(address.ip_address, r"^240\.")
        self.assertRegex(address.dns_settings.fqdn, r"^a-ip\.")
        joined = self.network.network_interface_load_balancers.list(self.group, "a-nic")
        self.assertEqual([it.id for it in joined], [balancer.id])
        tagged = self.interfaces.update_tags(self.group, "a-nic", {"tags": {"x": "y"}})
        self.assertEqual(tagged.tags, {"x": "y"})
        with self.refused("PublicIPAddressInUse"):
            self.interface("b", publicIPAddress={"id": address.id})
        with self.refused("InvalidResourceReference"):
            self.interface("b", subnet=self.subnet("missing"))

    def test_a_subnet_has_one_prefix_or_a_list(self) -> None:
        single, dual = (
            self.network.subnets.get(self.group, self.cloud["vnet"], self.cloud[it])
            for it in ("subnet", "dual_stack_subnet")
        )
        self.assertTrue(single.address_prefix and not single.address_prefixes)
        self.assertEqual((dual.address_prefix, len(dual.address_prefixes)), (None, 2))


class Catalog(Simulated):
    def test_sizes_are_listed_with_their_zones_and_capabilities(self) -> None:
        skus = self.compute.resource_skus.list(filter=f"location eq '{self.location}'")
        by_name = {it.name: it for it in skus}
        size = by_name[self.cloud["size"]]
        self.assertEqual(sorted(size.location_info[0].zones), ["1", "2", "3"])
        self.assertIn(("vCPUs", "4"), [(it.name, it.value) for it in size.capabilities])
        self.assertTrue(by_name[self.cloud["restricted_size"]].restrictions)

    def test_an_image_with_a_plan_needs_the_plan_and_its_terms(self) -> None:
        offer, images = (
            self.cloud["offer_with_plan"],
            self.compute.virtual_machine_images,
        )
        version = images.list(self.location, "p", offer, "s")[0].name
        plan = images.get(self.location, "p", offer, "s", version).plan
        body = self.body("a")
        body["properties"]["storageProfile"]["imageReference"]["offer"] = offer
        self.interface("a")
        with self.refused("VMMarketplaceInvalidInput"):
            self.put("a", body)
        body["plan"] = plan.as_dict()
        with self.refused("MarketplacePurchaseEligibilityFailed"):
            self.put("a", body)
        agreements = self.client(MarketplaceOrderingAgreements).marketplace_agreements
        names = ("virtualmachine", plan.publisher, plan.product, plan.name)
        terms = agreements.get(*names)
        self.assertFalse(terms.accepted)
        terms.accepted = True
        self.assertTrue(agreements.create(*names, terms).accepted)
        self.put("a", body)


class Graph(Simulated):
    def test_one_query_finds_vms_and_their_parts(self) -> None:
        self.create("a")
        self.create("b")
        tagged = self.query(
            f"""Resources | where resourceGroup =~ '{self.group}' and tags['k.8'] == 'a'
            | project type, power = properties.extended.instanceView.powerState.code"""
        )
        expected = [
            {"type": "microsoft.compute/disks", "power": None},
            {
                "type": "microsoft.compute/virtualmachines",
                "power": "PowerState/running",
            },
        ]
        self.assertEqual(tagged.data, expected)
        self.vms.begin_delete(self.group, "b").result()
        loose = self.query(
            """Resources | where type !~ 'Microsoft.Compute/virtualMachines'
            | where isempty(managedBy) and isnull(properties.virtualMachine) | project name"""
        )
        self.assertEqual(loose.data, [{"name": "b-os"}, {"name": "b-nic"}])
        self.assertEqual(
            self.transport.headers["x-ms-user-quota-resets-after"][:6], "00:00:"
        )

    def test_only_a_result_with_ids_has_a_next_page(self) -> None:
        self.create("a")
        first = self.query("Resources", top=2)
        second = self.query("Resources", top=2, skip_token=first.skip_token)
        self.assertEqual((first.count, second.count, second.skip_token), (2, 1, None))
        cut = self.query("Resources | project name", top=2)
        self.assertEqual((cut.result_truncated, cut.skip_token), ("true", None))
        with self.refused("BadRequest"):
            self.query("Resources | where nothing == ''")


class Access(Simulated):
    def assert_signs_in(self, credential: Any) -> None:
        compute = self.client(ComputeManagementClient, credential=credential)
        self.assertEqual(list(compute.virtual_machines.list(self.group)), [])

    def test_a_federated_token_signs_in(self) -> None:
        file = self.enterContext(tempfile.NamedTemporaryFile("w"))
        file.write(self.cloud["assertion"])
        file.flush()
        self.assert_signs_in(
            WorkloadIdentityCredential(token_file_path=file.name, **self.entra)
        )

    def test_a_managed_identity_signs_in(self) -> None:
        environment = {"AZURE_POD_IDENTITY_AUTHORITY_HOST": ORIGIN}
        with mock.patch.dict(os.environ, environment, clear=True):
            self.assert_signs_in(ManagedIdentityCredential(transport=self.transport))

    def test_a_wrong_secret_does_not(self) -> None:
        refused = self.assertRaisesRegex(ClientAuthenticationError, "AADSTS7000215")
        with self.assertLogs("azure.identity"), refused:
            ClientSecretCredential(client_secret="wrong", **self.entra).get_token(SCOPE)

    def test_a_call_needs_its_own_subscription_and_a_real_version(self) -> None:
        other = self.client(ComputeManagementClient, subscription_id="0" * 32)
        with self.refused("AuthorizationFailed"):
            other.virtual_machines.get(self.group, "a")
        with self.refused("InvalidApiVersionParameter"):
            self.compute.disks.get(self.group, "a", api_version="2026-04-01")


class ReadLag(Simulated):
    flags = ("--read-lag", "1h")

    def test_a_new_interface_is_found_only_by_its_name(self) -> None:
        self.interface("a")
        self.assertEqual((self.parts(), self.query("Resources").count), ([], 0))
        self.assertEqual(self.interfaces.get(self.group, "a-nic").name, "a-nic")


class Throttling(Simulated):
    flags = ("--cloud-limit", "2")

    def test_the_sdk_waits_as_long_as_it_is_told(self) -> None:
        subnet = (self.group, self.cloud["vnet"], self.cloud["subnet"])
        with self.refused("TooManyRequests"):
            for _ in range(50):
                self.network.subnets.get(*subnet)
        self.assertEqual(self.transport.headers["Retry-After"], "1")
        self.client(NetworkManagementClient, retry_total=1).subnets.get(*subnet)
        left = self.transport.headers["x-ms-ratelimit-remaining-subscription-reads"]
        self.assertLess(int(left), 251)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    unittest.main(argv=sys.argv[:1])
