//! What is saved stays saved, and says when it was written.
