//! The repositories that are measured. Each is downloaded and committed once, under `target/`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::support::{World, eventually};

const DJANGO: &str =
    "pip download -q --no-deps -d ../wheel django==5.2 && python3 -m zipfile -e ../wheel/*.whl .";
const LINUX: &str = "(mkdir -p ../deb && cd ../deb && apt-get download -qq linux-source-6.1 && dpkg -x *.deb .) \
    && tar xf ../deb/usr/src/linux-source-6.1.tar.xz --strip-components=1 && rm -r ../deb \
    && sed -i '/^\\/\\*$/d' .gitignore";

pub struct Corpus {
    pub name: String,
    pub world: World,
    /// A few tracked files, from all over the tree.
    pub samples: Vec<String>,
    /// Fewer for a large tree, whose baselines take seconds each.
    pub rounds: usize,
}

impl Corpus {
    pub fn open(name: &str) -> Self {
        let (label, fetch) = match name {
            "tiny" => {
                (name, "mkdir src && for n in $(seq 20); do echo $n > src/$n.txt; done".to_owned())
            }
            "django" => (name, DJANGO.to_owned()),
            "linux" => (name, LINUX.to_owned()),
            path => (
                path.rsplit('/').next().unwrap(),
                format!("cp -a '{path}/.' . && find . -name .git -prune -exec rm -rf {{}} +"),
            ),
        };
        let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join("corpora").join(label);
        if !source.join(".git/packed-refs").exists() {
            std::fs::create_dir_all(&source).unwrap();
            let commit = "git init -q -b main && git add -Af && git -c gc.auto=0 -c user.name=Bench -c user.email=bench@localhost commit -qm Start && git gc -q";
            let made = Command::new("sh")
                .args(["-c", &format!("{fetch} && {commit}")])
                .current_dir(&source)
                .status();
            assert!(made.unwrap().success(), "cannot make the repository {name} with: {fetch}");
        }
        let world = World::new();
        world.sh(&format!(
            "cd ..; rm -rf repo; git clone -q '{}' repo; sleep 1; git -C repo status -s; sync",
            source.display()
        ));
        let files: Vec<_> = world
            .sh("git ls-files -s | grep ^100 | cut -f2 | grep -v '[\" ]\\|\\.git'")
            .lines()
            .map(String::from)
            .collect();
        let samples = files.iter().step_by(files.len().div_ceil(16)).cloned().collect();
        Self {
            name: label.to_owned(),
            world,
            samples,
            rounds: if files.len() > 20_000 { 3 } else { 9 },
        }
    }

    /// Leaves three files with uncommitted edits that the last round did not have.
    pub fn edit(&self, round: usize) {
        for file in self.samples.iter().cycle().skip(round * 3).take(3) {
            let path = self.world.repo.join(file);
            std::fs::write(
                &path,
                [std::fs::read(&path).unwrap(), format!("\n// {round}\n").into()].concat(),
            )
            .unwrap();
        }
    }

    /// Waits until no child is running or being tidied away, and the disk is at rest.
    pub fn settle(&self) {
        let work = self.world.state.join("work");
        eventually("the worktrees are back", || {
            work.read_dir().map_or(true, |mut it| it.next().is_none())
        });
        self.world.sh("sync");
        std::thread::sleep(Duration::from_millis(100));
    }

    pub fn empty_pool(&self) {
        self.settle();
        self.world.sh("rm -rf ../state/pool; sync");
    }
}
