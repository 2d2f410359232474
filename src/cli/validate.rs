//! `drover validate` and `drover config`, which need no cluster.

use std::path::PathBuf;

use super::failure::Failure;
use super::output::{Output, print};
use crate::tools::validate;

const DEFAULT_CONFIG: &str = include_str!("../../config/drover.toml");

#[derive(clap::Args)]
pub struct Arguments {
    /// YAML or JSON files, folders to search for them, or - for the standard input
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// List every fault of a config file, and the limits that cannot take effect
    Check {
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Print a config file with every key, its default and a comment
    Default,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let report = validate::manifests(&arguments.paths).map_err(Failure::usage)?;
    arguments.output.report(&report)
}

pub fn config(command: &ConfigCommand) -> Result<(), Failure> {
    match command {
        ConfigCommand::Check { file, output } => {
            output.report(&validate::config(file).map_err(Failure::usage)?)
        }
        ConfigCommand::Default => print(DEFAULT_CONFIG),
    }
}
