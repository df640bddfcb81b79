//! A system is synced only where it is known to be, and only while it is installed.
