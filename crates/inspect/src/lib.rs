//! Looks at live processes without disturbing them.
