//! The proxy variables and the CA bundle.

use drover::sim::fleet::{Proxy, Stage, merge};
use toml::Table;

use crate::support::{OPENSHIFT, World, on_each};

#[tokio::test]
async fn cloud_calls_go_through_the_proxy_once_its_ca_is_trusted() {
    on_each(OPENSHIFT, async |pair| {
        let mut world = World::prepare(pair.setup(Table::new()).real()).await;
        let proxy = Proxy::start(world.scenario.simulator.handler()).unwrap();
        // Only the proxy can answer for a name that is reserved never to resolve.
        let path = pair.pick(["", "", "", "", "/RegionOne/public/compute"]);
        let behind_it = format!(
            "clouds.{}.endpoint = 'https://cloud.invalid{path}'",
            pair.cloud
        );
        let behind_it = behind_it.parse().unwrap();
        merge(&mut world.config, behind_it);
        world.set_variable("HTTPS_PROXY", proxy.server.endpoint());
        world.set_variable("NO_PROXY", "127.0.0.1");
        world.start_controller();
        let name = world.add_machine("a").await;
        world.until_logged("UnknownIssuer").await;
        assert_eq!(world.cloud().count(pair.list()), 0);

        let bundle = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&bundle, &proxy.authority).unwrap();
        world.set_variable("SSL_CERT_FILE", bundle.path());
        world.start_controller();
        world.reaches(&name, Stage::Running).await;
    })
    .await;
}
