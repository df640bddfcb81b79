//! A write that the application does not keep is a problem.
