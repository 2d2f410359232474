//! Reads Prometheus text, from the API server and from drover.

use std::collections::BTreeMap;

use kube::Client;

use crate::sim::{Context, Result};

#[derive(Default)]
pub struct Scrape(pub String);

pub struct Series<'a> {
    labels: &'a str,
    pub value: f64,
}

impl<'a> Series<'a> {
    /// Empty if absent. None of the labels read here can hold a comma or a quote.
    pub fn label(&self, name: &str) -> &'a str {
        let mut labels = self
            .labels
            .split(',')
            .filter_map(|label| label.split_once('='));
        labels
            .find(|(key, _)| *key == name)
            .map_or("", |(_, value)| value.trim_matches('"'))
    }
}

impl Scrape {
    pub async fn of_api_server(client: &Client) -> Result<Self> {
        let action = "read the API server's metrics";
        let request = http::Request::get("/metrics")
            .body(Vec::new())
            .cannot(action)?;
        client.request_text(request).await.map(Self).cannot(action)
    }

    pub fn series<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Series<'a>> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let labels = match labels {
                "" => "",
                _ => labels.strip_prefix('{')?.strip_suffix('}')?,
            };
            Some(Series {
                labels,
                value: value.parse().ok()?,
            })
        })
    }

    /// Over all labels; `None` if there is no such series.
    pub fn sum(&self, name: &str) -> Option<f64> {
        self.series(name)
            .map(|series| series.value)
            .reduce(|sum, value| sum + value)
    }

    pub fn watches_of(&self, plural: &str) -> usize {
        let watches = self.series("apiserver_longrunning_requests");
        let watches = watches
            .filter(|series| series.label("verb") == "WATCH" && series.label("resource") == plural);
        watches.map(|series| series.value as usize).sum()
    }

    /// The API server's write requests so far, refused ones included, by such names as
    /// `PATCH machines/status`.
    pub fn writes(&self) -> BTreeMap<String, usize> {
        let mut writes = BTreeMap::new();
        for series in self.series("apiserver_request_total") {
            let (verb, resource) = (series.label("verb"), series.label("resource"));
            if !["GET", "LIST", "WATCH"].contains(&verb) && !resource.is_empty() {
                let name = format!("{verb} {resource}/{}", series.label("subresource"));
                *writes.entry(name.trim_end_matches('/').into()).or_default() +=
                    series.value as usize;
            }
        }
        writes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_does_not_match_longer_names_and_writes_add_up_over_codes() {
        let lines = [
            "# TYPE drover_machines gauge",
            r#"drover_machines{phase="Running"} 3"#,
            "drover_machines_unchecked 2",
            r#"apiserver_request_total{code="200",resource="machines",subresource="status",verb="PATCH"} 4"#,
            r#"apiserver_request_total{code="409",resource="machines",subresource="status",verb="PATCH"} 1"#,
            r#"apiserver_request_total{code="200",resource="machines",subresource="",verb="LIST"} 9"#,
        ];
        let scrape = Scrape(lines.join("\n"));
        assert_eq!(scrape.sum("drover_machines"), Some(3.0));
        assert_eq!(scrape.sum("drover_machines_unchecked"), Some(2.0));
        assert_eq!(
            scrape.writes(),
            [("PATCH machines/status".into(), 5)].into()
        );
    }
}
