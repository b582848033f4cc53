//! What a run tells its child.

use anyhow::{Context, Result, anyhow};

use super::run::Run;
use crate::context::{Supplier, prompt, recap};
use crate::git;
use crate::request::Globs;
use crate::request::replies::Fidelity;
use crate::store::{Message, MessageKind, Record};

impl Run<'_> {
    /// Adds a message's files to the whitelist. The next workspace holds them.
    pub(super) fn widen(&mut self, message: &Message) -> Result<()> {
        if !message.given.files.is_empty() {
            let patterns = [self.plan.files.patterns(), &message.given.files].concat();
            let narrower = std::mem::replace(
                &mut self.plan.files,
                patterns.try_into().map_err(|bad| anyhow!("{bad}"))?,
            );
            self.drop_blind_edits(&narrower)?;
            self.agent.save_plan(&self.plan)?;
            self.vacate_site()?;
        }
        Ok(())
    }

    /// What the child wrote over a path that it could not see must not pass for an edit of the
    /// file that it now gets.
    fn drop_blind_edits(&self, narrower: &Globs) -> Result<()> {
        let (record, repository) = (self.store.get(self.id)?, &self.plan.repository);
        let Some(kept) = record.kept.as_ref().filter(|kept| *kept != record.result()) else {
            return Ok(());
        };
        let mut revealed = repository.listing(&record.snapshot)?;
        revealed.retain(|path, _| self.plan.shows(path) && !narrower.matches(path));
        let mut left_out = repository.edits(record.result(), kept)?;
        left_out.retain(|path, _| {
            let mut here_and_above = git::ancestors(path).chain([path.as_slice()]);
            !here_and_above.any(|it| revealed.contains_key(it))
                && git::paths_under(&revealed, path).next().is_none()
        });
        repository.keep(&format!("{}/left-out-{kept}", self.id), kept)?;
        let kept = repository.commit_edits(record.result(), &left_out, "Left out of the result")?;
        repository.keep(&format!("{}/left-out", self.id), &kept)?;
        self.store.update(self.id, |record| record.kept = Some(kept))
    }

    /// Puts a message's inputs in place, and returns its share of the prompt.
    pub(super) fn deliver(&mut self, message: &Message) -> Result<String> {
        let snapshot = &self.store.get(self.id)?.snapshot;
        let delivery = self.attending(|attention| {
            Supplier {
                store: self.store,
                agent: &self.agent,
                plan: &self.plan,
                snapshot,
                attention,
            }
            .supply(message)
        })?;
        self.script = delivery.script;
        if self.plan.backend.is_script() {
            return Ok(message.text.clone());
        }
        let mut text = prompt::inputs(&self.agent.inputs(), &delivery.files)?;
        if !message.given.files.is_empty() {
            text +=
                &format!("You now also have the files that match {:?}.\n\n", message.given.files);
        }
        text += &prompt::message(message.kind == MessageKind::Task, &message.text, &self.script);
        Ok(text + &prompt::result_format(&self.plan) + "\n")
    }

    /// What a child in a new workspace is told first.
    pub(super) fn orientation(&self, is_first: bool) -> Result<String> {
        let (workspace, sandbox) = self.site.as_ref().context("there is no workspace")?;
        if self.plan.backend.is_script() {
            Ok(String::new())
        } else if is_first {
            let Record { team, origin, snapshot, .. } = self.store.get(self.id)?;
            let judged = match self.plan.role.as_ref().is_some_and(|role| role.reviews) {
                true => self.plan.repository.edits(&origin, &snapshot)?,
                false => git::Edits::new(),
            };
            let shared = team.as_ref().map(|it| it.shared(&self.store.home));
            Ok(prompt::briefing(
                &self.plan,
                &workspace.given_tree(),
                sandbox.tree(),
                sandbox.directory(),
                &judged,
            )? + &prompt::for_builds_only(&workspace.loans()?)
                + &prompt::channel(&self.plan, shared.as_deref()))
        } else {
            Ok(prompt::moved(sandbox.tree()))
        }
    }

    /// What came before, as text, where the child's CLI has no record of it.
    pub(super) fn preface(&self) -> Result<String> {
        if self.plan.backend.is_script() || self.store.get(self.id)?.session.is_some() {
            return Ok(String::new());
        }
        let is_rendered = self.plan.heritage.fidelity == Fidelity::Rendered;
        let inherited =
            is_rendered.then(|| std::fs::read_to_string(self.agent.rendered())).transpose()?;
        prompt::earlier(&inherited.unwrap_or_default(), &recap(&self.agent, None)?)
    }
}
