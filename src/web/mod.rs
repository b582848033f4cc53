//! The web edge: the guarded listener, and the live page.

mod listener;
pub mod page;

pub use listener::Listener;
