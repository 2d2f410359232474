//! The limits that keep a small file from growing large, and why a file is not checked.

use crate::model::Fault;

pub const MAX_FILE_MIB: u64 = 32;
pub const MAX_DEPTH: usize = 64;
/// Keys and values in one file, with aliases expanded.
pub const MAX_NODES: usize = 4_000_000;
/// Keys and values in an object that is read whole.
pub const MAX_OBJECT_NODES: usize = 100_000;
/// What the aliases of one document may expand to.
pub const MAX_ALIASED: usize = 100_000;
pub const MAX_TEXT_MIB: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("is larger than {MAX_FILE_MIB} MiB, the limit for one file; split it")]
    TooLarge,
    #[error("is not text; save it as UTF-8")]
    NotText,
    #[error("is nested more than {MAX_DEPTH} deep, which is the limit")]
    TooDeep,
    #[error("has more than {MAX_NODES} keys and values, the limit for one file; split it")]
    TooManyNodes,
    #[error(
        "its aliases expand past the limit of {MAX_ALIASED} values or {MAX_TEXT_MIB} MiB; use fewer"
    )]
    TooManyAliases,
    #[error("not valid YAML or JSON: {cause:.200}{hint}")]
    Syntax { cause: String, hint: &'static str },
    #[error("{1}")]
    AtLine(Option<u64>, Box<Self>),
    #[error("a Template cannot be processed: {0}")]
    InTemplate(Box<Self>),
    #[error("its parameters or labels exceed {MAX_OBJECT_NODES} values")]
    TooManyParameters,
    #[error("{}", Fault::list(.0))]
    InvalidParameters(Vec<Fault>),
    #[error("its parameters do not fit where they are used")]
    MisplacedParameters,
    #[error("it grows past {MAX_TEXT_MIB} MiB")]
    ExpandsTooFar,
}
