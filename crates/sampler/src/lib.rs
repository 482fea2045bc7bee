//! The node sampler: one process for each node and job. `docs/telemetry.md` describes it.
