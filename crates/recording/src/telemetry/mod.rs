//! A node's telemetry on disk.
