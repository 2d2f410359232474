//! The places that the controller has stored for its own search, and that nothing else may name.

use crate::api::inspect::Identity;
use crate::api::openshift::orphans::Places;
use crate::config::Api;
use crate::k8s::KubeError;
use crate::model::{Object, Text};
use crate::tools::family::Roster;
use crate::tools::session::Session;
use crate::tools::snapshot::Snapshot;

/// Each as a Machine with no name would be looked for there. A user who may not read them has none.
pub async fn stored(
    session: &Session,
    snapshot: &Snapshot<'_>,
    roster: &Roster,
) -> Result<Vec<Identity>, KubeError> {
    let nobody = (session.family.parse)(r#"{"metadata": {}}"#);
    let (Api::Openshift, Ok(nobody)) = (session.family.api, nobody) else {
        return Ok(Vec::new());
    };
    let (namespace, only) = (session.namespace.as_ref(), ("metadata.name", Places::NAME));
    let listing = session.list(
        (Places::RESOURCE, false),
        namespace,
        Some(only),
        Places::parse,
    );
    let all = match listing.await {
        Err(KubeError::Refused(_)) => Vec::new(),
        listed => listed?,
    };
    let view = snapshot.view(roster, &nobody);
    let sites = || {
        let each = all.iter().flat_map(|places| {
            let namespace = &places.meta().key.namespace;
            places.entries.iter().map(|it| it.site(namespace, &view))
        });
        Vec::from_iter(each.flatten())
    };
    let sites = snapshot.settle(sites).await.into_iter();
    Ok(Vec::from_iter(sites.map(|site| Identity {
        owner: site.owner(Text::default(), Text::default()),
        scope: site.scope,
        stored_id: None,
        provisioned: false,
        intent: None,
        spec: None,
    })))
}
