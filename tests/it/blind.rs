//! drover knows when its watches are stale.
