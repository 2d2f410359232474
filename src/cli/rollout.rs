//! `drover rollout`, for OpenShift's MachineSets.

use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use super::failure::Failure;
use super::inspect::Common;
use super::output::Output;
use crate::api::openshift::machine_set::MachineSet;
use crate::config::Api;
use crate::model::Object;
use crate::telemetry::logs::one_line;
use crate::tools::Namespaces::AsKubectl;
use crate::tools::rollout::{self, Change, Edit, Status, Wait};
use crate::tools::{Report, Session, ToolError, validate};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Follow a MachineSet's rolling update until it is complete or has stalled
    Status {
        #[command(flatten)]
        target: Target,
        /// With false, print where it stands and exit
        #[arg(short, long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set)]
        watch: bool,
        /// How long to follow it; 0s is no limit
        #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// Stop a MachineSet from replacing more Machines
    Pause(Target),
    /// Let a paused MachineSet go on
    Resume(Target),
    /// Replace all of a MachineSet's Machines, though its template is the same
    Restart(Target),
    /// Show which Machines an edit of a MachineSet would replace. Changes nothing
    Plan {
        /// The MachineSet's name. With no edit, the plan is for the set as it is
        #[arg(required_unless_present = "filename")]
        set: Option<String>,
        /// The edited manifests: YAML or JSON files, folders, or - for the standard input
        #[arg(short, long, value_name = "FILE", conflicts_with_all = ["set", "patch"])]
        filename: Vec<PathBuf>,
        /// The edit as a JSON merge patch, which the API server tries in a dry run
        #[arg(short, long, value_name = "JSON", value_parser = json_object)]
        patch: Option<Value>,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The MachineSet's name
    set: String,
    #[command(flatten)]
    common: Common,
}

pub fn run(command: Command) -> Result<(), Failure> {
    let change = |Target { set, common }, change| {
        on_openshift(common, async |it| rollout::change(it, &set, change).await)
    };
    match command {
        Command::Pause(target) => change(target, Change::Pause),
        Command::Resume(target) => change(target, Change::Resume),
        Command::Restart(target) => change(target, Change::Restart),
        Command::Status {
            target,
            watch,
            timeout,
        } => {
            let wait = match watch {
                true => Wait::UntilEnd(Some(timeout).filter(|it| !it.is_zero())),
                false => Wait::No,
            };
            let mut display = Display::new(target.common.output.clone());
            let show = move |status: &Status| display.show(status);
            on_openshift(target.common, async |it| {
                rollout::status(it, &target.set, wait, show).await
            })
        }
        Command::Plan {
            set,
            filename,
            patch,
            common,
        } => {
            let edit = match &set {
                Some(name) => Edit::Patch(name, patch.as_ref()),
                None => Edit::Manifests(
                    validate::sound_objects(&filename, MachineSet::RESOURCE)
                        .map_err(Failure::usage)?,
                ),
            };
            on_openshift(common, async |it| rollout::plan(it, edit).await)
        }
    }
}

fn on_openshift<R: Report>(
    mut common: Common,
    command: impl AsyncFnOnce(&Session) -> Result<R, ToolError>,
) -> Result<(), Failure> {
    if *common.cluster.api.get_or_insert(Api::Openshift) != Api::Openshift {
        let problem = "only OpenShift's MachineSets are rolled by drover; the other APIs have MachineDeployments";
        return Err(Failure::usage(problem));
    }
    // No cloud is asked.
    common.run(None, AsKubectl, Duration::ZERO, command)
}

/// A bar on a terminal, and otherwise a line for each change.
struct Display {
    bar: Option<ProgressBar>,
    output: Output,
    last: String,
}

impl Display {
    fn new(output: Output) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {elapsed} {wide_msg}");
        let bar = style.ok().filter(|_| stderr().is_terminal());
        Self {
            bar: bar.map(|it| {
                ProgressBar::new(1)
                    .with_style(it)
                    .with_finish(ProgressFinish::AndClear)
            }),
            output,
            last: String::new(),
        }
    }

    fn show(&mut self, status: &Status) {
        let (line, progress) = (one_line(&status.line()), &status.progress);
        match &self.bar {
            Some(bar) => {
                bar.set_length(progress.replicas as u64);
                bar.set_position(progress.updated as u64);
                bar.set_message(one_line(&progress.message));
            }
            None if line != self.last => self.output.note(&line),
            None => {}
        }
        self.last = line;
    }
}

fn json_object(text: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str(text).map(Value::Object)
}
