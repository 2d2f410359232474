//! Sweeps, pages and looks.

use itertools::Itertools;

use super::*;
use crate::model::{ErrorClass, Instance, Naming, Owner, Power};

fn server(id: impl ToString) -> Value {
    json!({"id": id.to_string(), "name": "m", "status": "ACTIVE"})
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    Some(url.query_pairs().find(|it| it.0 == name)?.1.into())
}

fn not_found() -> (u16, Value) {
    (
        404,
        json!({"itemNotFound": {"code": 404, "message": "No."}}),
    )
}

async fn sweep(driver: &Arc<dyn Driver>) -> CloudResult<Vec<Instance>> {
    let (mut all, mut token) = (Vec::new(), None);
    loop {
        let Reply::Instances { found, next_page } = call(driver, Call::List(token)).await? else {
            panic!("no page");
        };
        all.extend(found);
        token = next_page;
        if token.is_none() {
            return Ok(all);
        }
    }
}

#[tokio::test]
async fn a_sweep_outlives_its_markers_and_follows_no_link() {
    // The servers up to this one stay, of a first page of five.
    for (stays, calls) in [(4, 2), (3, 3), (0, 5)] {
        let (cloud, is_later) = (Script::new(), Mutex::new(false));
        cloud.answer(move |url| {
            url.path().ends_with("/servers/detail").then_some(())?;
            let is_later = std::mem::replace(&mut *is_later.lock(), true);
            let all = (0..8)
                .filter(|n| !is_later || *n <= stays || *n > 4)
                .collect_vec();
            let marker = parameter(url, "marker").map(|it| it.parse::<u32>().unwrap());
            if marker.is_some_and(|it| !all.contains(&it)) {
                return Some((400, json!({"badRequest": {"message": "marker not found"}})));
            }
            let page = all
                .iter()
                .filter(|n| Some(**n) > marker)
                .take(5)
                .map(server)
                .collect_vec();
            let next = (page.len() == 5)
                .then(|| json!({"rel": "next", "href": "https://elsewhere.invalid/"}));
            Some((
                200,
                json!({"servers": page, "servers_links": Vec::from_iter(next)}),
            ))
        });
        let found = sweep(&cloud.driver()).await.unwrap();
        assert_eq!(found.iter().map(|it| &it.id).unique().join(""), "01234567");
        let urls = cloud.take_urls();
        assert!(!urls.concat().contains("elsewhere"));
        assert!(
            urls.iter().filter(|it| it.contains("/servers/")).count() <= calls,
            "{urls:#?}"
        );
    }
}

#[tokio::test]
async fn a_sweep_goes_on_while_cinder_is_down_and_a_search_does_not() {
    let cloud = Script::new();
    cloud.answer(|url| {
        url.path()
            .contains("/volumes")
            .then_some((503, Value::Null))
    });
    let driver = cloud.driver();
    assert_eq!(sweep(&driver).await, Ok(Vec::new()));
    let owner = Owner {
        name: "a.b".into(),
        uid: "u".into(),
        naming: Naming::InstanceName,
        marks: Shared::default(),
    };
    let error = call(&driver, Call::Search(vec![owner])).await.unwrap_err();
    assert_eq!(error.class, ErrorClass::OutcomeUnknown);
}

#[tokio::test]
async fn only_novas_own_404_shows_that_a_server_has_gone() {
    let cloud = Script::new();
    cloud.answer(|url| match url.path().rsplit('/').next()? {
        "detail" => Some((
            200,
            json!({"servers": [server("a"), server("b"), server("z")]}),
        )),
        "hidden" => Some((200, json!({"server": server("hidden")}))),
        "gone" => Some(not_found()),
        "proxied" => Some((404, json!("<html>"))),
        _ => None,
    });
    let ids = ["a", "gone", "hidden", "proxied", "b"].map(Into::into);
    let reply = call(&cloud.driver(), Call::Find(ids.into())).await.unwrap();
    let Reply::Partly {
        found, unsettled, ..
    } = reply
    else {
        panic!("{reply:?}")
    };
    assert_eq!(found.iter().map(|it| &it.id).join(" "), "a hidden b");
    assert_eq!(unsettled, ["proxied"]);
    assert_eq!(
        cloud.take_urls().len(),
        5,
        "a token, a list, and a read of each that it lacks"
    );
}

#[tokio::test]
async fn a_server_reads_as_the_lifecycle_needs_it() {
    let read = async |more: Value| {
        let (cloud, server) = (Script::new(), crate::api::schema::with(server("a"), more));
        cloud.answer(move |url| {
            url.path()
                .ends_with("/servers/detail")
                .then(|| (200, json!({"servers": [server]})))
        });
        sweep(&cloud.driver()).await.unwrap().remove(0)
    };
    let fault = json!({"message": "No valid host was found. "});
    let failed =
        read(json!({"status": "ERROR", "fault": fault, "image": "", "addresses": {}})).await;
    assert_eq!((failed.power, failed.sold_out), (Power::Failed, true));
    assert_eq!(failed.state, "ERROR: No valid host was found.");
    let has_run = json!({"status": "ERROR", "fault": fault, "OS-SRV-USG:launched_at": "2020-01-01T00:00:00.000000"});
    let has_run = read(has_run).await;
    assert_eq!(
        (has_run.power, has_run.started.to_string().as_str()),
        (Power::Other, "2020-01-01T00:00:00Z")
    );

    let address = |addr, kind| json!({"addr": addr, "OS-EXT-IPS:type": kind});
    let addresses = json!({
        "b": [address("10.1.0.1", "fixed")],
        "a": [address("fd00::1", "fixed"), address("10.0.0.1", "fixed"), address("192.0.2.1", "floating")],
    });
    let tags = ["drover-uid=u", "openshiftClusterID=c"];
    let vm = read(json!({"addresses": addresses, "tags": tags, "metadata": {"team": "x"}})).await;
    let addresses = vm
        .addresses
        .iter()
        .map(|it| format!("{:?} {}", it.kind, it.address));
    let wanted = [
        "InternalIp 10.0.0.1",
        "ExternalIp 192.0.2.1",
        "InternalIp fd00::1",
        "InternalIp 10.1.0.1",
    ];
    assert_eq!(addresses.collect_vec(), wanted);
    assert_eq!(vm.uid_tag.unwrap(), "u");
    assert_eq!(
        json!(*vm.tags),
        json!({"openshift-machine-api-c": "", "openshiftClusterID=c": "", "team": "x"})
    );
}
