//! The series of the Go controllers that drover replaces, under their exact names, so that the
//! alerts written for those keep working. A label never holds an error's text.

mod mapi;
mod mcm;

use std::fmt;
use std::sync::{Arc, OnceLock};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric};
use prometheus_client::metrics::MetricType;

pub use self::mapi::{CheckSample, Mapi, Operation};
pub use self::mcm::{MachineSample, Mcm, Milestone};

/// Each is absent until this process does that controller's job, so that a standby repeats nothing.
#[derive(Clone, Debug, Default)]
pub struct Incumbents {
    pub mapi: Arc<OnceLock<Mapi>>,
    pub mcm: Arc<OnceLock<Mcm>>,
}

impl Collector for Incumbents {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page(encoder);
        if let Some(mapi) = self.mapi.get() {
            mapi.write(&mut page)?;
        }
        self.mcm.get().map_or(Ok(()), |mcm| mcm.write(&mut page))
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn kept(&mut self, name: &str, help: &str, metric: &impl EncodeMetric) -> fmt::Result {
        metric.encode(
            self.0
                .encode_descriptor(name, help, None, metric.metric_type())?,
        )
    }

    /// A counter's name gains `_total`, so one that upstream named otherwise must be `Unknown`.
    fn computed<Labels: EncodeLabelSet>(
        &mut self,
        (name, kind): (&str, MetricType),
        help: &str,
        series: impl IntoIterator<Item = (Labels, i64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        let mut series = series.into_iter();
        series.try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }
}

fn whole(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests;
