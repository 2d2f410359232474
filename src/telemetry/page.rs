//! Writes the series of one scrape. A series with no samples is left out.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeGaugeValue, EncodeLabelSet, EncodeMetric, MetricEncoder,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::Histogram;

use crate::model::ObjectKey;

pub type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Page<'a> {
    encoder: DescriptorEncoder<'a>,
    help: &'static str,
}

impl<'a> Page<'a> {
    pub fn new(encoder: DescriptorEncoder<'a>) -> Self {
        Self { encoder, help: "" }
    }

    /// Describes the next series, to Prometheus and in `docs/reference/metrics.md`.
    pub fn help(&mut self, help: &'static str) -> &mut Self {
        self.help = help;
        self
    }

    /// A metric that is updated as things happen. A counter's name gains `_total`.
    pub fn kept(&mut self, name: &str, metric: &impl EncodeMetric) -> fmt::Result {
        if metric.is_empty() {
            return Ok(());
        }
        let kind = metric.metric_type();
        metric.encode(
            self.encoder
                .encode_descriptor(name, self.help, None, kind)?,
        )
    }

    /// Gauges that are worked out at each scrape.
    pub fn gauges(
        &mut self,
        name: &str,
        samples: impl IntoIterator<Item = (impl EncodeLabelSet, impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        self.computed(name, MetricType::Gauge, samples)
    }

    pub fn computed(
        &mut self,
        name: &str,
        kind: MetricType,
        samples: impl IntoIterator<Item = (impl EncodeLabelSet, impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        let mut samples = samples.into_iter().peekable();
        if samples.peek().is_none() {
            return Ok(());
        }
        let mut all = self
            .encoder
            .encode_descriptor(name, self.help, None, kind)?;
        samples.try_for_each(|(labels, value)| all.encode_family(&labels)?.encode_gauge(&value))
    }
}

/// Unlike the library's family of histograms, this has a default.
#[derive(Default)]
pub struct Histograms<const N: usize>(Mutex<BTreeMap<Labels<N>, Histogram>>);

impl<const N: usize> Histograms<N> {
    pub fn observe(&self, labels: Labels<N>, buckets: impl IntoIterator<Item = f64>, value: f64) {
        let mut all = self.0.lock();
        let histogram = all.entry(labels).or_insert_with(|| Histogram::new(buckets));
        histogram.observe(value);
    }
}

impl<const N: usize> EncodeMetric for Histograms<N> {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        (self.0.lock().iter())
            .try_for_each(|(labels, it)| it.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }

    fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

/// The labels that name an object.
pub fn named(key: &ObjectKey) -> [(&'static str, &str); 2] {
    [("name", &key.name), ("namespace", &key.namespace)]
}
