//! What the released versions have stored opens whole, and goes on.
