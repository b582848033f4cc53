//! What a child is told: its named inputs, its prompt, and the manifest that records them.

mod inputs;
pub mod manifest;
pub mod prompt;

pub use inputs::{InputFile, Supplier};
