//! Runs a job as if nothing stood between it and its caller.
