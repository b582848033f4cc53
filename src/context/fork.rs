//! Giving a child a conversation: natively where its CLI can take it, else as text.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::manifest::{self, Item};
use crate::backend::{BackendKind, Seed};
use crate::evidence::{Entry, Source};
use crate::host::{Caller, Conversation, Mind, Said};
use crate::os::files;
use crate::refusal::{Code, Refusal};
use crate::request::replies::Fidelity;
use crate::request::{Budget, Fork, Inputs, Speaker};
use crate::store::{AgentFiles, Record};
use crate::text;

/// No model takes more, so rendering more would only fail later and at a cost.
const MAX_RENDERED_TOKENS: u64 = 1_000_000;

/// US dollars for a million input tokens: low guesses, so that only a hopeless fork is refused.
const CACHED_PRICE: f64 = 0.3;
const UNCACHED_PRICE: f64 = 3.0;

/// What a child got of a conversation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Heritage {
    pub fidelity: Fidelity,
    pub seed: Option<Seed>,
    /// For a native full fork: whether it repeats its parent's prompt prefix.
    pub prefix_kept: Option<bool>,
    pub note: Option<String>,
}

/// A conversation that is ready to be handed over.
pub struct Forking {
    conversation: Option<Conversation>,
    /// What is said outside `conversation`, already as text.
    text: String,
    fork: Fork,
    backend: BackendKind,
    note: Option<String>,
    budget: Budget,
    /// About how many tokens its first request takes.
    pub tokens: u64,
}

impl Forking {
    /// Finds what `fork` and `inputs` ask for: the caller's conversation, or that of `from`.
    pub fn find(
        (fork, inputs): (Fork, &Inputs),
        (backend, budget): (BackendKind, &Budget),
        caller: &Caller,
        from: Option<(&Record, AgentFiles)>,
        scratch: &Path,
    ) -> Result<Option<Self>> {
        check_mode(fork, inputs, backend)?;
        let mut forking = Self {
            conversation: None,
            text: String::new(),
            fork,
            backend,
            note: None,
            budget: budget.clone(),
            tokens: 0,
        };
        if fork == Fork::Fresh {
            return Ok(None);
        }
        if !inputs.messages.is_empty() {
            let speak = |it: &crate::request::Utterance| match it.role {
                Speaker::User => render(Said::User(it.text.clone())),
                Speaker::Assistant => render(Said::Assistant(it.text.clone())),
            };
            forking.text = inputs.messages.iter().map(speak).collect();
            return forking.estimated();
        }
        let turns = inputs.turns.map(|count| count as usize);
        forking.conversation = match from {
            Some((record, _)) if record.workflow.is_some() => {
                let problem = "`from` names a run, which has no conversation to fork";
                let refusal = Refusal::invalid(problem, "Use fresh, or name one of its children");
                bail!(refusal.set("fork", "fresh").unset("inputs.turns"))
            }
            Some((record, agent)) => match &record.session {
                Some(session) => {
                    Conversation::of_child(record.backend, &agent.session(), &session.path)?
                }
                None => {
                    let inherited = files::if_present(std::fs::read_to_string(agent.rendered()))?;
                    forking.text = inherited.filter(|_| turns.is_none()).unwrap_or_default()
                        + &recap(&agent, turns)?;
                    return forking.estimated();
                }
            },
            None => caller.conversation(scratch)?,
        };
        let Some(conversation) = &mut forking.conversation else { bail!(no_transcript(fork)) };
        if let Some((asked, found)) =
            turns.map(|it| (it, conversation.keep_last_turns(it))).filter(|it| it.1 < it.0)
        {
            forking.note = Some(format!(
                "{asked} turns were asked for, and {found} are whole in the conversation"
            ));
        }
        forking.estimated()
    }

    fn estimated(self) -> Result<Option<Self>> {
        let said = self.conversation.as_ref().map_or(Ok(0), Conversation::estimate)?;
        Ok(Some(Self { tokens: said + self.text.len() as u64 / 4, ..self }))
    }

    fn native(&self) -> Option<&Conversation> {
        self.conversation.as_ref().filter(|it| it.vendor == self.backend)
    }

    pub fn mind(&self) -> Option<Mind> {
        self.native().map(|it| it.mind.clone())
    }

    /// Refuses a fork that cannot afford its own first request.
    pub fn check_budget(&self, spare_tokens: u64) -> Result<()> {
        let tokens = self.tokens;
        let is_cached =
            self.fork == Fork::Full && self.native().is_some_and(|it| it.prefix_fault.is_none());
        let usd = tokens as f64 / 1e6 * if is_cached { CACHED_PRICE } else { UNCACHED_PRICE };
        let over = match (self.budget.tokens, self.budget.usd) {
            (Some(limit), _) if tokens >= limit => format!("`limits.tokens` ({limit})"),
            (_, Some(limit)) if usd >= limit => {
                format!("`limits.usd` ({limit}) at ${usd:.2} or more")
            }
            _ if tokens >= spare_tokens => {
                format!("the {spare_tokens} that `max_tokens` leaves this parent")
            }
            _ if self.native().is_none() && tokens > MAX_RENDERED_TOKENS => {
                "what any model can read".into()
            }
            _ => return Ok(()),
        };
        let problem = format!("the conversation to fork is about {tokens} tokens, over {over}");
        let refusal = Refusal::new(Code::TooLarge, problem, "Fork less of it, or raise the limit");
        bail!(refusal.set("fork", "partial").set("inputs.turns", 1).unset("inputs.messages"))
    }

