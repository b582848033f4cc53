//! Offshoot runs child agents in sandboxed worktrees and reports what it observed of them.
//!
//! `docs/architecture.md` follows one child through these modules.

pub mod cli;

mod agents;
mod backend;
mod cleanup;
mod context;
mod evidence;
mod git;
mod host;
mod install;
mod lint;
mod mcp;
mod merge;
mod os;
mod project;
mod refusal;
mod request;
mod role;
mod sandbox;
mod settings;
mod store;
mod supervisor;
mod team;
mod text;
mod toolchain;
mod web;
mod workflow;
mod workspace;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
