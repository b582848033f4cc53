//! What the tests stand on: a private machine in a directory, a client, and a scripted model.

mod agent;
mod browser;
mod client;
pub mod http;
mod https_proxy;
mod model;
pub mod programs;
mod served;
mod terminal;
mod waiting;
mod world;

pub use agent::{Agent, codex_settings};
pub use browser::Browser;
pub use client::{Client, Era};
pub use https_proxy::HttpsProxy;
pub use model::{Entry, Gate, Model, Request, Step, Usage};
pub use served::HttpServer;
pub use terminal::Terminal;
pub use waiting::eventually;
pub use world::World;

/// Makes the tests `name::landlock` and `name::bubblewrap` from `fn name(world: World)`.
/// A second argument says what else they need. On macOS it makes `name::seatbelt`.
macro_rules! each_mechanism {
    ($name:ident $(, $needs:literal)?) => {
        mod $name {
            use $crate::support::World;

            #[test]
            #[cfg(target_os = "linux")]
            $(#[ignore = $needs])?
            fn landlock() {
                super::$name(World::with_sandbox("landlock"));
            }

            #[test]
            #[cfg(target_os = "linux")]
            #[ignore = "needs bubblewrap"]
            fn bubblewrap() {
                super::$name(World::with_sandbox("bubblewrap"));
            }

            #[test]
            #[cfg(target_os = "macos")]
            $(#[ignore = $needs])?
            fn seatbelt() {
                super::$name(World::with_sandbox("seatbelt"));
            }
        }
    };
}

/// Makes the tests `name::claude` and `name::codex` from `fn name(agent: Agent, world: World)`.
macro_rules! each_agent {
    ($name:ident) => {
        mod $name {
            agent_test!(claude, super::$name, Claude, "auto");
            agent_test!(codex, super::$name, Codex, "auto");
        }
    };
}

/// Like `each_agent!`, under each sandbox mechanism in turn.
macro_rules! each_agent_and_mechanism {
    ($name:ident) => {
        mod $name {
            agent_test!(claude_landlock, super::$name, Claude, "landlock");
            agent_test!(claude_bubblewrap, super::$name, Claude, "bubblewrap");
            agent_test!(codex_landlock, super::$name, Codex, "landlock");
            agent_test!(codex_bubblewrap, super::$name, Codex, "bubblewrap");
        }
    };
}

macro_rules! agent_test {
    ($test:ident, $body:path, $agent:ident, $mechanism:literal) => {
        #[test]
        #[ignore = "needs the programs that scripts/test asks for"]
        fn $test() {
            use $crate::support::{Agent, World};
            $body(Agent::$agent, World::with_sandbox($mechanism));
        }
    };
}
