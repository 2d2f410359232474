"""Checks the simulated AWS with boto3 as the client.

Usage: aws.py PATH_OF_DROVER
"""

# boto3 ships no types.
# mypy: disable-error-code="import-untyped"

import json
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.credentials import ContainerProvider
from botocore.exceptions import ClientError
from botocore.utils import InstanceMetadataFetcher

# Characters that form encoders, signers and XML writers disagree about.
AWKWARD = "a b*c~d+e/f=g&h%é<>"
SESSION = boto3.Session()


class Simulated(unittest.TestCase):
    """Gives each test a simulator of its own."""

    flags: tuple[str, ...] = ()

    def setUp(self) -> None:
        command = [sys.argv[1], "simulate", "--cloud", "aws", *self.flags]
        process = self.enterContext(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert process.stdout
        self.cloud: dict[str, Any] = json.loads(process.stdout.readline())
        self.ec2 = self.client("ec2")

    def client(self, service: str, *key: str, **config: Any) -> Any:
        names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
        client = SESSION.client(
            service,
            region_name=self.cloud["region"],
            endpoint_url=self.cloud["endpoint"],
            config=Config(retries={"total_max_attempts": 1}, proxies={}, **config),
            **dict(zip(names, key or self.cloud["keys"]["usual"], strict=False)),
        )
        self.addCleanup(client.close)
        return client

    def create(self, count: int = 1, subnet: str = "", **fields: Any) -> list[str]:
        interface = {
            "DeviceIndex": 0,
            "SubnetId": subnet or self.cloud["subnet"],
            "Groups": [self.cloud["security_group"]],
        }
        usual = {
            "ImageId": self.cloud["image"],
            "InstanceType": self.cloud["instance_type"],
            "MinCount": 1,
            "MaxCount": count,
            "NetworkInterfaces": [interface],
        }
        made = self.ec2.run_instances(**(usual | fields))["Instances"]
        made.sort(key=lambda vm: vm["AmiLaunchIndex"])
        return [vm["InstanceId"] for vm in made]

    def instances(self, **fields: Any) -> list[Any]:
        pages = self.ec2.get_paginator("describe_instances").paginate(**fields)
        return list(pages.search("Reservations[].Instances[]"))

    @contextmanager
    def refused(self, code: str) -> Iterator[None]:
        with self.assertRaises(ClientError) as caught:
            yield
        self.assertEqual(caught.exception.response["Error"]["Code"], code)


def having(name: str, *values: str) -> list[dict[str, Any]]:
    return [{"Name": name, "Values": values}]


class Instances(Simulated):
    def test_an_instance_reads_back_as_created(self) -> None:
        tags = [{"Key": "odd", "Value": AWKWARD}]
        (made,) = self.create(
            ClientToken="token",
            UserData="#!/bin/sh",
            InstanceMarketOptions={"MarketType": "spot"},
            TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
        )
        (vm,) = self.instances(Filters=having("instance-id", made, "i-missing"))
        self.assertEqual((vm["Tags"], vm["ClientToken"]), (tags, "token"))
        self.assertEqual(vm["State"], {"Code": 16, "Name": "running"})
        self.assertEqual(vm["InstanceLifecycle"], "spot")
        self.assertEqual(vm["Placement"]["AvailabilityZone"], self.cloud["zone"])
        self.assertTrue(vm["PrivateDnsName"].endswith(".ec2.internal"))
        (interface,) = vm["NetworkInterfaces"]
        (address,) = interface["PrivateIpAddresses"]
        self.assertEqual(address["PrivateIpAddress"], vm["PrivateIpAddress"])
        self.assertEqual(interface["Attachment"]["AttachTime"], vm["LaunchTime"])

    def test_a_batch_is_paged_tagged_and_filtered(self) -> None:
        ids = self.create(12)
        listed = self.instances(PaginationConfig={"PageSize": 5})
        self.assertCountEqual([vm["InstanceId"] for vm in listed], ids)
        volume = listed[0]["BlockDeviceMappings"][0]["Ebs"]["VolumeId"]
        tags = [{"Key": "Name", "Value": "worker-3"}]
        self.ec2.create_tags(Resources=[ids[3], volume], Tags=tags)
        (vm,) = self.instances(Filters=having("tag:Name", "*ker*"))
        self.assertEqual((vm["InstanceId"], vm["AmiLaunchIndex"]), (ids[3], 3))
        with self.refused("FilterLimitExceeded"):
            self.instances(Filters=having("instance-id", *["i-1"] * 201))

    def test_a_token_holds_in_one_zone_and_past_the_end(self) -> None:
        ids = self.create(2, ClientToken="t")
        self.assertEqual(self.create(2, ClientToken="t"), ids)
        with self.refused("IdempotentParameterMismatch"):
            self.create(3, ClientToken="t")
        self.assertNotEqual(self.create(2, "subnet-sim-b", ClientToken="t"), ids)
        self.ec2.terminate_instances(InstanceIds=ids)
        with self.refused("IdempotentInstanceTerminated"):
            self.create(2, ClientToken="t")

    def test_one_bad_id_fails_a_call_and_the_terminated_stay_listed(self) -> None:
        ids = self.create()
        with self.refused("InvalidInstanceID.NotFound"):
            self.ec2.terminate_instances(InstanceIds=[*ids, "i-missing"])
        with self.refused("InvalidInstanceID.NotFound"):
            self.instances(InstanceIds=[*ids, "i-missing"])
        (ended,) = self.ec2.terminate_instances(InstanceIds=ids)["TerminatingInstances"]
        self.assertEqual(ended["PreviousState"]["Name"], "running")
        self.ec2.terminate_instances(InstanceIds=ids)
        (vm,) = self.instances()
        self.assertEqual(vm["State"]["Name"], "terminated")
        self.assertEqual(vm["StateReason"]["Code"], "Client.UserInitiatedShutdown")

    def test_an_interface_is_changed(self) -> None:
        self.create()
        name = self.instances()[0]["NetworkInterfaces"][0]["NetworkInterfaceId"]
        self.ec2.modify_network_interface_attribute(
            NetworkInterfaceId=name, SourceDestCheck={"Value": False}
        )
        self.ec2.assign_ipv6_addresses(NetworkInterfaceId=name, Ipv6PrefixCount=2)
        (interface,) = self.instances()[0]["NetworkInterfaces"]
        self.assertFalse(interface["SourceDestCheck"])
        self.assertEqual(len(interface["Ipv6Prefixes"]), 2)

    def test_a_host_is_released_only_when_empty(self) -> None:
        hosts = self.ec2.allocate_hosts(
            AvailabilityZone=self.cloud["zone"],
            InstanceType=self.cloud["instance_type"],
            Quantity=1,
        )["HostIds"]
        ids = self.create(Placement={"Tenancy": "host", "HostId": hosts[0]})
        (kept,) = self.ec2.release_hosts(HostIds=hosts)["Unsuccessful"]
        self.assertEqual(kept["Error"]["Code"], "Client.InvalidHost.Occupied")
        self.ec2.terminate_instances(InstanceIds=ids)
        self.assertEqual(self.ec2.release_hosts(HostIds=hosts)["Successful"], hosts)
        self.assertEqual(self.ec2.describe_hosts()["Hosts"][0]["State"], "released")

    def test_a_dry_run_makes_nothing(self) -> None:
        with self.refused("DryRunOperation"):
            self.create(DryRun=True)
        with self.refused("InvalidAMIID.NotFound"):
            self.create(ImageId="ami-missing")
        self.assertEqual(self.instances(), [])

    def test_the_buckets_count_requests_and_instances(self) -> None:
        self.create(1000)
        with self.refused("RequestLimitExceeded"):
            self.create(100)
        codes = []
        for _ in range(100):
            with self.assertRaises(ClientError) as caught:
                self.create(DryRun=True)
            codes.append(caught.exception.response["Error"]["Code"])
        self.assertEqual(set(codes), {"DryRunOperation", "RequestLimitExceeded"})


class Catalog(Simulated):
    def test_each_list_reads_back(self) -> None:
        ec2, cloud = self.ec2, self.cloud
        (image,) = ec2.describe_images(ImageIds=[cloud["image"]])["Images"]
        self.assertEqual(image["State"], "available")
        named = having("tag:Name", cloud["subnet"], cloud["security_group"])
        (subnet,) = ec2.describe_subnets(Filters=named)["Subnets"]
        (group,) = ec2.describe_security_groups(Filters=named)["SecurityGroups"]
        (vpc,) = ec2.describe_vpcs()["Vpcs"]
        self.assertEqual({subnet["VpcId"], group["VpcId"]}, {vpc["VpcId"]})
        (options,) = ec2.describe_dhcp_options()["DhcpOptions"]
        domain = {"Key": "domain-name", "Values": [{"Value": "ec2.internal"}]}
        self.assertIn(domain, options["DhcpConfigurations"])
        zones = ec2.describe_availability_zones()["AvailabilityZones"]
        self.assertIn("wavelength-zone", [zone["ZoneType"] for zone in zones])
        types = ec2.describe_instance_types(InstanceTypes=["g4dn.12xlarge"])
        (size,) = types["InstanceTypes"]
        self.assertEqual(size["VCpuInfo"]["DefaultVCpus"], 48)
        self.assertEqual(size["GpuInfo"]["Gpus"], [{"Count": 4}])


class Balancers(Simulated):
    def test_an_address_joins_and_leaves_a_target_group(self) -> None:
        self.create()
        elb, (vm,) = self.client("elbv2"), self.instances()
        found = elb.describe_load_balancers(Names=[self.cloud["network_balancer"]])
        arn = found["LoadBalancers"][0]["LoadBalancerArn"]
        groups = elb.describe_target_groups(LoadBalancerArn=arn)["TargetGroups"]
        (arn,) = (it["TargetGroupArn"] for it in groups if it["TargetType"] == "ip")
        target = {"Id": vm["PrivateIpAddress"]}
        elb.register_targets(TargetGroupArn=arn, Targets=[target])
        health = elb.describe_target_health(TargetGroupArn=arn)
        self.assertEqual(health["TargetHealthDescriptions"][0]["Target"], target)
        elb.deregister_targets(TargetGroupArn=arn, Targets=[target])
        with self.refused("LoadBalancerNotFound"):
            elb.describe_load_balancers(Names=["missing"])

    def test_an_instance_joins_a_classic_balancer(self) -> None:
        elb, members = self.client("elb"), [{"InstanceId": self.create()[0]}]
        elb.register_instances_with_load_balancer(
            LoadBalancerName=self.cloud["classic_balancer"], Instances=members
        )
        (balancer,) = elb.describe_load_balancers()["LoadBalancerDescriptions"]
        self.assertEqual(balancer["Instances"], members)


class Identity(Simulated):
    def assert_signs_in(self, *key: str) -> None:
        identity = self.client("sts", *key).get_caller_identity()
        self.assertEqual(identity["Account"], self.cloud["account"])

    def test_a_wrong_secret_is_refused_and_another_account_sees_nothing(self) -> None:
        self.create()
        with self.refused("AuthFailure"):
            self.client("ec2", self.cloud["keys"]["usual"][0], "no").describe_vpcs()
        self.ec2 = self.client("ec2", *self.cloud["keys"]["other_account"])
        self.assertEqual(self.instances(), [])

    def test_a_web_identity_gives_a_key(self) -> None:
        sts = self.client("sts", signature_version=UNSIGNED)
        role = {"RoleArn": self.cloud["role_arn"], "RoleSessionName": "test"}
        with self.refused("InvalidIdentityToken"):
            sts.assume_role_with_web_identity(WebIdentityToken="wrong", **role)
        key = sts.assume_role_with_web_identity(
            WebIdentityToken=self.cloud["identity_token"], **role
        )["Credentials"]
        self.assert_signs_in(
            key["AccessKeyId"], key["SecretAccessKey"], key["SessionToken"]
        )

    def test_the_metadata_service_gives_a_key(self) -> None:
        fetcher = InstanceMetadataFetcher(
            timeout=30, base_url=self.cloud["endpoint"] + "/", env={}
        )
        key = fetcher.retrieve_iam_role_credentials()
        self.assert_signs_in(key["access_key"], key["secret_key"], key["token"])

    def test_the_pod_identity_agent_gives_a_key(self) -> None:
        token = self.enterContext(tempfile.NamedTemporaryFile("w"))
        token.write(self.cloud["identity_token"])
        token.flush()
        agent = self.cloud["endpoint"] + self.cloud["agent_path"]
        environment = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": agent,
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token.name,
        }
        key = ContainerProvider(environment).load().get_frozen_credentials()
        self.assert_signs_in(key.access_key, key.secret_key, key.token)


class ReadLag(Simulated):
    flags = ("--read-lag", "1h")

    def test_a_new_instance_is_not_yet_found(self) -> None:
        ids = self.create()
        self.assertEqual(self.instances(Filters=having("instance-id", *ids)), [])
        with self.refused("InvalidInstanceID.NotFound"):
            self.ec2.create_tags(Resources=ids, Tags=[{"Key": "a", "Value": "b"}])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    unittest.main(argv=sys.argv[:1])
