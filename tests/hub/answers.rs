//! An answer to a problem covers what was shown, and no more.