    /// Writes it into the child's directory and manifest.
    pub fn hand_over(&self, agent: &AgentFiles, model: Option<&str>) -> Result<Heritage> {
        let mut heritage = Heritage {
            fidelity: Fidelity::Rendered,
            note: self.note.clone(),
            ..Heritage::default()
        };
        files::create_private_dir(&agent.seed())?;
        if let Some(conversation) = self.native() {
            (heritage.fidelity, heritage.seed) =
                (Fidelity::Native, Some(conversation.write_native(&agent.seed())?));
            if self.fork == Fork::Full {
                let is_other = model != conversation.mind.model.as_deref();
                let fault =
                    conversation.prefix_fault.or(is_other.then_some("`model` is not the parent's"));
                heritage.prefix_kept = Some(fault.is_none());
                heritage.note =
                    fault.map(|fault| format!("the prompt cache is not shared: {fault}"));
            }
        }
        // A native fork is rendered too, for the manifest and for a fork of this child.
        let mut out = BufWriter::new(File::create(agent.rendered())?);
        if let Some(conversation) = &self.conversation {
            conversation.walk(|said| Ok(out.write_all(render(said).as_bytes())?))?;
        }
        out.write_all(self.text.as_bytes())?;
        out.flush()?;
        let note = format!(
            "{}, about {} tokens. It carries whatever its parent read or was told, whitelisted or not",
            text::label(heritage.fidelity),
            self.tokens
        );
        manifest::add(
            agent,
            [Item::of_file("conversation", "conversation", &agent.rendered(), Some(note))?],
        )?;
        Ok(heritage)
    }
}

fn check_mode(fork: Fork, inputs: &Inputs, backend: BackendKind) -> Result<()> {
    let refusal = match (fork, inputs.turns.is_some(), !inputs.messages.is_empty()) {
        (Fork::Fresh, false, false) => return Ok(()),
        (Fork::Partial | Fork::Full, ..) if backend == BackendKind::Shell => Refusal::invalid(
            "`fork` must be fresh for the shell backend, which has no conversation",
            "Use fresh",
        )
        .set("fork", "fresh")
        .unset("inputs.turns")
        .unset("inputs.messages"),
        (Fork::Full, false, false)
        | (Fork::Partial, true, false)
        | (Fork::Partial, false, true) => return Ok(()),
        (Fork::Partial, ..) => Refusal::invalid(
            "`fork` is partial, which needs one of `inputs.turns` and `inputs.messages`",
            "Give one",
        )
        .set("inputs.turns", inputs.turns.unwrap_or(1))
        .unset("inputs.messages"),
        _ => Refusal::invalid(
            "`inputs.turns` and `inputs.messages` need `fork` to be partial",
            "Set it so",
        )
        .set("fork", "partial"),
    };
    bail!(refusal)
}

fn no_transcript(fork: Fork) -> Refusal {
    let problem = format!(
        "`fork` is {}, but no transcript holds this conversation: the caller saves none, is neither \
         Claude Code nor Codex, or writes a format that this version does not understand",
        text::label(fork)
    );
    let example = serde_json::json!([{ "role": "user", "text": "<what the child should know>" }]);
    Refusal::new(Code::NoTranscript, problem, "Use partial with `inputs.messages`")
        .set("fork", "partial")
        .set("inputs.messages", example)
        .unset("inputs.turns")
}

/// Each line of content is indented, so that none can pass for the start of a message.
fn render(said: Said) -> String {
    let (speaker, text) = match said {
        Said::User(text) => ("User".into(), text),
        Said::Assistant(text) => ("Assistant".into(), text),
        Said::Call { tool, input, .. } => (format!("Assistant called {tool:?}"), input),
        Said::Result { text, .. } => ("Tool result".into(), text),
    };
    format!("{speaker}:\n  {}\n\n", text.trim_end().replace('\n', "\n  "))
}

/// A child's own transcript as text, or its last `turns`: the record of a conversation that its
/// CLI did not save.
pub fn recap(agent: &AgentFiles, turns: Option<usize>) -> Result<String> {
    let mut by_turn: Vec<String> = Vec::new();
    for line in BufReader::new(Source::from(&agent.transcript()).reader(0)?).split(b'\n') {
        let said = match serde_json::from_slice(&line?) {
            Ok(Entry::Prompt { text }) => {
                by_turn.push(String::new());
                Said::User(text)
            }
            Ok(Entry::Text { text }) => Said::Assistant(text),
            Ok(Entry::ToolCall { id, tool, input }) => {
                Said::Call { id, tool, input: input.to_string() }
            }
            Ok(Entry::ToolResult { id, text, .. }) => {
                Said::Result { id, text: text::abridge(&text, 20_000) }
            }
            Ok(Entry::Notice { .. }) | Err(_) => continue,
        };
        by_turn.last_mut().into_iter().zip([said]).for_each(|(turn, said)| *turn += &render(said));
    }
    let kept = by_turn[by_turn.len().saturating_sub(turns.unwrap_or(usize::MAX))..].concat();
    Ok(text::abridge(&kept, MAX_RENDERED_TOKENS as usize * 3))
}
