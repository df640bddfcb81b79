//! A remote reply is believed only as far as it has been shown to be true.
