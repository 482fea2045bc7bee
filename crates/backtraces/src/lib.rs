//! Reads what debuggers, py-spy and rocSHMEM's scripts print.
