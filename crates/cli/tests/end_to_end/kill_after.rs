//! `--kill-after` ends a stuck job, and nothing else.
