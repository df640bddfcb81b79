//! An erasure outlasts restores, and reaches every copy.
