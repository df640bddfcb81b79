//! What one row or statement meets in a database stops nothing else.
