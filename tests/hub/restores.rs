//! Backups, and restored applications and stores.
