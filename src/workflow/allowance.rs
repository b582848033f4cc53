//! A run's limits, shared out. Each child enforces its own share, so nobody has to watch the total.

use crate::request::Budget;
use crate::request::replies::Usage;
use crate::request::workflow::RunLimits;

/// `None` is no limit.
#[derive(Clone, Copy)]
pub struct Allowance {
    turns: Option<u32>,
    tokens: Option<u64>,
    usd: Option<f64>,
}

impl From<&RunLimits> for Allowance {
    fn from(&RunLimits { turns, tokens, usd, .. }: &RunLimits) -> Self {
        Self { turns, tokens, usd }
    }
}

impl From<&Budget> for Allowance {
    fn from(&Budget { turns, tokens, usd, .. }: &Budget) -> Self {
        Self { turns, tokens, usd }
    }
}

impl Allowance {
    /// What is left once usage has gone from `before` to `now`.
    pub fn less(self, before: Usage, now: Usage) -> Self {
        let usd = now.usd.unwrap_or(0.0) - before.usd.unwrap_or(0.0);
        Self {
            turns: self.turns.map(|it| it.saturating_sub(now.turns.saturating_sub(before.turns))),
            tokens: self
                .tokens
                .map(|it| it.saturating_sub(now.tokens().saturating_sub(before.tokens()))),
            usd: self.usd.map(|it| (it - usd).max(0.0)),
        }
    }

    pub fn without(self, promised: Self) -> Self {
        Self {
            turns: self.turns.map(|it| it.saturating_sub(promised.turns.unwrap_or(0))),
            tokens: self.tokens.map(|it| it.saturating_sub(promised.tokens.unwrap_or(0))),
            usd: self.usd.map(|it| (it - promised.usd.unwrap_or(0.0)).max(0.0)),
        }
    }

    pub fn shared_by(self, children: usize) -> Self {
        Self {
            turns: self.turns.map(|it| (it / children as u32).max(1)),
            tokens: self.tokens.map(|it| (it / children as u64).max(1)),
            usd: self.usd.map(|it| it / children as f64),
        }
    }

    /// The name of a limit of which nothing is left.
    pub fn exhausted(self) -> Option<&'static str> {
        let limits = [
            ("turns", self.turns == Some(0)),
            ("tokens", self.tokens == Some(0)),
            ("usd", self.usd.is_some_and(|left| left <= 0.0)),
        ];
        limits.into_iter().find(|it| it.1).map(|it| it.0)
    }

    /// Lowers a child's own limits to this.
    pub fn bound(self, turns: &mut Option<u32>, tokens: &mut Option<u64>, usd: &mut Option<f64>) {
        *turns = turns.iter().copied().chain(self.turns).min();
        *tokens = tokens.iter().copied().chain(self.tokens).min();
        *usd = usd.iter().copied().chain(self.usd).reduce(f64::min);
    }
}
