//! Waiting for children, with their progress on standard error.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use signal_hook::consts::SIGINT;

use super::exit::Exit;
use super::render;
use super::screen::{DIM, Screen, one_line};
use crate::agents::{Agents, Call, Position};
use crate::request::arguments::{AwaitArgs, CancelArgs, Until};
use crate::request::replies::{Card, Overview, Status};
use crate::text;

/// How often the display is refreshed. A child's end wakes the wait at once.
pub const FRAME: Duration = Duration::from_millis(120);

/// The children's cards as soon as `until` is met, or after one frame; and whether it was met.
pub fn glance(agents: &Agents, ids: &[String], until: Until) -> Result<(Vec<Card>, bool)> {
    let timeout = Some(FRAME.as_secs_f64());
    let args = AwaitArgs { ids: ids.to_vec(), until: Some(until), timeout };
    let awaited = agents.wait(&args, &Call::direct())?;
    Ok((awaited.agents, !awaited.timed_out))
}

/// One child's line.
struct Row {
    bar: ProgressBar,
    position: Position,
    activity: String,
    status: Option<Status>,
}

impl Row {
    fn show(&mut self, agents: &Agents, card: &Card) -> Result<()> {
        let status = text::label(card.status);
        if self.bar.is_hidden() {
            if self.status.replace(card.status) != Some(card.status) && !card.status.has_ended() {
                Screen::default().line(DIM, format!("{} {status}", card.id)).remark();
            }
            return Ok(());
        }
        let entries = agents.transcript(&card.id, &mut self.position)?;
        if let Some(activity) = entries.iter().rev().find_map(render::activity) {
            self.activity = one_line(&activity, 200);
        }
        let cost = card.usage.filter(|it| it.turns > 0).map(|it| render::cost(&it) + "  ");
        let activity = if card.status == Status::Running { self.activity.as_str() } else { "" };
        self.bar.set_prefix(format!("{}  {status}", render::title(card)));
        self.bar.set_message(format!("{}{activity}", cost.unwrap_or_default()));
        self.bar.tick();
        Ok(())
    }
}

/// Waits until `until` is met or `is_wanted` turns false, and says whether it was met.
pub fn follow(
    agents: &Agents,
    ids: &[String],
    until: Until,
    is_wanted: impl Fn() -> bool,
) -> Result<bool> {
    let (display, template) =
        (MultiProgress::new(), "{spinner:.cyan} {prefix} {elapsed:.dim}  {wide_msg:.dim}");
    let style = ProgressStyle::with_template(template)?;
    let row = |_| Row {
        bar: display.add(ProgressBar::new_spinner().with_style(style.clone())),
        position: Position::default(),
        activity: String::new(),
        status: None,
    };
    let mut rows: Vec<_> = ids.iter().map(row).collect();
    loop {
        let (cards, is_met) = glance(agents, ids, until)?;
        if is_met || !is_wanted() {
            rows.iter().for_each(|row| row.bar.finish_and_clear());
            return Ok(is_met);
        }
        rows.iter_mut().zip(&cards).try_for_each(|(row, card)| row.show(agents, card))?;
    }
}

pub fn deadline(seconds: Option<u64>) -> impl Fn() -> bool {
    let started = Instant::now();
    move || seconds.is_none_or(|seconds| started.elapsed().as_secs() < seconds)
}

/// Starts a child and stays with it to its end. Ctrl-C cancels it; a second one leaves at once.
pub fn accompany(
    agents: &Agents,
    start: impl FnOnce() -> Result<Card>,
) -> Result<(Overview, Exit)> {
    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, interrupted.clone())?;
    signal_hook::flag::register(SIGINT, interrupted.clone())?;
    let ids = vec![start()?.id];
    let has_ended = follow(agents, &ids, Until::All, || !interrupted.load(Ordering::Relaxed))?;
    if !has_ended {
        // The terminal has just echoed ^C.
        let lead = if std::io::stderr().is_terminal() { "\n" } else { "" };
        Screen::default().line(DIM, format!("{lead}Cancelling; its work is kept.")).remark();
        agents.cancel(&CancelArgs { ids: ids.clone() }, &Call::direct())?;
    }
    let child = agents.overview(&ids[0])?;
    let exit = if has_ended { Exit::of(&child) } else { Exit::Interrupted };
    Ok((child, exit))
}
