//! The Kubernetes project's archive of etcd, kube-apiserver and kubectl.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use flate2::read::GzDecoder;
use sha2::{Digest, Sha512};

use crate::sim::{Context, Error, Result};

const RELEASES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
const RELEASE: &str = "envtest-v1.34.1";
const SHA512: [(&str, &str); 4] = [
    (
        "darwin-amd64",
        "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
    ),
    (
        "darwin-arm64",
        "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
    ),
    (
        "linux-amd64",
        "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
    ),
    (
        "linux-arm64",
        "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
    ),
];
const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];

pub(super) struct Archive {
    pub url: String,
    pub sha512: String,
}

impl Archive {
    /// The archive for this platform, if there is one.
    pub fn official() -> Option<Self> {
        let platform = format!("{OS}-{ARCH}")
            .replace("macos", "darwin")
            .replace("x86_64", "amd64")
            .replace("aarch64", "arm64");
        let (_, sha512) = SHA512.into_iter().find(|(name, _)| *name == platform)?;
        Some(Self {
            url: format!("{RELEASES}/{RELEASE}/{RELEASE}-{platform}.tar.gz"),
            sha512: sha512.into(),
        })
    }

    pub async fn unpack_into(&self, folder: &Path) -> Result<()> {
        let archive = self
            .download()
            .await
            .cannot(format!("download {}", self.url))?;
        if hex::encode(Sha512::digest(&archive)) != self.sha512 {
            return Err(Error(format!(
                "{} does not match its SHA-512 checksum",
                self.url
            )));
        }
        unpack(&archive, folder).cannot(format!("unpack {}", self.url))
    }

    async fn download(&self) -> reqwest::Result<Vec<u8>> {
        crate::cloud::http::install_crypto();
        // Not the drivers' client: release downloads are redirected.
        let client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(30))
            .read_timeout(Duration::from_secs(60))
            .build()?;
        let reply = client.get(&self.url).send().await?.error_for_status()?;
        Ok(reply.bytes().await?.into())
    }
}

fn unpack(archive: &[u8], folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(name) = PROGRAMS.into_iter().find(|name| path.ends_with(name)) {
            entry.unpack(folder.join(name))?;
        }
    }
    Ok(())
}
