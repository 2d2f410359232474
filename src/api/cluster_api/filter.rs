//! What the Go controller may ask of the API server while it runs beside drover.
//!
//! It has one Lease for all its jobs, and no switch for any of them. Behind this filter it sees no
//! infrastructure machine, and asks for another Lease than drover holds. Both changes come from
//! the one filter, so a Go controller that can see a machine always needs drover's Lease.

use percent_encoding::percent_decode_str;
use url::form_urlencoded;

use super::{Infra, Provider};

const LEASE_GROUP: &str = "coordination.k8s.io";
/// No object matches it. The API server thus makes the empty lists and watches, in any encoding.
const NOTHING: &str = "drover.io/hidden,!drover.io/hidden";

const _: () = assert!(Infra::LEASE.len() == Infra::FILTERED_LEASE.len());

/// A request, as it is to be sent on.
#[derive(Debug, PartialEq)]
pub struct Forward {
    /// With its query.
    pub path: String,
    pub body: Vec<u8>,
    /// The path of a Lease that must name a drover first. Otherwise a Go controller with no filter
    /// may hold that, and two would reconcile the infrastructure clusters.
    pub guard: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{} are drover's, and are hidden from this controller", Infra::MACHINE.plural)]
pub struct Hidden;

pub fn apply(is_read: bool, target: &str, body: Vec<u8>) -> Result<Forward, Hidden> {
    let mut forward = Forward {
        path: target.into(),
        body,
        guard: None,
    };
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let steps = Vec::from_iter(decoded.split('/').filter(|step| !step.is_empty()));
    let ["apis", group, _version, below @ ..] = steps.as_slice() else {
        return Ok(forward);
    };
    let (namespace, below) = match below.strip_prefix(&["watch"]).unwrap_or(below) {
        ["namespaces", namespace, below @ ..] => (*namespace, below),
        below => ("", below),
    };
    let is_infrastructure = Infra::MACHINE.api_version.split('/').next() == Some(*group);
    match below {
        [plural, object @ ..] if is_infrastructure && *plural == Infra::MACHINE.plural => {
            if !is_read || !object.is_empty() {
                return Err(Hidden);
            }
            forward.path = format!("{path}?{}", select_nothing(query));
        }
        ["leases", ..] if *group == LEASE_GROUP => {
            let leases = format!("/apis/{LEASE_GROUP}/v1/namespaces/{namespace}/leases");
            forward.guard = (!is_read).then(|| format!("{leases}/{}", Infra::LEASE));
            forward.path = target.replace(Infra::LEASE, Infra::FILTERED_LEASE);
            rename_lease(&mut forward.body);
        }
        _ => {}
    }
    Ok(forward)
}

fn select_nothing(query: &str) -> String {
    let others = form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key != "labelSelector");
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(others);
    query.append_pair("labelSelector", NOTHING).finish()
}

/// The body may be JSON or protobuf. The names have one length, so either stays sound.
fn rename_lease(body: &mut [u8]) {
    let (old, new) = (Infra::LEASE.as_bytes(), Infra::FILTERED_LEASE.as_bytes());
    for at in 0..body.len() {
        if let Some(name) = body.get_mut(at..at + old.len()).filter(|it| *it == old) {
            name.copy_from_slice(new);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUP: &str = "/apis/infrastructure.cluster.x-k8s.io/v1beta1";
    const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/system/leases";

    fn read(target: &str) -> Result<String, Hidden> {
        apply(true, target, Vec::new()).map(|forward| forward.path)
    }

    #[test]
    fn every_listing_and_watch_of_the_machines_selects_nothing() {
        let nothing = "labelSelector=drover.io%2Fhidden%2C%21drover.io%2Fhidden";
        for path in [
            "gcpmachines",
            "gcpmachines/",
            "%67cpmachines",
            "namespaces/a/gcpmachines",
            "watch/namespaces/a/gcpmachines",
        ] {
            let path = format!("{GROUP}/{path}");
            assert_eq!(read(&path), Ok(format!("{path}?{nothing}")));
            let sent = read(&format!("{path}?labelSelector=a%3Db&watch=true"));
            assert_eq!(sent, Ok(format!("{path}?watch=true&{nothing}")));
        }
    }

    #[test]
    fn no_machine_is_read_by_name_or_written() {
        let all = format!("{GROUP}/namespaces/a/gcpmachines");
        for object in ["/b", "/b/status"] {
            assert_eq!(read(&format!("{all}{object}")), Err(Hidden));
        }
        for object in ["", "/b", "/b/status"] {
            let written = apply(false, &format!("{all}{object}"), Vec::new());
            assert_eq!(written, Err(Hidden));
        }
    }

    #[test]
    fn all_else_passes_as_it_is() {
        for path in [
            GROUP.into(),
            format!("{GROUP}/gcpmachinetemplates?watch=true"),
            format!("{GROUP}/namespaces/gcpmachines/gcpclusters/gcpmachines"),
            format!("{GROUP}/namespaces/a/gcpmachinepools/b/status"),
            "/apis/cluster.x-k8s.io/v1beta2/machines?labelSelector=a%3Db".into(),
            format!("/api/v1/namespaces/a/secrets/{}", Infra::LEASE),
        ] {
            for is_read in [true, false] {
                let sent = apply(is_read, &path, Infra::LEASE.into()).unwrap();
                assert_eq!((&sent.path, sent.guard), (&path, None));
                assert_eq!(sent.body, Infra::LEASE.as_bytes());
            }
        }
    }

    #[test]
    fn the_lease_is_another_and_each_write_of_it_is_guarded() {
        let (own, other) = (Infra::LEASE, Infra::FILTERED_LEASE);
        let body = |name: &str| [b"k8s\0\xff\x1f", name.as_bytes()].concat();
        for (is_read, asked, sent) in [
            (true, format!("/{own}?a=b"), format!("/{other}?a=b")),
            (false, format!("/{own}"), format!("/{other}")),
            (false, format!("/{other}"), format!("/{other}")),
            (false, String::new(), String::new()),
        ] {
            let expected = Forward {
                path: format!("{LEASES}{sent}"),
                body: body(other),
                guard: (!is_read).then(|| format!("{LEASES}/{own}")),
            };
            let asked = format!("{LEASES}{asked}");
            assert_eq!(apply(is_read, &asked, body(own)), Ok(expected));
        }
    }
}
