//! From the paths on the command line to the text of each file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::config::decode;

const MAX_MIB: u64 = 32;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const STDIN: &str = "-";

/// A path that names nothing to check.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct PathError {
    path: PathBuf,
    problem: String,
}

fn refuse(path: &Path, problem: impl ToString) -> PathError {
    PathError {
        path: path.to_owned(),
        problem: problem.to_string(),
    }
}

fn is_folder(path: &Path) -> Result<bool, PathError> {
    match fs::metadata(path) {
        Ok(found) => Ok(found.is_dir()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(refuse(path, "no such file")),
        Err(error) => Err(refuse(path, error)),
    }
}

pub fn require_file(path: &Path) -> Result<(), PathError> {
    match is_folder(path)? {
        true => Err(refuse(path, "is a folder; name the file in it")),
        false => Ok(()),
    }
}

pub fn gather(paths: &[PathBuf]) -> Result<Vec<PathBuf>, PathError> {
    let mut files = Vec::new();
    for path in paths {
        if path == STDIN || !is_folder(path)? {
            files.push(path.clone());
            continue;
        }
        let found = search(path)?;
        if found.is_empty() {
            return Err(refuse(path, "has no .yaml, .yml or .json file"));
        }
        files.extend(found);
    }
    Ok(files)
}

/// Leaves out what is hidden, and links to folders, which may lead in circles.
fn search(root: &Path) -> Result<Vec<PathBuf>, PathError> {
    let (mut files, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).map_err(|error| refuse(&folder, error))? {
            let entry = entry.map_err(|error| refuse(&folder, error))?;
            let path = entry.path();
            let extension = path.extension().unwrap_or_default();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            } else if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
                // A broken link is reported. A pipe would never end.
                && fs::metadata(&path).ok().is_none_or(|found| found.is_file())
            {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}

pub fn name(path: &Path) -> String {
    match path == STDIN {
        true => "(stdin)".to_owned(),
        false => path.display().to_string(),
    }
}

pub fn read(path: &Path) -> Result<String, String> {
    let (most, mut bytes) = (MAX_MIB << 20, Vec::new());
    let read = match path == STDIN {
        true => io::stdin().take(most + 1).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes)),
    };
    if read.map_err(|error| format!("cannot be read: {error}"))? as u64 > most {
        return Err(format!(
            "is larger than {MAX_MIB} MiB, the limit for one file; split it"
        ));
    }
    decode(&bytes).ok_or_else(|| "is not text; save it as UTF-8".to_owned())
}
