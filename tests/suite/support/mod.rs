//! What the tests stand on: a private machine in a directory, a client, and a scripted model.

mod agent;
mod client;
pub mod http;
mod model;
pub mod programs;
mod waiting;
mod world;

pub use agent::{Agent, codex_settings};
pub use client::{Client, Era};
pub use model::{Entry, Gate, Model, Request, Step, Usage};
pub use waiting::eventually;
pub use world::World;

/// Makes the tests `name::landlock` and `name::bubblewrap` from `fn name(world: World)`.
macro_rules! each_mechanism {
    ($name:ident) => {
        mod $name {
            use $crate::support::World;

            #[test]
            fn landlock() {
                super::$name(World::with_sandbox("landlock"));
            }

            #[test]
            #[ignore = "needs bubblewrap"]
            fn bubblewrap() {
                super::$name(World::with_sandbox("bubblewrap"));
            }
        }
    };
}
