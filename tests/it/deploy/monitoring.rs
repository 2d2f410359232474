//! The alerts, the dashboard and the runbook, held to what a controller serves.

use drover::sim::loadtest::Scrape;

use super::*;

/// The names in `text` that begin with one of `prefixes`.
fn names<'a>(text: &'a str, prefixes: &[&str]) -> BTreeSet<&'a str> {
    let words = text.split(|each: char| !each.is_ascii_alphanumeric() && each != '_');
    let has_prefix = |word: &&str| {
        let mut rests = prefixes.iter().filter_map(|each| word.strip_prefix(each));
        rests.any(|rest| !rest.is_empty())
    };
    words.filter(has_prefix).collect()
}

/// Waits for a series whose labels and value are exactly `wanted`'s.
pub async fn serves(world: &World, wanted: &str) -> Scrape {
    let has = |scrape: &Scrape| scrape.0.lines().any(|line| line == wanted);
    let probe = async || Some(world.scrape().await).filter(has);
    world.until(&format!("it serves {wanted}"), probe).await
}

/// Waits until no series names this object.
pub async fn forgets(world: &World, name: &str) {
    let label = format!("name=\"{name}\"");
    let probe = async || (!world.scrape().await.0.contains(&label)).then_some(());
    world.until(&format!("it forgets {name}"), probe).await;
}

/// Checks that all series are documented, and saves them for promtool if `.ci/run` asks.
pub fn record(api: &str, scrape: &Scrape) {
    let page = read("docs/reference/metrics.md");
    let types = scrape
        .0
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE "));
    for name in types.filter_map(|line| line.split(' ').next()) {
        let short = name.trim_start_matches("drover_");
        assert!(
            page.contains(&format!("{short}`")),
            "{name} is undocumented"
        );
    }
    if let Some(folder) = std::env::var_os("DROVER_SCRAPES") {
        std::fs::write(Path::new(&folder).join(format!("{api}.prom")), &scrape.0).unwrap();
    }
}

pub fn feeds_the_alerts_and_the_dashboard(scrape: &Scrape) {
    let queries = read("config/prometheus/rules.yaml") + &read("config/grafana/drover.json");
    let served = names(&scrape.0, &["drover_"]);
    let mut unserved = names(&queries, &["drover_"]);
    unserved.retain(|name| !served.contains(name));
    assert!(unserved.is_empty(), "{unserved:?}");
}

#[tokio::test]
async fn each_alert_has_a_test_and_a_runbook_entry() {
    let rules = render("prometheus").await;
    let (tests, runbook) = (
        read("tests/alerts.yaml"),
        read("docs/operate/monitoring.md"),
    );
    let alerts = names(&rules, &["Drover"]);
    assert!(alerts.len() > 10);
    assert_eq!(names(&runbook, &["Drover"]), alerts);
    for alert in alerts {
        assert!(runbook.contains(&format!("\n### {alert}\n")), "{alert}");
        assert!(tests.contains(&format!("alertname=\"{alert}\"")), "{alert}");
    }
    let dashboard = objects(&render("grafana").await);
    let dashboard = text(of_kind(&dashboard, "ConfigMap"), "/data/drover.json");
    assert!(serde_json::from_str::<Value>(dashboard).unwrap()["panels"].is_array());
}

#[tokio::test(start_paused = true)]
async fn per_machine_series_can_be_switched_off() {
    let setup = Setup {
        config: toml::toml! { [metrics] per_machine = false },
        ..Setup::gardener(fleet::Cloud::Alibaba)
    };
    let world = World::start_with(setup).await;
    let machine = world.add_running_machine("a").await;
    let scrape = serves(&world, "mcm_machine_items_total 1").await;
    assert!(!scrape.0.contains(&machine), "{}", scrape.0);
}
