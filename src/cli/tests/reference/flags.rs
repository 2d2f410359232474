//! drover's own flags come from clap, and the Go controllers' from their table.
#![cfg(feature = "sim")]

use clap::{Arg, CommandFactory, ValueEnum};
use itertools::Itertools;

use super::{assert_page, code, table};
use crate::api::Api;
use crate::cli::Command;
use crate::config::flags::names::{
    COMPANIONS, CONTROLLERS, Controller, KEYS, NEVER_IGNORED, OTHERS,
};

/// The commands that do something, each with its full name.
fn commands(parent: &clap::Command, prefix: &str) -> Vec<(String, clap::Command)> {
    let shown = parent.get_subcommands().filter(|it| !it.is_hide_set());
    Vec::from_iter(shown.flat_map(|command| {
        let name = format!("{prefix}{}", command.get_name());
        match command.has_subcommands() {
            true => commands(command, &format!("{name} ")),
            false => vec![(name, command.clone())],
        }
    }))
}

/// How it is written, its default, and its meaning.
fn describe(arg: &Arg) -> [String; 3] {
    let takes_value = arg.get_action().takes_values();
    let value = arg.get_value_names().filter(|_| takes_value);
    let usage = (arg.get_short().map(|it| format!("-{it},")).into_iter())
        .chain(arg.get_long().map(|it| format!("--{it}")))
        .chain(value.map(|names| names.iter().join(" ")))
        .join(" ");
    let defaults = arg.get_default_values().iter().map(|it| it.display());
    let default = (arg.get_env().map(|it| format!("${}", it.display())))
        .or(Some(defaults.format(",").to_string()).filter(|it| takes_value && !it.is_empty()));
    let choices = arg.get_possible_values();
    let choices = code(
        choices
            .iter()
            .filter(|_| takes_value)
            .map(|it| it.get_name()),
    );
    let help = arg.get_help().map(ToString::to_string);
    let meaning = help
        .into_iter()
        .chain([choices])
        .filter(|it| !it.is_empty());
    [
        code([usage]),
        code(default),
        meaning.format(": ").to_string(),
    ]
}

fn api_name(api: Api) -> String {
    api.to_possible_value().unwrap().get_name().to_owned()
}

fn defaults(controller: &Controller) -> String {
    code(controller.defaults.iter().flat_map(|it| it.lines()))
}

#[test]
fn the_page_has_every_command_and_flag() {
    let commands = commands(&Command::command(), "");
    let about = commands.iter().map(|(name, command)| {
        let operands = command
            .get_positionals()
            .map(|it| it.get_value_names().unwrap());
        let usage = [name.clone()]
            .into_iter()
            .chain(operands.flatten().map(ToString::to_string));
        [
            code([usage.format(" ")]),
            command.get_about().unwrap().to_string(),
        ]
    });
    let about = table(["Command", "What it does"], about);

    let arguments = commands.iter().flat_map(|(name, command)| {
        command
            .get_arguments()
            .map(move |arg| (describe(arg), name))
    });
    let arguments = Vec::from_iter(arguments.filter(|([.., meaning], _)| !meaning.is_empty()));
    let flags = arguments.iter().map(|(row, _)| row).unique().map(|row| {
        let mut users = arguments
            .iter()
            .filter(|(it, _)| it == row)
            .map(|(_, name)| name);
        let [usage, default, meaning] = row.clone();
        [users.join(", "), usage, default, meaning]
    });
    let flags = table(["Of", "Flag", "Default", "Meaning"], flags);

    let controllers = CONTROLLERS.iter().map(|controller| {
        let own = OTHERS
            .iter()
            .filter(|(_, api)| *api == Some(controller.api));
        let own = code(own.map(|(flag, _)| format!("--{flag}")));
        let program = controller
            .program
            .map(|it| format!("the program name `{it}`, "));
        let signs = program.unwrap_or_default() + &own;
        [api_name(controller.api), signs, defaults(controller)]
    });
    let companions = COMPANIONS.iter().map(|it| {
        let sign = format!("the program name `{}`", it.program.unwrap());
        [api_name(it.api), sign, defaults(it)]
    });
    let controllers = controllers.chain(companions);
    let controllers = table(["API", "Recognised by", "Defaults"], controllers);
    let keys = KEYS.iter().map(|(flag, key, api)| {
        let flag = format!("`--{}`", flag.replace(" and ", "` and `"));
        [flag, code([key]), api.map(api_name).unwrap_or_default()]
    });
    let keys = table(["Flag", "Key", "Also recognises"], keys);
    let own_keys = COMPANIONS.iter().flat_map(|it| it.keys);
    let own_keys = own_keys.map(|(flag, key)| format!("`--{flag}` (`{key}`)"));
    let own_keys = own_keys.format(", ");
    let refused = NEVER_IGNORED.iter().filter(|flag| **flag != "context");
    let refused = code(refused.map(|flag| format!("--{flag}")));

    let page = format!(
        r#"# Commands and flags

The exit code is 0 for success, 1 if the job failed, and 2 for bad usage or configuration.

{about}

{flags}

## In a Go controller's place

drover takes the arguments that OpenShift's operator, Gardener and the manifest of Cluster API's provider pass, with or without the word `run`. A flag outranks [the config file](configuration.md), which outranks the defaults below. A bad value exits with 2 and names its flag.

{controllers}

{keys}

- On OpenShift and Cluster API the Leases are in the pod's namespace. Election stays on if `--leader-elect` is left out.
- OpenShift's operator crosses the probes, so in its containers `/readyz` reports liveness and `/healthz` readiness. In `machineset-controller` both report liveness, as the operator swapped that one's in 4.18. No probe waits for a Lease.
- `machineset-controller` also takes {own_keys} and `--webhook-enabled=false`.
- Under the name `termination-handler`, drover runs the command of that name.
- `--metrics-bind-address` makes `metrics.insecure` default to `true`. The control kubeconfig defaults to the target's. `--watch-filter=X` adds `cluster.x-k8s.io/watch-filter=X` to the file's `act_on`.
- Any other flag, such as `--v`, `--feature-gates` or a worker count, is ignored with one line in the log. The exceptions are {refused}, which are refused, as is any unknown flag when drover runs in nobody's place."#
    );
    assert_page("flags", &page);
}
