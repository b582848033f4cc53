//! One survey for all the spawns that arrive together.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Instant;

use anyhow::Result;

use super::Survey;
use crate::git::Repository;

/// Holds the latest survey, for as long as it is in use, and when it was begun.
#[derive(Default)]
pub struct Surveyor(Mutex<Option<(Repository, Instant, Weak<Survey>)>>);

impl Surveyor {
    /// A survey that was begun no earlier than this call, so that it misses no edit made before it.
    pub fn survey(&self, repository: &Repository, scratch: &Path) -> Result<Arc<Survey>> {
        let asked = Instant::now();
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let fitting = latest.as_ref().filter(|(of, begun, _)| of == repository && *begun > asked);
        if let Some(survey) = fitting.and_then(|(.., survey)| survey.upgrade()) {
            return Ok(survey);
        }
        let (begun, survey) = (Instant::now(), Arc::new(Survey::take(repository, scratch)?));
        *latest = Some((repository.clone(), begun, Arc::downgrade(&survey)));
        Ok(survey)
    }
}
