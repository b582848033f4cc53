//! Offshoot's own copy of a repository's history, which checks read in place of the user's objects.
//! Those also hold the stash, other children's work and files that the caller may not read.
//!
//! The copy is a chain of layers, each with what some commits reach beyond the layers before it.
//! So a new commit costs one small layer, and a rewritten one costs the layers from its own on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::git::{History, Oid, Refs, Repository};
use crate::os::files;
use crate::request::Plan;
use crate::store::{Home, digest};

/// The first layer ends this far below HEAD, where history is seldom rewritten.
const SETTLED: &str = "HEAD~50";
/// Beyond this many, the layers after the two settled ones are packed again as one.
const MOST_LAYERS: usize = 12;

#[derive(Default, Serialize, Deserialize)]
struct Chain {
    /// What the refs named when the chain was last brought up to date.
    tips: BTreeSet<Oid>,
    layers: Vec<Layer>,
    /// The versions of the files that the caller may not read.
    withheld: BTreeSet<Oid>,
}

#[derive(Serialize, Deserialize)]
struct Layer {
    directory: PathBuf,
    tips: BTreeSet<Oid>,
}

/// Brings the copy up to date with the repository.
pub fn prepare(home: &Home, plan: &Plan) -> Result<History> {
    let repository = &plan.repository;
    let rights = (!plan.rights.reads_everything()).then_some(&plan.rights);
    let key = (&repository.git_dir, rights, repository.shallow_ends()?);
    let directory = home.histories().join(digest(serde_json::to_vec(&key)?));
    let _turn = files::lock(&directory.join("lock"))?;
    let (refs, file) = (repository.refs()?, directory.join("chain"));
    // One that a power loss has damaged is made again.
    let mut chain: Chain = files::load(&file).ok().flatten().unwrap_or_default();
    // The sweep goes by these times, and may have taken a layer.
    let intact = chain.layers.iter().take_while(|it| files::touch(&it.directory).is_ok()).count();
    if intact < chain.layers.len() || chain.tips != refs.tips() {
        chain.layers.truncate(intact);
        chain.follow(plan, &refs, &directory)?;
        files::save(&file, &chain)?;
    }
    let layers = chain.layers.into_iter().map(|it| it.directory).collect();
    Ok(History { refs, layers, withheld: chain.withheld })
}

/// Every layer of every copy. One that was last used long ago can be deleted.
pub fn layers(home: &Home) -> impl Iterator<Item = PathBuf> {
    files::children(&home.histories()).flat_map(|it| files::children(&it)).filter(|it| it.is_dir())
}

impl Chain {
    fn follow(&mut self, plan: &Plan, refs: &Refs, directory: &Path) -> Result<()> {
        let repository = &plan.repository;
        self.tips = refs.tips();
        let mut sound = 0;
        while sound < self.layers.len()
            && repository.reaches(&self.tips, &self.layers[sound].tips)?
        {
            sound += 1;
        }
        self.layers.truncate(if sound < MOST_LAYERS { sound } else { 2 });
        if !plan.rights.reads_everything() {
            self.withhold(plan)?;
        }
        let shared = refs.named.iter().filter(|it| !it.name.starts_with(b"refs/heads/"));
        let goals = [
            match self.layers.is_empty() {
                true => repository.find_commit(SETTLED)?.into_iter().collect(),
                false => BTreeSet::new(),
            },
            shared.filter(|_| self.layers.len() < 2).map(|it| it.id.clone()).collect(),
            self.tips.clone(),
        ];
        goals.iter().try_for_each(|goal| self.extend(repository, goal, directory))
    }

    fn known(&self) -> BTreeSet<Oid> {
        self.layers.iter().flat_map(|it| &it.tips).cloned().collect()
    }

    fn withhold(&mut self, plan: &Plan) -> Result<()> {
        let repository = &plan.repository;
        let is_denied = |path: &[u8]| !plan.rights.can_read(path);
        let mut found = repository.versions(&self.tips, &self.known(), is_denied)?;
        found.extend(self.withheld.iter().cloned());
        // What is empty holds nothing, and what git does not have cannot be named to it.
        let mut sizes = repository.sizes(found.iter())?.into_iter();
        found.retain(|_| sizes.next() > Some(0));
        // An earlier layer may hold a new one, from before its file was moved.
        if !found.is_subset(&self.withheld) {
            self.layers.clear();
        }
        self.withheld = found;
        Ok(())
    }

    fn extend(
        &mut self,
        repository: &Repository,
        goal: &BTreeSet<Oid>,
        parent: &Path,
    ) -> Result<()> {
        let known = self.known();
        let tips: BTreeSet<_> = goal.difference(&known).cloned().collect();
        if !tips.is_empty() {
            let directory = parent.join(super::new_name()?);
            repository.pack_into(&directory, &tips, known.iter().chain(&self.withheld))?;
            self.layers.push(Layer { directory, tips });
        }
        Ok(())
    }
}
