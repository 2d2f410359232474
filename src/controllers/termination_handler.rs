//! Runs on a spot VM as its kubelet's user, and marks its own Node `Terminating` when the cloud gives
//! notice. A health check then deletes the Machine, which drains the Node.

use std::time::Duration;

use kube::core::params::{GetParams, Patch, PatchParams};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::api::openshift::provider::parse_provider_id;
use crate::k8s::{self, ConnectError, KubeError};
use crate::model::{Cloud, CloudError, CloudResult, Kubeconfig, Object};
use crate::node::Node;
use crate::system;

pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
/// How long a stop waits for the Node to be marked. The pod is killed after 30 s.
const LINGER: Duration = Duration::from_secs(20);

pub struct Handler {
    pub node: String,
    pub kubeconfig: Kubeconfig,
    pub interval: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Only the Node's providerID says whose metadata service to ask.
    Starting,
    Watching(Cloud),
    Notified,
    Marked,
}

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("cannot read or mark the Node: {0}")]
    Node(#[from] KubeError),
    #[error(
        "the Node's spec.providerID, {0:?}, names no cloud that drover drives, so no notice is seen"
    )]
    NoCloud(String),
    #[error("cannot ask for a termination notice: {0}")]
    Metadata(#[from] CloudError),
}

impl Handler {
    /// Only an unusable kubeconfig ends it before `stop`, as the operator waits for every such pod.
    pub async fn run(
        &self,
        has_notice: impl AsyncFn(Cloud) -> CloudResult<bool>,
        mut stop: watch::Receiver<bool>,
    ) -> Result<(), ConnectError> {
        k8s::client(&self.kubeconfig).await?;
        info!("watching for a termination notice for Node {}", self.node);
        let (mut state, mut said, mut stopped) = (State::Starting, None, None::<Instant>);
        loop {
            let trouble = self.advance(&mut state, &has_notice).await.err();
            let trouble = trouble.map(|it| it.to_string());
            if let Some(trouble) = trouble.as_ref().filter(|_| trouble != said) {
                warn!("{trouble}");
            }
            said = trouble;
            let is_urgent = state == State::Notified;
            match stopped {
                Some(at) if is_urgent && at.elapsed() < LINGER => sleep(RETRY).await,
                Some(_) => return Ok(()),
                None => tokio::select! {
                    () = sleep(if is_urgent { RETRY } else { self.interval }) => {}
                    // The notice itself may be what shuts the VM down, so there is one more look.
                    _ = stop.wait_for(|stop| *stop) => stopped = Some(Instant::now()),
                },
            }
        }
    }

    async fn advance(
        &self,
        state: &mut State,
        has_notice: impl AsyncFn(Cloud) -> CloudResult<bool>,
    ) -> Result<(), Trouble> {
        if *state == State::Starting {
            let node = self.read().await?;
            let id = &node.provider_id;
            let (place, _) = parse_provider_id(id).ok_or(Trouble::NoCloud(id.to_string()))?;
            // A preempted VM can be started again, and its old notice must not drain it.
            if node.is_terminating() && !has_notice(place.cloud).await? {
                self.mark(false).await?;
                info!("the notice on Node {} is over", self.node);
            }
            *state = State::Watching(place.cloud);
        }
        if let State::Watching(cloud) = *state
            && has_notice(cloud).await?
        {
            *state = State::Notified;
        }
        if *state == State::Notified {
            self.mark(true).await?;
            info!(
                "the cloud is taking this VM back, and Node {} says so",
                self.node
            );
            *state = State::Marked;
        }
        Ok(())
    }

    async fn mark(&self, has_notice: bool) -> Result<(), Trouble> {
        let node = self.read().await?;
        if node.is_terminating() != has_notice {
            let patch = node.terminating_patch(has_notice, system::now().into());
            let (plain, patch) = (PatchParams::default(), Patch::Strategic(patch));
            self.send(nodes().patch_subresource("status", &self.node, &plain, &patch))
                .await?;
        }
        Ok(())
    }

    async fn read(&self) -> Result<Node, Trouble> {
        let request = nodes().get(&self.node, &GetParams::default());
        Ok(Node::parse(&self.send(request).await?).map_err(KubeError::from)?)
    }

    /// Each request has a new client, as the kubelet's certificate is replaced every few weeks.
    async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<String, Trouble> {
        let (client, _) = k8s::client(&self.kubeconfig).await?;
        let reply = async {
            Ok::<_, KubeError>(timeout(CALL_TIMEOUT, client.request_text(request?)).await??)
        };
        Ok(reply.await?)
    }
}

fn nodes() -> kube::core::Request {
    kube::core::Request::new("/api/v1/nodes")
}
