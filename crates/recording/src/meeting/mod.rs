//! The files through which the watchers of one job meet.
