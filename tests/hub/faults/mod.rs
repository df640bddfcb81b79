//! Separate processes, while everything around them fails.
