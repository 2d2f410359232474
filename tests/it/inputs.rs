//! What the Go controllers read, drover reads.
