//! Where an API server is found.

use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Kubeconfig {
    /// `KUBECONFIG`, or else the pod's account.
    #[default]
    Inferred,
    InCluster,
    File(PathBuf),
    /// By kubectl's flags. What is left out is as in `Inferred`.
    Chosen {
        file: Option<PathBuf>,
        context: Option<String>,
        user: Option<String>,
    },
}
