//! `drover loadtest`: runs one or compares reports, and says where the result goes.

mod cloud;
mod quotas;
mod run;
mod values;

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use self::cloud::CloudFlags;
use self::quotas::QuotaFlags;
use self::run::RunFlags;
use super::failure::Failure;
use super::output::print;
use crate::sim::loadtest::{self, Comparison, Saved};
use crate::telemetry::logs::one_line;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunFlags,
    /// The form of the report on stdout
    #[arg(long, default_value = "text", ignore_case = true)]
    output: Output,
    /// Also write the report, with charts, as one HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Run nothing, and set two or more reports of --output json side by side. The first is the baseline
    #[arg(long, value_name = "FILE", num_args = 2.., conflicts_with_all = ["RunFlags", "CloudFlags", "QuotaFlags"])]
    compare: Vec<PathBuf>,
    /// With --compare, fail if a figure is worse than the baseline's by more than this share, such as 10%
    #[arg(long, value_name = "SHARE", value_parser = values::factor)]
    max_regression: Option<f64>,
    #[command(flatten)]
    cloud: CloudFlags,
    #[command(flatten)]
    quotas: QuotaFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let failures = match arguments.compare.split_first() {
        Some((baseline, others)) => arguments.compare(baseline, others)?,
        None => arguments.measure()?,
    };
    match failures.is_empty() {
        true => Ok(()),
        false => Err(Failure::job(failures)),
    }
}

impl Arguments {
    /// Returns the run's faults, one a line.
    fn measure(&self) -> Result<String, Failure> {
        if self.max_regression.is_some() {
            return Err(Failure::usage(
                "--max-regression needs --compare and two saved reports",
            ));
        }
        let plan = self.run.plan(&self.cloud, &self.quotas)?;
        // Opened first, so that a bad path does not cost a whole run.
        let page = self.open_page()?;
        let runtime = tokio::runtime::Runtime::new().map_err(Failure::job)?;
        let api_server = runtime.block_on(self.run.api_server())?;
        let report = runtime.block_on(loadtest::run(&plan, &api_server));
        let report = report.map_err(Failure::job)?;
        self.show(&report, page, loadtest::page)?;
        Ok(report.faults.join("\n"))
    }

    /// Returns the faults and regressions, one a line.
    fn compare(&self, baseline: &Path, others: &[PathBuf]) -> Result<String, Failure> {
        let read = |path: &Path| Saved::read(path).map_err(Failure::usage);
        let baseline = read(baseline)?;
        let others: Vec<_> = others.iter().map(|path| read(path)).try_collect()?;
        let comparison = Comparison::new(&baseline, &others, self.max_regression);
        self.show(&comparison, self.open_page()?, loadtest::comparison_page)?;
        Ok(comparison.failures().map(|it| one_line(it)).join("\n"))
    }

    /// An earlier page stays as it is until there is a new one.
    fn open_page(&self) -> Result<Option<File>, Failure> {
        let Some(path) = &self.report else {
            return Ok(None);
        };
        let refuse = |why: &dyn Display| {
            Failure::usage(format!("cannot write --report {}: {why}", path.display()))
        };
        let real = path.canonicalize().ok();
        if real.is_some() && self.compare.iter().any(|it| it.canonicalize().ok() == real) {
            return Err(refuse(
                &"it is one of the reports to compare; name another file",
            ));
        }
        let file = File::options().append(true).create(true).open(path);
        file.map(Some).map_err(|error| refuse(&error))
    }

    fn show<T: Display + Serialize>(
        &self,
        result: &T,
        page: Option<File>,
        html: fn(&T) -> String,
    ) -> Result<(), Failure> {
        if let Some(mut page) = page {
            let written = page
                .set_len(0)
                .and_then(|()| page.write_all(html(result).as_bytes()));
            written.map_err(|error| Failure::job(format!("cannot write the --report: {error}")))?;
        }
        print(&match self.output {
            Output::Text => result.to_string(),
            Output::Json => serde_json::to_string_pretty(result).map_err(Failure::job)? + "\n",
        })
    }
}
