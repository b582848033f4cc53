//! What a child is told: its named inputs, its prompt, and the manifest that records them.

mod fork;
mod inherited;
mod inputs;
pub mod manifest;
pub mod prompt;

pub use fork::{Forking, Heritage, recap};
pub use inputs::{InputFile, Supplier};
