"""Checks the simulated Google Cloud with Google's own client and credential library.

It also checks the simulator's replies, and the driver's requests as recorded in
gce-requests.json, against the discovery document that the client ships.
Usage: gce.py PATH_OF_DROVER
"""

# The libraries ship few types.
# mypy: disable-error-code="import-untyped, no-untyped-call, misc"

import json
import re
import subprocess
import sys
import tempfile
import unittest
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httplib2
from google.auth import identity_pool
from google.auth.exceptions import RefreshError
from google.oauth2 import service_account
from google_auth_httplib2 import Request
from googleapiclient import discovery, discovery_cache
from googleapiclient.errors import HttpError
from googleapiclient.http import _should_retry_response

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
DOCUMENT = json.loads(discovery_cache.get_static_doc("compute", "v1"))
RECORDED = json.loads(Path(__file__).with_name("gce-requests.json").read_text())
KINDS: dict[str, Any] = {
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "array": list,
    "object": dict,
}


def resolve(schema: Any) -> Any:
    return DOCUMENT["schemas"][schema["$ref"]] if "$ref" in schema else schema


def faults(value: Any, schema: Any, path: str = "") -> Iterator[str]:
    """Where a value departs from a schema of the discovery document."""
    schema = resolve(schema)
    if not isinstance(value, KINDS[schema["type"]]):
        yield f"{path} is not of type {schema['type']}"
    elif isinstance(value, list):
        for item in value:
            yield from faults(item, schema["items"], f"{path}[]")
    elif isinstance(value, dict):
        for key, field in value.items():
            others = schema.get("additionalProperties")
            if known := schema.get("properties", {}).get(key, others):
                yield from faults(field, known, f"{path}.{key}")
            else:
                yield f"{path}.{key} is unknown"
    elif value not in schema.get("enum", [value]):
        yield f"{path} cannot be {value}"
    elif schema.get("format") in ("int64", "uint64") and not value.isdigit():
        yield f"{path} is not a number in quotes"


def unknown_fields(mask: str, root: Any) -> Iterator[str]:
    """The names in a `fields` parameter that its reply does not have."""
    open_brackets = [root]
    schema = root
    for token in re.findall(r"\w+|[(),]", mask):
        if token == "(":
            open_brackets.append(schema)
        elif token == ")":
            open_brackets.pop()
        elif token == ",":
            schema = open_brackets[-1]
        else:
            fields = resolve(resolve(schema).get("items", schema))["properties"]
            if token not in fields:
                yield token
                return
            schema = fields[token]


def method_of(action: str) -> Any:
    resource, name = action.split(".")
    return DOCUMENT["resources"][resource]["methods"][name]


class DriverRequests(unittest.TestCase):
    def test_each_fits_its_method(self) -> None:
        self.assertIn("instances.insert", RECORDED)
        for action, sent in RECORDED.items():
            with self.subTest(action):
                method = method_of(action)
                pattern = re.sub(r"\{\+?\w+\}", "[^/]+", method["path"])
                self.assertRegex(sent["path"], f"^/compute/v1/{pattern}$")
                known = {"path", "body", *DOCUMENT["parameters"], *method["parameters"]}
                self.assertLessEqual(set(sent), known)
                self.assertEqual("body" in sent, "request" in method)
                if "body" in sent:
                    self.assertEqual([*faults(sent["body"], method["request"])], [])
                mask = sent.get("fields", "")
                self.assertEqual([*unknown_fields(mask, method["response"])], [])

    def test_a_wrong_request_would_be_noticed(self) -> None:
        instance = {"$ref": "Instance"}
        wrong = {
            "canIPForward": True,
            "disks": [{"diskSizeGb": 10}],
            "scheduling": {"onHostMaintenance": "Migrate"},
        }
        self.assertEqual(len([*faults(wrong, instance)]), 3)
        mask = "tags/items,networkInterfaces(network,networkIp)"
        self.assertEqual([*unknown_fields(mask, instance)], ["networkIp"])


