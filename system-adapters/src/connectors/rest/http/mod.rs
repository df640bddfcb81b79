//! HTTP with one API. It knows nothing of the mirror, or of what morhub has written.

mod client;
mod oauth;
mod pace;
mod reply;
pub mod urls;

pub use client::{Client, Fault, Request, unless_later};
pub use reply::{Reply, plain_name};
