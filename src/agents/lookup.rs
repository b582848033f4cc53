//! Finding what a person means: a child by its name or the start of its id, and the branch that
//! their work will land on.

use anyhow::{Result, bail};

use super::Agents;
use crate::git::Repository;
use crate::refusal::{Code, Refusal};
use crate::text;

/// Tried in order. A local branch may be far behind its remote, and a diff from there would hold
/// other people's work.
const TRUNKS: [&str; 7] =
    ["origin/HEAD", "origin/main", "origin/master", "main", "master", "trunk", "develop"];

impl Agents {
    /// The id that `word` stands for: a whole id, the newest child of this repository with that
    /// name, `last`, or the only one whose id starts so.
    pub fn resolve(&self, word: &str) -> Result<String> {
        let store = self.store()?;
        if let Some(record) = store.find(word)? {
            return Ok(record.id.to_string());
        }
        let repository = Repository::discover(&self.directory)?;
        let page = store.page(&repository.common_dir, i64::MAX, u32::MAX)?;
        let records = || page.iter().map(|(_, record)| record);
        let last = records().find(|it| it.membership.is_none());
        let named = records().find(|it| it.name.as_deref() == Some(word));
        if let Some(record) = named.or(last.filter(|_| word == "last")) {
            return Ok(record.id.to_string());
        }
        let ids = || records().map(|it| it.id.as_str());
        let starting: Vec<_> =
            ids().filter(|id| !word.is_empty() && id.starts_with(word)).collect();
        let shown = text::clip(word, 60);
        match starting[..] {
            [only] => Ok(only.to_owned()),
            [] if page.is_empty() => {
                let problem = "this repository has no children yet";
                bail!(Refusal::new(Code::UnknownAgent, problem, "Start one with `offshoot run`"))
            }
            [] => {
                let known = ids().chain(records().filter_map(|it| it.name.as_deref()));
                let remedy = text::nearest(word, known)
                    .map_or("Call list_agents to see them".into(), |it| format!("Try {it:?}"));
                let problem = format!("no child of this repository is called {shown:?}");
                bail!(Refusal::new(Code::UnknownAgent, problem, remedy))
            }
            _ => {
                let ids = text::clip(&starting.join(", "), 200);
                bail!(Refusal::invalid(format!("{shown:?} starts {ids}"), "Give more of the id"))
            }
        }
    }

    /// The revision that the current branch is most likely to be merged into.
    pub fn trunk(&self) -> Result<&'static str> {
        let repository = Repository::discover(&self.directory)?;
        for name in TRUNKS {
            if repository.find_commit(name)?.is_some() {
                return Ok(name);
            }
        }
        let problem = format!("this repository has none of {}", TRUNKS.join(", "));
        bail!(Refusal::invalid(problem, "Name the branch to compare with"))
    }
}
