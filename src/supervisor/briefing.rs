//! What a run tells its child.

use anyhow::{Context, Result, anyhow};

use super::run::Run;
use crate::context::{Supplier, prompt, recap};
use crate::request::replies::Fidelity;
use crate::store::{Message, MessageKind};

impl Run<'_> {
    /// Adds a message's files to the whitelist. The next workspace holds them.
    pub(super) fn widen(&mut self, message: &Message) -> Result<()> {
        if !message.given.files.is_empty() {
            let patterns = [self.plan.files.patterns(), &message.given.files].concat();
            self.plan.files = patterns.try_into().map_err(|bad| anyhow!("{bad}"))?;
            self.agent.save_plan(&self.plan)?;
            self.site.take().iter().for_each(|(workspace, _)| workspace.remove());
        }
        Ok(())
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
    pub(super) fn orientation(&self) -> Result<String> {
        let (workspace, sandbox) = self.site.as_ref().context("there is no workspace")?;
        if self.plan.backend.is_script() {
            Ok(String::new())
        } else if self.agent.transcript().is_empty() {
            prompt::briefing(&self.plan, &workspace.tree(), sandbox.directory())
        } else {
            Ok(prompt::moved(sandbox.directory()))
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
