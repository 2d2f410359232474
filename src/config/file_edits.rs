//! Notices when the config file changes.

use std::path::Path;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::signal::unix::Signal;
use tokio::time::sleep;
use tracing::warn;

use super::file::{ConfigError, ConfigFile};
use super::flags::Flags;
use super::reload::Edit;

/// Comparing content sees edits, renames and a ConfigMap's symlink swap alike.
const POLL: Duration = Duration::from_secs(1);
/// Half a file can be valid TOML, so new content must read the same twice, this far apart.
const SETTLE: Duration = Duration::from_millis(200);

type Content = Result<ConfigFile, ConfigError>;

/// What `file` and `flags` say after each change, and after each SIGHUP.
pub fn file_edits(
    file: Option<ConfigFile>,
    flags: Flags,
    mut hangups: Signal,
) -> BoxStream<'static, Edit> {
    let Some(file) = file.filter(|file| file.path.is_file()) else {
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                warn!("nothing to reload: --config names no regular file");
            }
        });
        return stream::pending().boxed();
    };
    let at_start = (file.path.clone(), Ok(file), hangups);
    let contents = stream::unfold(at_start, async |(path, last, mut hangups)| {
        let content = next(&path, &last, &mut hangups).await;
        Some((content.clone(), (path, content, hangups)))
    });
    (contents.map(move |content| flags.over(Some(&content?.edited()?)))).boxed()
}

async fn next(path: &Path, last: &Content, hangups: &mut Signal) -> Content {
    loop {
        let asked = tokio::select! {
            Some(()) = hangups.recv() => true,
            () = sleep(POLL) => false,
        };
        let content = read(path).await;
        if asked || content != *last {
            sleep(SETTLE).await;
            if read(path).await == content {
                return content;
            }
        }
    }
}

async fn read(path: &Path) -> Content {
    let owned = path.to_owned();
    let content = tokio::task::spawn_blocking(move || ConfigFile::read(&owned)).await;
    content.unwrap_or_else(|error| Err(ConfigError::of_file(path, error)))
}
