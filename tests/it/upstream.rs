//! Upstream's sample manifests, from apply to VMs and back.