class Confined(httplib2.Http):
    """Reaches the simulator and nothing else, whatever a library's defaults are."""

    def __init__(self, endpoint: str) -> None:
        super().__init__(proxy_info=None)
        self.endpoint = endpoint
        self.token = ""

    def request(self, uri: str, *args: Any, **options: Any) -> Any:
        if not uri.startswith(f"{self.endpoint}/"):
            raise AssertionError(f"a call to {uri} was held back")
        if "/compute/v1/" in uri:
            options["headers"]["authorization"] = f"Bearer {self.token}"
        return super().request(uri, *args, **options)


class Simulated(unittest.TestCase):
    """Gives each test a simulator of its own."""

    flags: tuple[str, ...] = ()

    def setUp(self) -> None:
        command = [sys.argv[1], "simulate", "--cloud", "gcp", *self.flags]
        process = self.enterContext(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert process.stdout
        self.cloud: dict[str, Any] = json.loads(process.stdout.readline())
        self.endpoint: str = self.cloud["endpoint"]
        self.zone = {key: self.cloud[key] for key in ("project", "zone")}
        self.region = {key: self.cloud[key] for key in ("project", "region")}
        self.http = Confined(self.endpoint)
        self.addCleanup(self.http.close)
        self.compute = discovery.build_from_document(
            DOCUMENT,
            http=self.http,
            client_options={"api_endpoint": f"{self.endpoint}/compute/v1/"},
        )
        self.sign_in(self.key())

    def key(self, **changes: str) -> Any:
        info = json.loads(self.cloud["credentials"]) | changes
        credentials = service_account.Credentials
        return credentials.from_service_account_info(info, scopes=SCOPES)

    def sign_in(self, credentials: Any) -> None:
        credentials.refresh(Request(self.http))
        self.http.token = credentials.token

    def call(self, action: str, **arguments: Any) -> Any:
        """Calls a method in the usual place, and checks the form of its reply."""
        method = method_of(action)
        usual = self.zone | self.region
        usual = {key: usual[key] for key in usual if key in method["parameters"]}
        resource, name = action.split(".")
        prepare = getattr(getattr(self.compute, resource)(), name)
        reply = prepare(**(usual | arguments)).execute()
        self.assertEqual([*faults(reply, method["response"])], [])
        return reply

    def insert(self, name: str, **arguments: Any) -> Any:
        zone = arguments.get("zone", self.cloud["zone"])
        image = f"global/images/{self.cloud['image']}"
        body = {
            "name": name,
            "machineType": f"zones/{zone}/machineTypes/{self.cloud['machine_type']}",
            "labels": {"name": name},
            "disks": [{"boot": True, "initializeParams": {"sourceImage": image}}],
            "networkInterfaces": [{"accessConfigs": [{}]}],
        }
        return self.call("instances.insert", body=body, **arguments)

    @contextmanager
    def refused(self, status: int, reason: str) -> Iterator[None]:
        with self.assertRaises(HttpError) as caught:
            yield
        error = caught.exception
        found = (error.status_code, error.error_details[0]["reason"])
        self.assertEqual(found, (status, reason))


class Instances(Simulated):
    def test_an_instance_is_made_labelled_stopped_and_deleted(self) -> None:
        operation = self.call("zoneOperations.wait", operation=self.insert("a")["name"])
        self.assertEqual(operation["status"], "DONE")
        self.assertNotIn("error", operation)
        vm = self.call("instances.get", instance="a")
        self.assertEqual(vm["selfLink"], operation["targetLink"])
        self.assertIn("natIP", vm["networkInterfaces"][0]["accessConfigs"][0])

        body = {"labels": {"k": "v"}, "labelFingerprint": vm["labelFingerprint"]}
        self.call("instances.setLabels", instance="a", body=body)
        with self.refused(412, "conditionNotMet"):
            self.call("instances.setLabels", instance="a", body=body)
        self.call("instances.stop", instance="a")
        vm = self.call("instances.get", instance="a", fields="status,labels")
        self.assertEqual(vm, {"status": "TERMINATED", "labels": {"k": "v"}})
        self.call("instances.delete", instance="a")
        with self.refused(404, "notFound"):
            self.call("instances.get", instance="a")

    def test_a_request_id_replays_and_a_name_is_used_once(self) -> None:
        token = str(uuid.uuid4())
        first, second = (self.insert("a", requestId=token) for _ in range(2))
        self.assertEqual(first["name"], second["name"])
        self.assertEqual(second["clientOperationId"], token)
        with self.refused(409, "alreadyExists"):
            self.insert("a")

    def test_the_client_pages_through_a_list(self) -> None:
        names = [f"vm-{number}" for number in range(5)]
        for name in names:
            self.insert(name)
        instances = self.compute.instances()
        request, pages = instances.list(**self.zone, maxResults=2), []
        while request:
            page = request.execute()
            pages.append([vm["name"] for vm in page["items"]])
            request = instances.list_next(request, page)
        self.assertEqual(pages, [names[:2], names[2:4], names[4:]])
        self.assertNotIn("items", self.call("instances.list", filter="labels.name=x"))

    def test_a_stock_out_shows_only_in_the_operation(self) -> None:
        zone = self.cloud["sold_out_zone"]
        self.assertNotIn("error", self.insert("a", zone=zone))
        (operation,) = self.call("zoneOperations.list", zone=zone)["items"]
        code = operation["error"]["errors"][0]["code"]
        self.assertEqual(code, "ZONE_RESOURCE_POOL_EXHAUSTED")

    def test_a_wrong_project_and_a_wrong_zone_differ(self) -> None:
        with self.refused(404, "notFound"):
            self.call("instances.list", project="another-project")
        with self.refused(400, "invalid"):
            self.call("instances.list", zone="mars-1-a")

    def test_groups_and_pools_hold_stopped_members(self) -> None:
        link = self.insert("a")["targetLink"]
        body = {"instances": [{"instance": link}]}
        self.call("instanceGroups.insert", body={"name": "g"})
        self.call("instanceGroups.addInstances", instanceGroup="g", body=body)
        pool = self.cloud["target_pool"]
        added = self.call("targetPools.addInstance", targetPool=pool, body=body)
        self.call("regionOperations.get", operation=added["name"])
        self.call("instances.stop", instance="a")
        for state, count in (("ALL", 1), ("RUNNING", 0)):
            members = self.call(
                "instanceGroups.listInstances",
                instanceGroup="g",
                body={"instanceState": state},
            )
            self.assertEqual(len(members.get("items", [])), count)
        held = self.call("targetPools.get", targetPool=pool)
        self.assertEqual(held["instances"], [link])

    def test_the_catalog_has_googles_form(self) -> None:
        size = self.call("machineTypes.get", machineType="a2-highgpu-2g")
        self.assertEqual(size["accelerators"][0]["guestAcceleratorCount"], 2)
        self.assertTrue(self.call("regions.get")["quotas"])
        image = self.call("images.getFromFamily", family=self.cloud["image"])
        self.assertEqual(image["guestOsFeatures"], [{"type": "UEFI_COMPATIBLE"}])


class Credentials(Simulated):
    def test_a_wrong_key_or_token_is_refused(self) -> None:
        with self.assertRaisesRegex(RefreshError, "invalid_grant"):
            self.sign_in(self.key(client_email="nobody@example.com"))
        self.http.token = "made-up"
        with self.refused(401, "authError"):
            self.call("instances.list")

    def test_a_key_of_another_universe_signs_its_own_token(self) -> None:
        self.sign_in(self.key(universe_domain="sovereign.invalid"))
        self.assertEqual(self.http.token.count("."), 2)
        self.assertEqual(self.call("instances.list"), {})

    # Impersonation is not checked: the library does it only over HTTPS.
    def test_federation_yields_a_working_token(self) -> None:
        file = Path(self.enterContext(tempfile.TemporaryDirectory()), "token")
        file.write_text(self.cloud["subject_token"])
        federated = identity_pool.Credentials(
            audience="//iam.googleapis.com/pool",
            subject_token_type="urn:ietf:params:oauth:token-type:jwt",
            token_url=f"{self.endpoint}/v1/token",
            credential_source={"file": str(file)},
            scopes=SCOPES,
        )
        self.sign_in(federated)
        self.assertEqual(self.call("instances.list"), {})


class Throttling(Simulated):
    flags = ("--cloud-limit", "0.001")

    def test_the_client_would_retry_a_throttled_call(self) -> None:
        self.call("instances.list")
        with self.assertRaises(HttpError) as caught:
            self.call("instances.list")
        self.assertEqual(caught.exception.status_code, 403)
        self.assertTrue(_should_retry_response(403, caught.exception.content))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    unittest.main(argv=sys.argv[:1])
