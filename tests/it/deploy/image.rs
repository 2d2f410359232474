//! The image's files, put together by the Dockerfile's own steps, and each command run from them.
//! No container runtime is needed, so the base image and the static link are left untried.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;

use drover::sim::process::Process;
use tokio::net::TcpListener;

use super::*;

/// A user and a group.
type User = (u32, u32);

const ROOT: User = (0, 0);
const NONROOT: User = (65532, 65532);
/// OpenShift gives each namespace such a user, whom no image knows.
const ASSIGNED: User = (1_000_650_000, 0);

const OPERATOR: &str = "--logtostderr=true --v=3 --leader-elect=true --namespace=machines \
    --health-addr=0 --metrics-bind-address=0";
const SIDECAR: &str =
    "--machine-drain-timeout=2h --namespace=machines --address=127.0.0.1 --port=0";
const CAPG: &str = "--leader-elect --health-addr=0 --diagnostics-address=127.0.0.1:0";

/// The command (empty for the entry point), its flags, the user that its pod names, and the user
/// who owns its credentials.
const PODS: [(&str, &[&str], Option<User>, User); 9] = [
    (
        "/machine-controller-manager",
        &[OPERATOR],
        Some(ASSIGNED),
        ASSIGNED,
    ),
    (
        "/machineset-controller",
        &[OPERATOR, "--webhook-enabled=false"],
        Some(ASSIGNED),
        ASSIGNED,
    ),
    (
        "/nodelink-controller",
        &[OPERATOR],
        Some(ASSIGNED),
        ASSIGNED,
    ),
    (
        "/machine-healthcheck",
        &[OPERATOR],
        Some(ASSIGNED),
        ASSIGNED,
    ),
    (
        "/termination-handler",
        &["--logtostderr=true --node-name=a"],
        None,
        ROOT,
    ),
    ("", &[SIDECAR], None, NONROOT),
    ("./machine-controller", &[SIDECAR], None, NONROOT),
    ("", &[CAPG], Some(NONROOT), NONROOT),
    ("/manager", &[CAPG], Some(NONROOT), NONROOT),
];

struct Image {
    scratch: Scratch,
    /// The last stage's instructions that copy nothing, such as `USER`.
    settings: Vec<(String, String)>,
}

