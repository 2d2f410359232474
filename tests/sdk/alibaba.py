"""Checks the simulated Alibaba Cloud with Alibaba's own SDKs as the client.

The current SDK signs with ACS3-HMAC-SHA256, and the older one with HMAC-SHA1.
Usage: alibaba.py PATH_OF_DROVER
"""

# The SDKs ship few types.
# mypy: disable-error-code="import-untyped"

import base64
import json
import subprocess
import sys
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from alibabacloud_ecs20140526 import models as ecs
from alibabacloud_ecs20140526.client import Client as Ecs
from alibabacloud_resourcemanager20200331 import models as resources
from alibabacloud_resourcemanager20200331.client import Client as Resources
from alibabacloud_sts20150401 import models as sts
from alibabacloud_sts20150401.client import Client as Sts
from alibabacloud_tea_openapi.exceptions import AlibabaCloudException
from alibabacloud_tea_openapi.models import Config
from alibabacloud_vpc20160428 import models as vpc
from alibabacloud_vpc20160428.client import Client as Vpc
from aliyunsdkcore.acs_exception.exceptions import ServerException
from aliyunsdkcore.client import AcsClient
from aliyunsdkcore.request import CommonRequest

# Characters that form encoders and signers disagree about.
AWKWARD = "a b*c~d+e/f=g&h%é"


