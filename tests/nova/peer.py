"""Runs Nova on loopback: its real API, scheduler and conductor, and its fake hypervisor.

Keystone is a stub. Neutron, Glance and Cinder are Nova's own fixtures, served over HTTP, and hold
what the sample Machines name. Each line on stdin is a JSON object of settings to change (see
`Peer.change`), and is answered with what the cloud has, as JSON. It ends with stdin.
"""

# OpenStack's services ship no types, and only `run` installs them.
# mypy: disable-error-code="import-not-found, import-untyped, misc"

import json
import os
import sys
import threading
import uuid
import warnings
from collections import Counter
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# Before all else of OpenStack, as it chooses between threads and eventlet.
import nova.tests.functional  # noqa: F401
import webob
from neighbours import IMAGE, PROJECT, ZONE, Cinder, Json, Neutron, Reply, serve_glance
from nova.tests import fixtures
from nova.tests.functional import integrated_helpers

USER = "drover"
PASSWORD = "simulated-password"
REGION = "RegionOne"
SERVICES = {
    "compute": "/compute/v2.1",
    "network": "/network",
    "image": "/image",
    "volumev3": f"/volume/v3/{PROJECT}",
}
PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43


class Peer(integrated_helpers._IntegratedTestBase):
    # The reply to a create comes before the build, as in a real cloud.
    CAST_AS_CALL = False
    microversion = "2.60"

    def setUp(self) -> None:
        self.stub_out("nova.tests.fixtures.NeutronFixture", Neutron)
        self.stub_out("nova.tests.fixtures.CinderFixture", Cinder)
        super().setUp()
        # The fixtures turn the libraries' warnings into errors.
        warnings.simplefilter("ignore")
        self.flags(instances=-1, cores=-1, ram=-1, group="quota")
        image = fixtures.GlanceFixture.image4 | {"id": IMAGE, "name": "rhcos"}
        self.glance.create(None, image | {"properties": {}})
        key = {"name": "sample", "public_key": PUBLIC_KEY}
        self.api.api_post("/os-keypairs", {"keypair": key}, check_response_status=[201])
        self.tokens: set[str] = set()
        self.creates: list[str] = []
        self.calls: Counter[str] = Counter()
        self.endpoint = ""

    def _setup_scheduler_service(self) -> Any:
        # The second lets `change` keep every server off the one host.
        filters = ["ComputeFilter", "IsolatedHostsFilter"]
        self.flags(enabled_filters=filters, group="filter_scheduler")
        return super()._setup_scheduler_service()

    def _setup_compute_service(self) -> Any:
        self.flags(compute_driver="fake.FakeDriver", default_availability_zone=ZONE)
        return super()._setup_compute_service()

    def change(self, settings: Json) -> None:
        if "page_size" in settings:
            self.flags(max_limit=settings["page_size"], group="api")
        if "quota" in settings:
            self.flags(instances=settings["quota"], group="quota")
        if "stock_out" in settings:
            hosts = ["compute"] if settings["stock_out"] else []
            self.flags(isolated_hosts=hosts, group="filter_scheduler")
        if settings.get("revoke_tokens"):
            self.tokens.clear()
        # What befalls each of the next creates: "repeat", "lose_reply" or both.
        self.creates += settings.get("creates", [])

    def state(self) -> Json:
        servers: list[Json] = []
        while page := self.api.get_servers(
            search_opts={"marker": servers[-1]["id"]} if servers else {}
        ):
            servers += page
        return {
            "endpoint": self.endpoint,
            "servers": servers,
            "ports": self.neutron.list_ports(is_admin=True)["ports"],
            "trunks": list(self.neutron.trunks.values()),
            "volumes": self.cinder.shown(),
            "calls": self.calls,
        }

    def sign_in(self, auth: Json) -> webob.Response:
        user = auth["identity"].get("password", {}).get("user", {})
        if (user.get("name"), user.get("password")) != (USER, PASSWORD):
            return unauthorized()
        catalog = [
            {"type": kind, "name": kind, "endpoints": [self.public(path)]}
            for kind, path in SERVICES.items()
        ]
        now = datetime.now(UTC)
        token = {
            "issued_at": f"{now:%FT%T}.000000Z",
            "expires_at": f"{now + timedelta(hours=1):%FT%T}.000000Z",
            "methods": ["password"],
            "user": {"id": "fake", "name": USER},
            "project": {"id": PROJECT, "name": "sim-project"},
            "catalog": catalog,
        }
        response = webob.Response(status=201, json_body={"token": token})
        response.headers["X-Subject-Token"] = secret = uuid.uuid4().hex
        self.tokens.add(secret)
        return response

    def public(self, path: str) -> Json:
        place = {"interface": "public", "region": REGION, "region_id": REGION}
        return place | {"url": self.endpoint + path}

    def answer(self, request: webob.Request) -> webob.Response | None:
        """None closes the connection."""
        if request.path == "/v3/auth/tokens":
            return self.sign_in(request.json["auth"])
        if request.headers.get("X-Auth-Token") not in self.tokens:
            return unauthorized()
        service = request.path_info_pop()
        if service == "compute":
            return self.compute_api(request)
        steps = request.path_info.strip("/").split("/")
        body = request.json if request.body else {}
        query = request.GET.dict_of_lists()
        reply: Reply
        if service == "network":
            reply = self.neutron.serve(request.method, steps[1:], query, body)
        elif service == "volume":
            reply = self.cinder.serve(request.method, steps[2:], query, body)
        else:
            reply = serve_glance(self.glance, steps[1:], query)
        status, shown = reply
        response = webob.Response(status=status)
        if shown is not None:
            response.content_type, response.json = "application/json", shown
        return response

    def compute_api(self, request: webob.Request) -> webob.Response | None:
        # What Keystone's middleware would have learnt from the token.
        request.headers["X-Auth-User"] = request.headers["X-User-Id"] = "fake"
        request.headers["X-Auth-Project-Id"] = PROJECT
        request.headers["X-Roles"] = "reader,member"
        is_create = (request.method, request.path_info) == ("POST", "/v2.1/servers")
        fate = self.creates.pop(0) if is_create and self.creates else ""
        nova = self.api_fixture.app()
        if "repeat" in fate:
            request.copy().get_response(nova)
        response = request.get_response(nova)
        if is_create:
            self.calls[f"create {response.status_code}"] += 1
        if request.path.endswith("/servers/detail") and "marker" in request.GET:
            self.calls["later page"] += 1
        return None if "lose_reply" in fate else response


def unauthorized() -> webob.Response:
    message = "The request you have made requires authentication."
    error = {"code": 401, "title": "Unauthorized", "message": message}
    return webob.Response(status=401, json_body={"error": error})


def serve(peer: Peer, turn: threading.Lock) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            request = webob.Request.blank(
                self.path,
                base_url=peer.endpoint,
                method=self.command,
                headers=dict(self.headers),
            )
            request.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            with turn:
                response = peer.answer(request)
            if response is not None:
                self.send_response(response.status_code)
                for name, value in response.headerlist:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(response.body)

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *_: object, **__: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    peer.endpoint = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main() -> None:
    # Nova's fixtures take over both.
    output, errors = sys.stdout, sys.stderr
    peer = Peer()
    peer.setUp()
    sys.stderr = errors
    # The fixtures are not made for calls at once.
    turn = threading.Lock()
    serve(peer, turn)
    for line in sys.stdin:
        with turn:
            peer.change(json.loads(line))
            print(json.dumps(peer.state()), file=output, flush=True)
    # Some of Nova's threads never end.
    os._exit(0)


if __name__ == "__main__":
    main()