impl Image {
    fn assemble() -> Self {
        let scratch = Scratch::new().unwrap();
        fs::set_permissions(scratch.path(""), Permissions::from_mode(0o755)).unwrap();
        let shell = |folder: &Path, script: &str| {
            // The build of the tests stands in for the release build.
            let cargo = r#"cargo() { mkdir -p target/any/release && ln -sf "$BUILT" target/any/release/drover; }"#;
            let mut shell = Command::new("sh");
            shell.args(["-ec", &format!("umask 022; {cargo}\n{script}")]);
            shell.env("BUILT", crate::support::drover());
            shell.env("CONTEXT", repository("")).current_dir(folder);
            assert!(shell.status().unwrap().success(), "{script}");
        };
        shell(&scratch.path(""), "mkdir build root");
        let (mut folder, mut settings) = (scratch.path(""), Vec::new());
        let (dockerfile, ignored) = (
            read("Dockerfile").replace("\\\n", " "),
            read(".dockerignore"),
        );
        for (verb, rest) in dockerfile.lines().filter_map(|line| line.split_once(' ')) {
            match (verb, &Vec::from_iter(rest.split_whitespace())[..]) {
                ("FROM", [_, "AS", "build"]) => folder = scratch.path("build"),
                ("FROM", [_]) => (folder, settings) = (scratch.path("root"), Vec::new()),
                ("WORKDIR", [path]) => {
                    shell(&folder, &format!("mkdir -p .{path}"));
                    folder.push(format!(".{path}"));
                    settings.push((verb.into(), rest.into()));
                }
                ("COPY", ["--from=build", from, to]) => {
                    shell(&folder, &format!("cp -Ppl -R ../build{from}. .{to}"));
                }
                ("COPY", [sources @ .., to]) => {
                    for from in sources {
                        let is_let_in = ignored.lines().any(|line| line == format!("!{from}"));
                        assert!(is_let_in, ".dockerignore leaves out {from}");
                        let content = if repository(from).is_dir() { "/." } else { "" };
                        let copy = format!(r#"cp -R "$CONTEXT/{from}{content}" {to}"#);
                        shell(&folder, &format!("mkdir -p {to}; {copy}"));
                    }
                }
                ("RUN", _) => shell(&folder, rest),
                ("ARG" | "USER" | "ENTRYPOINT", _) => settings.push((verb.into(), rest.into())),
                ("#" | "ENV" | "LABEL", _) => {}
                _ => panic!("this test cannot carry out {verb} {rest}"),
            }
        }
        Self { scratch, settings }
    }

    fn setting(&self, verb: &str) -> &str {
        let found = self.settings.iter().find(|(set, _)| set == verb);
        &found.unwrap_or_else(|| panic!("there is no {verb}")).1
    }

    /// As built with this value of the argument `USER`.
    fn user(&self, argument: Option<&str>) -> User {
        let usual = self.setting("ARG").strip_prefix("USER=").unwrap();
        let both = self
            .setting("USER")
            .replace("${USER}", argument.unwrap_or(usual));
        let (user, group) = both.split_once(':').unwrap();
        (user.parse().unwrap(), group.parse().unwrap())
    }

    /// Starts a command as a container runtime would, and waits until it calls the API server.
    /// With `users`, it runs as the first, and only the second can read the kubeconfig.
    async fn start(&self, command: &str, flags: &[&str], users: Option<(User, User)>) {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", server.local_addr().unwrap());
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": url}}],
            "users": [{"name": "a", "user": {}}],
        });
        let kubeconfig = self.scratch.write("kubeconfig", kubeconfig.to_string());
        let kubeconfig = kubeconfig.unwrap();
        fs::set_permissions(&kubeconfig, Permissions::from_mode(0o600)).unwrap();

        let [entry]: [String; 1] = serde_json::from_str(self.setting("ENTRYPOINT")).unwrap();
        let name = if command.is_empty() { &entry } else { command };
        let folder = self
            .scratch
            .path(&format!("root{}", self.setting("WORKDIR")));
        let program = match name.starts_with('/') {
            true => self.scratch.path(&format!("root{name}")),
            false => folder.join(name),
        };
        let log = self.scratch.path("log");
        let _ = fs::remove_file(&log);
        let process = Process::spawn(program, &log, |run| {
            run.env_clear().env("KUBECONFIG", &kubeconfig);
            run.env("DROVER_METADATA_ENDPOINT", &url);
            if let Some(((user, group), (reader, _))) = users {
                chown(&kubeconfig, Some(reader), None).unwrap();
                run.uid(user).gid(group);
            }
            let flags = flags.iter().flat_map(|flags| flags.split_whitespace());
            run.args(flags).current_dir(&folder)
        });
        let mut process = process.unwrap();
        let call = tokio::time::timeout(std::time::Duration::from_mins(1), server.accept());
        let call = tokio::select! {
            call = call => call.ok(),
            _ = process.exited() => None,
        };
        assert!(call.is_some(), "{name} {flags:?}: {}", process.log());
    }
}

#[tokio::test]
async fn each_command_of_the_image_starts_with_its_pods_flags() {
    let image = Image::assemble();
    let files = fs::read_dir(image.scratch.path("root")).unwrap();
    let files: BTreeSet<_> = files.map(|file| file.unwrap().file_name()).collect();
    let names = PODS.map(|(command, ..)| Path::new(command).file_name());
    let names = names.map(|name| name.unwrap_or("drover".as_ref()).to_owned());
    assert_eq!(files, BTreeSet::from(names));
    for (command, flags, ..) in PODS {
        image.start(command, flags, None).await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn as_root_each_command_starts_as_its_pods_user() {
    let image = Image::assemble();
    for (command, flags, named, owner) in PODS {
        let argument = (owner == ROOT).then_some("0");
        let users = (named.unwrap_or(image.user(argument)), owner);
        image.start(command, flags, Some(users)).await;
    }
}