class Simulated(unittest.TestCase):
    """Gives each test a simulator of its own."""

    flags: tuple[str, ...] = ()

    def setUp(self) -> None:
        command = [sys.argv[1], "simulate", "--cloud", "alibaba", *self.flags]
        process = self.enterContext(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert process.stdout
        self.cloud: dict[str, Any] = json.loads(process.stdout.readline())
        self.address: str = self.cloud["endpoint"].removeprefix("http://")
        self.region: str = self.cloud["region"]
        self.ecs = Ecs(self.config(*self.cloud["keys"]["usual"]))

    def config(self, key: str, secret: str, token: str | None = None) -> Any:
        return Config(
            access_key_id=key,
            access_key_secret=secret,
            security_token=token,
            endpoint=self.address,
            protocol="http",
            region_id=self.region,
            no_proxy="127.0.0.1",
        )

    def create(self, **fields: Any) -> list[str]:
        usual = {
            "region_id": self.region,
            "image_id": self.cloud["image"],
            "instance_type": self.cloud["instance_type"],
            "v_switch_id": self.cloud["vswitch"],
            "security_group_ids": [self.cloud["security_group"]],
        }
        reply = self.ecs.run_instances(ecs.RunInstancesRequest(**(usual | fields)))
        return list(reply.body.instance_id_sets.instance_id_set)

    def page(self, **fields: Any) -> Any:
        request = ecs.DescribeInstancesRequest(**({"region_id": self.region} | fields))
        return self.ecs.describe_instances(request).body

    def instances(self, **fields: Any) -> list[Any]:
        page = self.page(max_results=100, **fields)
        found = list(page.instances.instance)
        while page.next_token:
            page = self.page(max_results=100, next_token=page.next_token, **fields)
            found += page.instances.instance
        return found

    def delete(self, ids: list[str], force: bool = False) -> None:
        self.ecs.delete_instances(
            ecs.DeleteInstancesRequest(
                region_id=self.region, instance_id=ids, force=force
            )
        )

    @contextmanager
    def refused(self, code: str) -> Iterator[None]:
        with self.assertRaises(AlibabaCloudException) as caught:
            yield
        self.assertEqual(caught.exception.code, code)


class Instances(Simulated):
    def test_an_instance_reads_back_as_created(self) -> None:
        ids = self.create(
            instance_name="worker-0",
            host_name="host-0",
            internet_max_bandwidth_out=10,
            user_data=base64.b64encode(bytes(range(256)) * 128).decode(),
            tag=[ecs.RunInstancesRequestTag(key="odd", value=AWKWARD)],
        )
        (vm,) = self.instances(instance_ids=json.dumps([*ids, "i-missing"]))
        self.assertEqual(
            (vm.instance_id, vm.instance_name, vm.host_name, vm.status, vm.zone_id),
            (ids[0], "worker-0", "host-0", "Running", f"{self.region}-a"),
        )
        tags = {tag.tag_key: tag.tag_value for tag in vm.tags.tag}
        self.assertEqual(tags, {"odd": AWKWARD})
        (interface,) = vm.network_interfaces.network_interface
        private = vm.vpc_attributes.private_ip_address.ip_address
        self.assertEqual(private, [interface.primary_ip_address])
        self.assertEqual(len(vm.public_ip_address.ip_address), 1)

    def test_a_client_token_covers_the_whole_call(self) -> None:
        self.assertEqual(self.create(client_token="t"), self.create(client_token="t"))
        with self.refused("IdempotentParameterMismatch"):
            self.create(client_token="t", instance_name="other")
        self.assertEqual(len(self.instances()), 1)

    def test_lists_are_paged_and_a_tag_filter_stops_at_1000(self) -> None:
        tag = [ecs.RunInstancesRequestTag(key="fleet", value="a")]
        ids = [id for _ in range(11) for id in self.create(amount=100, tag=tag)]
        self.assertEqual(len(self.page().instances.instance), 10)
        self.assertEqual([vm.instance_id for vm in self.instances()], ids)
        wanted = [ecs.DescribeInstancesRequestTag(key="fleet", value="a")]
        self.assertEqual(len(self.instances(tag=wanted)), 1000)
        self.assertEqual(self.instances(instance_ids="[]"), [])

    def test_an_instance_states_the_size_of_its_type(self) -> None:
        self.create()
        self.create(instance_type="ecs.gn6.xlarge")
        (vm,) = self.instances(instance_type="ecs.gn6.xlarge")
        self.assertEqual((vm.cpu, vm.memory, vm.gpuamount), (4, 16384, 1))
        self.assertEqual(vm.operation_locks.lock_reason, [])

    def test_new_tags_and_wildcards_find_an_instance(self) -> None:
        ids = self.create(instance_name="web-1")
        self.create(instance_name="db-1")
        self.ecs.tag_resources(
            ecs.TagResourcesRequest(
                region_id=self.region,
                resource_type="instance",
                resource_id=ids,
                tag=[ecs.TagResourcesRequestTag(key="k", value="v")],
            )
        )
        by_tag = self.instances(tag=[ecs.DescribeInstancesRequestTag("k", "v")])
        for found in (by_tag, self.instances(instance_name="w*-*1")):
            self.assertEqual([vm.instance_id for vm in found], ids)

    def test_one_bad_member_fails_a_batch_unless_asked_otherwise(self) -> None:
        ids = self.create()
        request = ecs.StopInstancesRequest(
            region_id=self.region, instance_id=[*ids, "i-missing"]
        )
        with self.refused("InvalidInstanceId.NotFound"):
            self.ecs.stop_instances(request)
        with self.refused("IncorrectInstanceStatus"):
            self.delete(ids)
        request.batch_optimization = "SuccessFirst"
        results = self.ecs.stop_instances(request).body.instance_responses
        codes = [result.code for result in results.instance_response]
        self.assertEqual(codes, ["200", "InvalidInstanceId.NotFound"])
        self.delete(ids)
        self.assertEqual(self.instances(), [])

    def test_protection_blocks_a_forced_delete(self) -> None:
        with self.refused("InvalidOperation.DeletionProtection"):
            self.delete(self.create(deletion_protection=True), force=True)

    def test_bad_fields_make_nothing(self) -> None:
        cases: dict[str, dict[str, Any]] = {
            "InvalidImageId.NotFound": {"image_id": "m-missing"},
            "InvalidVSwitchId.NotFound": {"v_switch_id": "vsw-missing"},
            "InvalidHostName.Malformed": {"host_name": "a--b"},
            "InvalidUserData.SizeExceeded": {"user_data": "AAAA" * 11_000},
            "QuotaExceed.Tags": {
                "tag": [ecs.RunInstancesRequestTag(f"k{n}", "v") for n in range(21)]
            },
            "DryRunOperation": {"dry_run": True},
        }
        for code, fields in cases.items():
            with self.subTest(code), self.refused(code):
                self.create(**fields)
        self.assertEqual(self.instances(), [])

    def test_the_catalog_answers_each_product(self) -> None:
        config = self.config(*self.cloud["keys"]["usual"])
        (image,) = self.ecs.describe_images(
            ecs.DescribeImagesRequest(region_id=self.region)
        ).body.images.image
        self.assertEqual(image.image_id, self.cloud["image"])
        (group,) = self.ecs.describe_security_groups(
            ecs.DescribeSecurityGroupsRequest(region_id=self.region)
        ).body.security_groups.security_group
        self.assertEqual(group.security_group_id, self.cloud["security_group"])
        (size,) = self.ecs.describe_instance_types(
            ecs.DescribeInstanceTypesRequest(instance_types=["ecs.r6.2xlarge"])
        ).body.instance_types.instance_type
        self.assertEqual((size.cpu_core_count, size.memory_size), (8, 64))
        tag = vpc.DescribeVSwitchesRequestTag("Name", self.cloud["vswitch"])
        request = vpc.DescribeVSwitchesRequest(region_id=self.region, tag=[tag])
        (vswitch,) = Vpc(config).describe_vswitches(request).body.v_switches.v_switch
        self.assertEqual(vswitch.v_switch_id, self.cloud["vswitch"])
        reply = Resources(config).list_resource_groups(
            resources.ListResourceGroupsRequest(name=self.cloud["resource_group_name"])
        )
        (owner,) = reply.body.resource_groups.resource_group
        self.assertEqual(owner.id, group.resource_group_id)


class Identity(Simulated):
    def test_a_wrong_secret_is_refused(self) -> None:
        self.ecs = Ecs(self.config(self.cloud["keys"]["usual"][0], "wrong"))
        with self.refused("SignatureDoesNotMatch"):
            self.page()

    def test_other_regions_and_accounts_see_nothing(self) -> None:
        ids = json.dumps(self.create())
        self.assertEqual(self.instances(region_id="cn-beijing"), [])
        self.ecs = Ecs(self.config(*self.cloud["keys"]["other_account"]))
        self.assertEqual(self.instances() + self.instances(instance_ids=ids), [])

    def test_only_a_dry_run_shows_a_lack_of_permission(self) -> None:
        self.create()
        with self.refused("DryRunOperation"):
            self.page(dry_run=True)
        self.ecs = Ecs(self.config(*self.cloud["keys"]["unpermitted"]))
        self.assertEqual(self.instances(), [])
        with self.refused("Forbidden.RAM"):
            self.page(dry_run=True)

    def test_assumed_keys_work_only_with_their_token(self) -> None:
        client = Sts(self.config(*self.cloud["keys"]["other_account"]))
        role = {"role_arn": self.cloud["role_arn"], "role_session_name": "check"}
        oidc = sts.AssumeRoleWithOIDCRequest(
            oidcprovider_arn=self.cloud["oidc_provider_arn"],
            oidctoken=self.cloud["oidc_token"],
            **role,
        )
        for reply in (
            client.assume_role(sts.AssumeRoleRequest(**role)),
            client.assume_role_with_oidc(oidc),
        ):
            issued = reply.body.credentials
            key, secret = issued.access_key_id, issued.access_key_secret
            session = Sts(self.config(key, secret, issued.security_token))
            account = session.get_caller_identity().body.account_id
            self.assertEqual(account, self.cloud["account"])
            with self.refused("InvalidSecurityToken.MismatchWithAccessKey"):
                Sts(self.config(key, secret)).get_caller_identity()


class HmacSha1(Simulated):
    def describe(self, secret: str, method: str) -> list[str]:
        request = CommonRequest(self.address, "2014-05-26", "DescribeInstances")
        request.set_protocol_type("http")
        request.set_method(method)
        add = request.add_body_params if method == "POST" else request.add_query_param
        add("Tag.1.Key", "odd")
        add("Tag.1.Value", AWKWARD)
        client = AcsClient(self.cloud["keys"]["usual"][0], secret, self.region)
        client.session.trust_env = False
        reply = json.loads(client.do_action_with_exception(request))
        return [vm["InstanceId"] for vm in reply["Instances"]["Instance"]]

    def test_query_and_form_parameters_are_both_signed(self) -> None:
        self.create()
        ids = self.create(tag=[ecs.RunInstancesRequestTag("odd", AWKWARD)])
        for method in ("GET", "POST"):
            secret = self.cloud["keys"]["usual"][1]
            self.assertEqual(self.describe(secret, method), ids)

    def test_a_wrong_secret_is_refused(self) -> None:
        with self.assertRaises(ServerException) as caught:
            self.describe("wrong", "GET")
        self.assertEqual(caught.exception.get_error_code(), "SignatureDoesNotMatch")


class ReadLag(Simulated):
    flags = ("--read-lag", "1h")

    def test_a_new_instance_is_not_yet_found(self) -> None:
        ids = self.create()
        self.assertEqual(self.instances(instance_ids=json.dumps(ids)), [])
        with self.refused("InvalidInstanceId.NotFound"):
            self.delete(ids, force=True)


class Throttling(Simulated):
    flags = ("--cloud-limit", "0.001")

    def test_the_sdk_understands_the_retry_hint(self) -> None:
        self.page()
        with self.assertRaises(AlibabaCloudException) as caught:
            self.page()
        self.assertEqual(caught.exception.code, "Throttling.User")
        self.assertGreater(vars(caught.exception)["retry_after"], 0)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    unittest.main(argv=sys.argv[:1])
