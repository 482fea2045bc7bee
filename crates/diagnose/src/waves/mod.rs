//! What AMD's waves wait for.
