//! Getting a child's workspace and sandbox ready.

use anyhow::Result;

use super::run::Run;
use crate::context::manifest;
use crate::evidence::{self, Entry, Recorder, Redactor, Shell};
use crate::git::Oid;
use crate::sandbox::Sandbox;
use crate::store::Log;
use crate::workspace::{Lease, Order, Purpose, history};

impl Run<'_> {
    pub(super) fn set_up(&mut self) -> Result<()> {
        let record = self.store.get(self.id)?;
        let work = record.kept.as_ref().filter(|kept| **kept != record.snapshot);
        let (mut lease, mut sandbox) = self.obtain(&record.snapshot, work.is_some())?;
        if lease.lower().is_some() && self.needs_setup(&lease, &sandbox)? {
            // A worktree that is shared cannot be prepared.
            lease.give_back();
            (lease, sandbox) = self.obtain(&record.snapshot, true)?;
        }
        let prepare = |sandbox: &mut Sandbox| {
            manifest::add_lent(&self.agent, manifest::lent(&lease, &sandbox.tools)?, None)?;
            if self.needs_setup(&lease, sandbox)? {
                self.install_dependencies(&lease, sandbox)?;
            }
            let repository = &self.plan.repository;
            work.map_or(Ok(()), |work| lease.restore_work(repository, &record.snapshot, work))
        };
        prepare(&mut sandbox).inspect_err(|_| lease.remove())?;
        self.site = Some((lease, sandbox));
        self.copy_history_ahead();
        Ok(())
    }

    fn obtain(&self, snapshot: &Oid, is_prepared: bool) -> Result<(Lease, Sandbox)> {
        let (plan, home) = (&self.plan, &self.store.home);
        let lease = Lease::obtain(
            home,
            &Order { plan, snapshot, purpose: Purpose::Child { is_prepared } },
        )?;
        let furnished = plan.configured.iter().try_for_each(|(_, it)| it.furnish(&lease.home()));
        let sandbox = furnished.and_then(|()| Sandbox::new(plan, &lease, &plan.directory, home));
        let sandbox = sandbox.inspect_err(|_| lease.remove())?;
        Ok((lease, sandbox))
    }

    /// A part of the tree may not be enough to install anything.
    fn needs_setup(&self, lease: &Lease, sandbox: &Sandbox) -> Result<bool> {
        Ok(self.plan.files.is_everything() && evidence::needs_setup(&self.plan, lease, sandbox)?)
    }

    /// If this fails the child starts all the same: it may not need them, and its checks say more.
    fn install_dependencies(&self, lease: &Lease, sandbox: &mut Sandbox) -> Result<()> {
        let (plan, scratch) = (&self.plan, tempfile::TempDir::new_in(self.store.home.scratch())?);
        sandbox.allow_installing()?;
        let log = Log(scratch.path().join("setup"));
        let check =
            self.attending(|attention| Shell { plan, sandbox, attention }.set_up(&log))?.check;
        // The project's commands must not decide where a backend sends its login.
        plan.configured.iter().try_for_each(|(_, it)| it.furnish(&lease.home()))?;
        lease.restore_given_files(&plan.repository)?;
        lease.disown_new_files(&plan.repository)?;
        let text = format!(
            "`{}`, the project's setup, exited with code {}.\n{}",
            check.command, check.exit_code, check.output
        );
        Recorder::open(&self.agent, Redactor::new([])?)?.record(Entry::Notice { text })
    }

    /// The first copy of a long history takes a while, which an agent's own work can hide. An error
    /// here comes again when the checks need the copy.
    fn copy_history_ahead(&self) {
        if !self.plan.backend.is_script()
            && !self.plan.checks.is_empty()
            && self.plan.rights.reads_history()
        {
            let (home, plan) = (self.store.home.clone(), self.plan.clone());
            std::thread::spawn(move || history::prepare(&home, &plan).map(drop));
        }
    }
}
