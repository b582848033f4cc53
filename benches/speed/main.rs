//! Times the real server over MCP, with each baseline measured in the same run.
//!
//!     cargo bench                          # everything
//!     cargo bench -- django spawn          # one repository, one group of measures
//!     cargo bench -- /some/directory       # a repository made of any files

#[macro_use]
#[expect(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../../tests/suite/support/mod.rs"]
mod support;

mod builds;
mod corpus;
mod features;
mod footprint;
mod history;
mod hosts;
mod spawning;
mod workflows;

use std::time::{Duration, Instant};

use corpus::Corpus;

type Group = (&'static str, fn(&Corpus));

const FOR_EACH_REPOSITORY: [Group; 5] = [
    ("spawn", spawning::one),
    ("many", spawning::many),
    ("host", hosts::claude),
    ("features", features::all),
    ("workflows", workflows::all),
];

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let once: [(&str, fn()); 4] = [
        ("footprint", footprint::all),
        ("forks", features::forks),
        ("history", history::all),
        ("cargo", builds::cargo),
    ];
    let is_group = |word: &&String| {
        FOR_EACH_REPOSITORY
            .iter()
            .map(|it| it.0)
            .chain(once.iter().map(|it| it.0))
            .any(|it| it == *word)
    };
    let (groups, named): (Vec<_>, Vec<_>) = words.iter().partition(is_group);
    let is_chosen = |group: &str| groups.is_empty() || groups.iter().any(|it| *it == group);
    println!("| repository | measure | Offshoot | baseline | ratio |\n|---|---|---|---|---|");
    let repositories: Vec<_> = if named.is_empty() {
        vec!["tiny", "django", "linux"]
    } else {
        named.iter().map(|it| it.as_str()).collect()
    };
    let chosen: Vec<_> = FOR_EACH_REPOSITORY.iter().filter(|it| is_chosen(it.0)).collect();
    for corpus in repositories.into_iter().filter(|_| !chosen.is_empty()).map(Corpus::open) {
        chosen.iter().for_each(|(_, measure)| measure(&corpus));
    }
    let rest = once.iter().filter(|it| is_chosen(it.0) && (named.is_empty() || !groups.is_empty()));
    rest.for_each(|(_, measure)| measure());
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

fn median(rounds: usize, measure: impl FnMut(usize) -> Duration) -> Duration {
    let mut times: Vec<_> = (0..rounds).map(measure).collect();
    times.sort();
    times[times.len() / 2]
}

fn report(subject: &str, measure: &str, ours: Duration, baseline: Option<Duration>) {
    let millis = |time: Duration| time.as_secs_f64() * 1000.0;
    row(subject, measure, "ms", millis(ours), baseline.map(millis));
}

fn row(subject: &str, measure: &str, unit: &str, ours: f64, baseline: Option<f64>) {
    let shown = |value: f64| format!("{value:.*} {unit}", usize::from(value < 20.0));
    let (theirs, ratio) =
        baseline.map(|it| (shown(it), format!("{:.1}x", it / ours))).unwrap_or_default();
    println!("| {subject} | {measure} | {} | {theirs} | {ratio} |", shown(ours));
}
