//! A missing table or system stops nothing else.
