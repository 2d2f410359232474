//! From the paths on the command line to the text of each file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::error::{FileError, MAX_FILE_MIB};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
pub const STDIN: &str = "-";

/// A path that names nothing to check.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("{0}: no such file")]
    Missing(PathBuf),
    #[error("{0}: is a folder; name the file in it")]
    Folder(PathBuf),
    #[error("{0}: has no .yaml, .yml or .json file")]
    NoManifests(PathBuf),
    #[error("{0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("{0}: {1}")]
    Unusable(PathBuf, String),
}

pub fn is_folder(path: &Path) -> Result<bool, PathError> {
    let found = fs::metadata(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => PathError::Missing(path.into()),
        _ => PathError::Io(path.into(), error),
    });
    Ok(found?.is_dir())
}

/// The path itself, or the manifests in that folder. What is hidden is left out, and so are links to
/// folders, which may lead in circles.
pub fn search(root: &Path) -> Result<Vec<PathBuf>, PathError> {
    if root == STDIN || !is_folder(root)? {
        return Ok(vec![root.into()]);
    }
    let is_shown = |entry: &DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let (walk, mut files) = (WalkDir::new(root).min_depth(1).sort_by_file_name(), vec![]);
    for entry in walk.into_iter().filter_entry(is_shown) {
        let path = entry.map(DirEntry::into_path).map_err(|error| {
            let path = error.path().unwrap_or(root).to_owned();
            let cause = error.into_io_error();
            PathError::Io(path, cause.unwrap_or(io::ErrorKind::Other.into()))
        })?;
        let extension = path.extension().unwrap_or_default();
        if EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it))
            // A broken link is reported. A pipe would never end.
            && fs::metadata(&path).ok().is_none_or(|found| found.is_file())
        {
            files.push(path);
        }
    }
    match files.is_empty() {
        true => Err(PathError::NoManifests(root.into())),
        false => Ok(files),
    }
}

pub fn read(path: &Path) -> Result<String, FileError> {
    let (most, mut bytes) = (MAX_FILE_MIB << 20, Vec::new());
    let length = match path == STDIN {
        true => io::stdin().take(most + 1).read_to_end(&mut bytes)?,
        false => File::open(path)?.take(most + 1).read_to_end(&mut bytes)?,
    };
    if length as u64 > most {
        return Err(FileError::TooLarge);
    }
    crate::config::decode(&bytes).ok_or(FileError::NotText)
}
