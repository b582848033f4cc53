//! Offshoot's integration tests, in one binary so that they link once.
//!
//! Tests that need more than Rust and git are `#[ignore]`d with the reason. `scripts/test` runs
//! them all.

#[macro_use]
mod support;

mod everyday;
mod real;
mod shell;
