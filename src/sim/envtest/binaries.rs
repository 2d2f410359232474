//! Finds etcd and kube-apiserver, or installs them into drover's cache.

use std::env;
use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::download::Archive;
use crate::sim::process::Process;
use crate::sim::{Context, Error, Result};

const CONDA_TOOLS: [&str; 3] = ["micromamba", "mamba", "conda"];
const CONDA_PACKAGES: [&str; 3] = ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"];
const CACHED: &str = "kubernetes-1.34";
/// Written last, so that an interrupted install is never taken for a whole one.
const COMPLETE: &str = ".complete";

#[derive(Clone, Debug)]
pub struct Binaries {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    /// The one beside kube-apiserver, if any.
    pub kubectl: Option<PathBuf>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Assets,
    Path,
    Cache,
    Conda(&'static str),
    Envtest,
}

impl Binaries {
    /// The first call on a new machine downloads them.
    pub async fn find() -> Result<Self> {
        Search::from_environment().run().await
    }

    /// Another program that tests need: the one on `PATH`, or else that of a conda-forge package.
    pub async fn other(name: &str, package: &str) -> Result<PathBuf> {
        let search = Search::from_environment();
        if let Some(found) = program(name, &search.path) {
            return Ok(found);
        }
        let action = format!("find {name}");
        let cache = search.cache.ok_or("set HOME or XDG_CACHE_HOME");
        let cache = cache.cannot(&action)?;
        let _lock = lock(&cache).await?;
        let prefix = cache.join(package.replace('=', "-"));
        if !prefix.join(COMPLETE).exists() {
            let mut tools = CONDA_TOOLS.iter();
            let tool = tools.find_map(|tool| program(tool, &search.path));
            let tool = tool.ok_or("put it or micromamba on PATH").cannot(&action)?;
            let _ = fs::remove_dir_all(&prefix);
            conda_install(&tool, &prefix, &[package]).await?;
            fs::write(prefix.join(COMPLETE), "").cannot("write to the cache")?;
        }
        Ok(prefix.join("bin").join(name))
    }

    fn within(folders: &[PathBuf], source: Source) -> Option<Self> {
        let api_server = program("kube-apiserver", folders)?;
        Some(Self {
            etcd: program("etcd", folders)?,
            kubectl: which::which(api_server.with_file_name("kubectl")).ok(),
            api_server,
            source,
        })
    }
}

impl fmt::Display for Binaries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folder = self.api_server.parent().unwrap_or(&self.api_server);
        write!(f, "etcd and kube-apiserver from {} ", folder.display())?;
        match self.source {
            Source::Assets => write!(f, "(KUBEBUILDER_ASSETS)"),
            Source::Path => write!(f, "(PATH)"),
            Source::Cache => write!(f, "(drover's cache)"),
            Source::Conda(tool) => write!(f, "(just installed by {tool})"),
            Source::Envtest => write!(f, "(just unpacked from the envtest archive)"),
        }
    }
}

fn program(name: &str, folders: &[PathBuf]) -> Option<PathBuf> {
    folders
        .iter()
        .find_map(|folder| which::which(folder.join(name)).ok())
}

/// The places to look, in order.
pub(super) struct Search {
    pub assets: Option<PathBuf>,
    pub path: Vec<PathBuf>,
    pub cache: Option<PathBuf>,
    pub archive: Option<Archive>,
}

impl Search {
    fn from_environment() -> Self {
        let variable = |name| env::var_os(name).filter(|value: &OsString| !value.is_empty());
        let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
        let caches = caches.or_else(|| Some(env::home_dir()?.join(".cache")));
        Self {
            assets: variable("KUBEBUILDER_ASSETS").map(PathBuf::from),
            path: env::split_paths(&variable("PATH").unwrap_or_default()).collect(),
            cache: caches.map(|caches| caches.join("drover")),
            archive: Archive::official(),
        }
    }

    pub async fn run(&self) -> Result<Binaries> {
        if let Some(assets) = &self.assets {
            return Binaries::within(std::slice::from_ref(assets), Source::Assets).ok_or_else(|| {
                Error(format!(
                    "KUBEBUILDER_ASSETS is {}, which lacks an executable etcd or kube-apiserver; \
                     correct it, or unset it to have them installed",
                    assets.display()
                ))
            });
        }
        if let Some(found) = Binaries::within(&self.path, Source::Path) {
            return Ok(found);
        }
        let cache = self.cache.as_ref().ok_or("set HOME or XDG_CACHE_HOME");
        let cache = cache.cannot("choose a cache folder")?;
        let _lock = lock(cache).await?;
        let prefix = cache.join(CACHED);
        match Binaries::within(&[prefix.join("bin")], Source::Cache) {
            Some(found) if prefix.join(COMPLETE).exists() => Ok(found),
            _ => self.install(&prefix).await,
        }
    }

    async fn install(&self, prefix: &Path) -> Result<Binaries> {
        let mut failures = Vec::new();
        for source in CONDA_TOOLS
            .map(Source::Conda)
            .into_iter()
            .chain([Source::Envtest])
        {
            let _ = fs::remove_dir_all(prefix);
            let installed = match (source, &self.archive) {
                (Source::Conda(tool), _) => match program(tool, &self.path) {
                    Some(tool) => conda_install(&tool, prefix, &CONDA_PACKAGES).await,
                    None => continue,
                },
                (_, Some(archive)) => archive.unpack_into(&prefix.join("bin")).await,
                (_, None) => Err(Error(
                    "there is no envtest archive for this platform".into(),
                )),
            };
            match installed.map(|()| Binaries::within(&[prefix.join("bin")], source)) {
                Ok(Some(found)) => {
                    fs::write(prefix.join(COMPLETE), "").cannot("write to the cache")?;
                    return Ok(found);
                }
                Ok(None) => failures.push("an install ended without both programs".into()),
                Err(Error(failure)) => failures.push(failure),
            }
        }
        Err(Error(format!(
            "cannot install etcd and kube-apiserver; put both on PATH, or in a folder named by \
             KUBEBUILDER_ASSETS\n{}",
            failures.join("\n")
        )))
    }
}

/// Held until the file is dropped. Other processes and threads may want the same install.
async fn lock(cache: &Path) -> Result<File> {
    let action = format!("lock the cache {}", cache.display());
    fs::create_dir_all(cache).cannot(&action)?;
    let file = File::create(cache.join("lock")).cannot(&action)?;
    loop {
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => tokio::time::sleep(super::POLL).await,
            outcome => return outcome.map(|()| file).cannot(&action),
        }
    }
}

async fn conda_install(tool: &Path, prefix: &Path, packages: &[&str]) -> Result<()> {
    let log = prefix.with_file_name("install.log");
    let _ = fs::remove_file(&log);
    let mut install = Process::spawn(tool, &log, |command| {
        command
            .args([
                "create",
                "--yes",
                "--override-channels",
                "-c",
                "conda-forge",
                "-p",
            ])
            .arg(prefix)
            .args(packages)
    })?;
    if install.exited().await.success() {
        Ok(())
    } else {
        Err(install.failure("failed"))
    }
}
