//! The command line. Exit codes: 0 success, 1 the job failed, 2 bad usage or configuration.

mod api_filter;
mod failure;
mod inspect;
mod invocation;
#[cfg(feature = "sim")]
mod loadtest;
mod output;
mod rollout;
mod run;
#[cfg(feature = "sim")]
mod sandbox;
#[cfg(feature = "sim")]
mod simtest;
#[cfg(feature = "sim")]
mod simulate;
mod stop;
mod termination_handler;
#[cfg(test)]
mod tests;
mod validate;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::failure::Failure;

/// A Kubernetes machine controller: Machine objects in, cloud VMs out.
#[derive(Parser)]
#[command(name = "drover", version)]
enum Command {
    /// Manage the Machines of the cluster in KUBECONFIG, or of the cluster that drover runs in
    Run(run::Arguments),
    /// On a spot Node, turn the cloud's termination notice into the condition Terminating
    TerminationHandler(termination_handler::Arguments),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// List the faults of manifests, and the fields that would be ignored. Needs no cluster
    Validate(validate::Arguments),
    /// Check a config file, or print the default one
    #[command(subcommand)]
    Config(validate::ConfigCommand),
    /// Check that drover could take over: CRDs, permissions, Leases, Secrets and a dry-run create
    Preflight(inspect::Preflight),
    /// List the stuck Machines, or show one beside its VM and Node, with the way out of each wait
    Explain(inspect::Explain),
    /// List orphan, duplicate and missing VMs, Nodes without a Machine, stuck deletions and drifted Machines
    Audit(inspect::Audit),
    /// Follow, pause, resume, restart or plan the rolling update of an OpenShift MachineSet
    #[command(subcommand)]
    Rollout(Box<rollout::Command>),
    /// Serve the Kubernetes API without its infrastructure machines, as a sidecar of Cluster API's Go provider
    ApiFilter(api_filter::Arguments),
    /// Try drover on this computer, with a real API server and a simulated cloud
    #[cfg(feature = "sim")]
    Sandbox(sandbox::Arguments),
    /// Measure a controller on a local API server and a simulated cloud
    #[cfg(feature = "sim")]
    Loadtest(Box<loadtest::Arguments>),
    /// Run drover against faults and edits, on simulated time, from a seed
    #[cfg(feature = "sim")]
    Simtest(simtest::Arguments),
    /// Print the address and keys of a simulated cloud as JSON, and serve until stdin closes
    #[cfg(feature = "sim")]
    #[command(hide = true)]
    Simulate(simulate::Arguments),
}

/// Runs the `drover` command with the arguments of this process.
pub fn main() -> ExitCode {
    let (arguments, flags) = invocation::read(std::env::args_os());
    let outcome = match Command::parse_from(arguments) {
        Command::Run(arguments) => run::run(arguments, flags),
        Command::TerminationHandler(arguments) => termination_handler::run(arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "drover", &mut script);
            io::stdout().write_all(&script).map_err(Failure::job)
        }
        Command::Validate(arguments) => validate::run(&arguments),
        Command::Preflight(arguments) => inspect::preflight(&arguments),
        Command::Explain(arguments) => inspect::explain(&arguments),
        Command::Audit(arguments) => inspect::audit(&arguments),
        Command::Rollout(command) => rollout::run(*command),
        Command::ApiFilter(arguments) => api_filter::run(&arguments),
        Command::Config(command) => validate::config(&command),
        #[cfg(feature = "sim")]
        Command::Sandbox(arguments) => sandbox::run(arguments),
        #[cfg(feature = "sim")]
        Command::Loadtest(arguments) => loadtest::run(&arguments),
        #[cfg(feature = "sim")]
        Command::Simtest(arguments) => simtest::run(&arguments),
        #[cfg(feature = "sim")]
        Command::Simulate(arguments) => simulate::run(arguments),
    };
    let Err(Failure { message, code }) = outcome else {
        return ExitCode::SUCCESS;
    };
    for line in message.lines() {
        // With stderr closed, the exit code is all that can be said.
        let _ = writeln!(io::stderr(), "error: {line}");
    }
    ExitCode::from(code)
}
