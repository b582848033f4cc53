//! Where the programs under test are, and running one to its end.

use std::env;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::waiting::PATIENCE;
use super::world::World;

/// The `offshoot` binary.
pub fn offshoot() -> PathBuf {
    env::var_os("OFFSHOOT_TEST_BIN").map_or(env!("CARGO_BIN_EXE_offshoot").into(), PathBuf::from)
}

/// The directory that holds the pinned npm programs, and the Node that runs them.
pub fn tools() -> PathBuf {
    let default = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/node_modules/.bin");
    let tools = env::var_os("OFFSHOOT_TEST_TOOLS").map_or(default, PathBuf::from);
    assert!(tools.is_dir(), "{} is missing: scripts/test installs it", tools.display());
    tools
}

/// The directory that holds the pinned package and version managers.
pub fn toolchains() -> PathBuf {
    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/toolchains/bin");
    assert!(programs.is_dir(), "{} is missing: scripts/test installs it", programs.display());
    programs
}

/// One of the npm programs that are scripts, on the pinned Node.
pub fn node_tool(world: &World, name: &str) -> Command {
    let mut command = world.program(tools().join(name));
    command.env("PATH", path_with_tools());
    command
}

pub fn path_with_tools() -> String {
    format!("{}:{}", tools().display(), system_path())
}

/// A PATH of system directories alone, so that the developer's own agent CLIs are not on it.
pub fn system_path() -> String {
    let git = which::which("git").expect("git is on PATH");
    format!("{}:/usr/bin:/bin", git.parent().unwrap().display())
}

/// What a program left when it ended.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs a program with no input, and kills it if it hangs.
#[track_caller]
pub fn finish(command: &mut Command) -> Finished {
    // Files rather than pipes, which a detached descendant could hold open.
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdin(Stdio::null());
    command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let program = command.get_program().to_owned();
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{program:?}: {error}"));
    let deadline = Instant::now() + PATIENCE;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
    let hung = child.try_wait().unwrap().is_none();
    child.kill().unwrap();
    let code = child.wait().unwrap().code();
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    assert!(!hung, "{program:?} hung\nstdout:\n{stdout}\nstderr:\n{stderr}");
    Finished { code, stdout, stderr }
}
