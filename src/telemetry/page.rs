//! Writes the series of one scrape. A series with no samples is left out.

use std::fmt;

use prometheus_client::encoding::{
    DescriptorEncoder, EncodeGaugeValue, EncodeLabelSet, EncodeMetric,
};
use prometheus_client::metrics::MetricType;

use crate::model::ObjectKey;

pub type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Page<'a> {
    pub encoder: DescriptorEncoder<'a>,
    pub help: &'static str,
}

impl Page<'_> {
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
        let (help, kind) = (self.help, metric.metric_type());
        metric.encode(self.encoder.encode_descriptor(name, help, None, kind)?)
    }

    /// Gauges that are worked out at each scrape.
    pub fn gauges(
        &mut self,
        name: &str,
        samples: impl IntoIterator<Item = (impl EncodeLabelSet, impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        self.computed(name, MetricType::Gauge, samples)
    }

    /// As [`gauges`](Self::gauges), for another type.
    pub fn computed(
        &mut self,
        name: &str,
        kind: MetricType,
        samples: impl IntoIterator<Item = (impl EncodeLabelSet, impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        let (help, mut samples) = (self.help, samples.into_iter().peekable());
        if samples.peek().is_none() {
            return Ok(());
        }
        let mut all = self.encoder.encode_descriptor(name, help, None, kind)?;
        samples.try_for_each(|(labels, value)| all.encode_family(&labels)?.encode_gauge(&value))
    }
}

/// The labels that name an object.
pub fn named(key: &ObjectKey) -> [(&'static str, &str); 2] {
    [("name", &key.name), ("namespace", &key.namespace)]
}
