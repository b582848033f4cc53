//! What callers send and get back, and the checked plan that a spawn becomes.

pub mod arguments;
mod coverage;
mod globs;
mod plan;
pub mod replies;
pub mod schema;
mod spawn;
pub mod validate;
pub mod workflow;

pub use globs::Globs;
pub use plan::{Budget, Caps, Given, Plan};
pub use spawn::{Fork, Inherit, Inputs, MoreInputs, SpawnArgs, Speaker, Utterance};
