//! drover as Gardener's sidecar, with gardenlet's command line and roles.
