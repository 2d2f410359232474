"""Runs moto on loopback with the network, profile and load balancers of the sample Machines.

For each line on stdin it prints what moto has, as JSON. It ends with stdin.
"""

# boto3 ships no types.
# mypy: disable-error-code="import-untyped"

import json
import logging
import sys
from contextlib import redirect_stdout
from typing import Any

import boto3
from moto.server import ThreadedMotoServer
from moto.sts.models import sts_backends

ZONE = "us-east-1a"


def named(kind: str, name: str) -> list[dict[str, Any]]:
    return [{"ResourceType": kind, "Tags": [{"Key": "Name", "Value": name}]}]


class Peer:
    def __init__(self, endpoint: str) -> None:
        session = boto3.Session("testing", "testing", region_name="us-east-1")
        self.ec2, self.network, self.classic, iam = (
            session.client(name, endpoint_url=endpoint)
            for name in ("ec2", "elbv2", "elb", "iam")
        )
        iam.create_instance_profile(InstanceProfileName="sim")
        self.ec2.create_key_pair(KeyName="sample", KeyType="ed25519")
        vpc = self.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        subnet = self.ec2.create_subnet(
            VpcId=vpc,
            CidrBlock="10.0.1.0/24",
            AvailabilityZone=ZONE,
            TagSpecifications=named("subnet", "subnet-sim-a"),
        )["Subnet"]["SubnetId"]
        group = self.ec2.create_security_group(
            VpcId=vpc,
            GroupName="workers",
            Description="workers",
            TagSpecifications=named("security-group", "sg-sim"),
        )["GroupId"]
        image = self.ec2.register_image(Name="node", RootDeviceName="/dev/xvda")
        self.target_groups = self.add_balancers(vpc, subnet)
        self.given = {
            "endpoint": endpoint,
            "image": image["ImageId"],
            "subnet": subnet,
            "group": group,
        }

    def add_balancers(self, vpc: str, subnet: str) -> list[str]:
        listener = {"Protocol": "tcp", "LoadBalancerPort": 80, "InstancePort": 80}
        self.classic.create_load_balancer(
            LoadBalancerName="sample-classic", Listeners=[listener], Subnets=[subnet]
        )
        (balancer,) = self.network.create_load_balancer(
            Name="sample-int", Type="network", Subnets=[subnet]
        )["LoadBalancers"]
        arns = []
        for port, kind in [(6443, "ip"), (22623, "instance")]:
            (group,) = self.network.create_target_group(
                Name=kind, Protocol="TCP", Port=port, VpcId=vpc, TargetType=kind
            )["TargetGroups"]
            arns.append(group["TargetGroupArn"])
            self.network.create_listener(
                LoadBalancerArn=balancer["LoadBalancerArn"],
                Protocol="TCP",
                Port=port,
                DefaultActions=[{"Type": "forward", "TargetGroupArn": arns[-1]}],
            )
        return arns

    def targets(self) -> list[str]:
        (classic,) = self.classic.describe_load_balancers()["LoadBalancerDescriptions"]
        found = [each["InstanceId"] for each in classic["Instances"]]
        for arn in self.target_groups:
            health = self.network.describe_target_health(TargetGroupArn=arn)
            found += [
                each["Target"]["Id"]
                for each in health["TargetHealthDescriptions"]
                if each["TargetHealth"]["State"] != "draining"
            ]
        return found

    def state(self) -> dict[str, Any]:
        reservations = self.ec2.describe_instances()["Reservations"]
        ever = [vm for each in reservations for vm in each["Instances"]]
        instances = {}
        for vm in ever:
            if vm["State"]["Name"] != "terminated":
                tags = {tag["Key"]: tag["Value"] for tag in vm["Tags"]}
                instances[tags.get("Name", vm["InstanceId"])] = {
                    "id": vm["InstanceId"],
                    "name": vm["PrivateDnsName"],
                    "tags": tags,
                    "checks_source": vm["NetworkInterfaces"][0]["SourceDestCheck"],
                }
        return self.given | {
            "count": len(ever),
            "instances": instances,
            "targets": self.targets(),
            "sessions": len(sts_backends["123456789012"]["aws"].assumed_roles),
        }


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    with redirect_stdout(sys.stderr):
        server.start()
    peer = Peer(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    for _ in sys.stdin:
        print(json.dumps(peer.state()), flush=True)
    server.stop()


if __name__ == "__main__":
    main()
