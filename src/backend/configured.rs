//! A backend from the settings: any command that reads a prompt on standard input.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{Dialogue, Login, Stage, shell};
use crate::os::{self, files};
use crate::sandbox::Launch;

const MODEL: &str = "{model}";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Configured {
    /// The program and its arguments, in which `{model}` stands for the model.
    pub command: Vec<String>,
    /// The model, unless the caller names one.
    pub model: Option<String>,
    /// Variables passed on from the server, if they are set there.
    pub env: Vec<String>,
    /// Variables with fixed values.
    pub set: BTreeMap<String, String>,
    /// What it may read. A file under the home directory is copied to the same place in the child's.
    pub files: Vec<PathBuf>,
    pub network: Vec<String>,
}

impl Configured {
    pub fn takes_model(&self) -> bool {
        self.command.iter().any(|word| word.contains(MODEL))
    }

    pub(super) fn login(&self) -> Result<Login> {
        let mut login = Login::default();
        let passed = self.env.iter().filter_map(|name| Some((name.clone(), os::variable(name)?)));
        passed.chain(self.set.clone()).for_each(|(name, value)| login.pass(&name, &value));
        for host in crate::sandbox::expand_host_groups(&self.network) {
            login.hosts.push(
                host.parse().map_err(|cause| anyhow!("in the backend's `network`, {cause}"))?,
            );
        }
        login.readable = self.files.iter().map(|path| files::expand_home(path)).collect();
        Ok(login)
    }

    /// Puts its files in a home directory in which nothing is running, in place of whatever is there.
    pub fn furnish(&self, home: &std::path::Path) -> Result<()> {
        for path in
            self.files.iter().map(|path| files::expand_home(path)).filter(|path| path.is_file())
        {
            if let Ok(inside) = path.strip_prefix(files::user_home()) {
                let way: Vec<_> = inside.ancestors().map(|it| home.join(it)).collect();
                for obstacle in
                    way.iter().rev().skip(1).filter(|it| it.is_symlink() || it.is_file())
                {
                    std::fs::remove_file(obstacle)?;
                }
                files::replace(&home.join(inside), std::fs::read(&path)?)?;
            }
        }
        Ok(())
    }

    pub(super) fn prepare(
        &self,
        program: &std::path::Path,
        stage: &Stage,
    ) -> (Launch, Box<dyn Dialogue>) {
        let model = stage.plan.model.as_ref().or(self.model.as_ref()).map_or("", String::as_str);
        let arguments = self.command.iter().skip(1).map(|word| word.replace(MODEL, model));
        (Launch::new(program, arguments), Box::new(shell::Script::prompted()))
    }
}
