//! No single value or request blocks those behind it.
