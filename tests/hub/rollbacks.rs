//! Data that went back in time is not taken for new edits.
