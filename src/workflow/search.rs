//! A beam search: at each level the best children so far are forked, files and conversation.

use anyhow::Result;

use super::crew::Crew;
use super::outcome::{Outcome, failure_of, is_sound};
use super::recipe::Beam;
use super::{Cast, Order};
use crate::evidence::Interrupted;
use crate::request::replies::{Check, Reason};
use crate::store::{Failure, Log, Record};
use crate::text;

struct Node {
    child: Record,
    is_sound: bool,
    score: f64,
}

pub fn play(crew: &mut Crew, beam: &Beam) -> Result<Outcome> {
    let (mut ranked, mut fault) = (Vec::<Node>::new(), None);
    for level in 1..=beam.depth {
        let parents = &ranked[..ranked.len().min(beam.keep)];
        let orders: Vec<_> =
            (0..beam.width).map(|branch| order_for(level, branch, parents)).collect();
        for child in crew.all(&orders, |_| false)? {
            match score(crew, &child, &beam.score)? {
                Ok(score) => ranked.push(Node { is_sound: is_sound(crew, &child)?, child, score }),
                Err(failure) => fault = fault.or(Some(failure)),
            }
        }
        // The sort is stable, so a fork has to beat its parent to take its place.
        ranked.sort_by(|a, b| b.is_sound.cmp(&a.is_sound).then(b.score.total_cmp(&a.score)));
        if ranked.is_empty() {
            return Ok(Outcome::default().failing(fault));
        }
    }
    let why = format!("it scored {}, the best of {}", ranked[0].score, ranked.len());
    Ok(Outcome::of(&ranked[0].child, &why))
}

fn order_for(level: usize, branch: usize, parents: &[Node]) -> Order {
    let order = Order::new(Cast::Worker, format!("level-{level}-{}", branch + 1));
    let Some(Node { child, score, .. }) = parents.get(branch % parents.len().max(1)) else {
        return order;
    };
    let note = format!(
        "Your files hold the work so far, which scored {score}; higher is better. Improve on it. \
         Other branches start from the same point, so try something of your own."
    );
    Order { fork_of: Some(child.clone()), ..order }.after(child).note("score", note)
}

/// A child's score, which is measured once and kept on its record.
fn score(crew: &mut Crew, child: &Record, command: &str) -> Result<Result<f64, Failure>> {
    if let Some(failure) = failure_of(child) {
        return Ok(Err(failure));
    }
    let mut score = child.membership.as_ref().and_then(|it| it.score.clone());
    if score.is_none() && crew.interruption().is_none() {
        let log = |_| Log(crew.files.0.join("score"));
        let ran = crew.with_runner(&|| crew.interruption().is_none(), |runner| {
            runner.run(child.result(), &[command.to_owned()], log)
        });
        score = match ran {
            Err(error) if error.is::<Interrupted>() => None,
            ran => ran?.checks.first().map(read_score),
        };
        crew.store.update(&child.id, |record| {
            record.membership.iter_mut().for_each(|it| it.score.clone_from(&score));
        })?;
    }
    let score = score.unwrap_or_else(|| {
        crew.stop = crew.stop.take().or_else(|| crew.interruption());
        Err("was not run".into())
    });
    let failure =
        |why| Failure::new(Reason::InvalidResult, format!("for {}, `score` {why}", child.step()));
    Ok(score.map_err(failure))
}

fn read_score(ran: &Check) -> Result<f64, String> {
    let last = ran.output.trim_end().lines().next_back().unwrap_or_default().trim();
    let shown = text::clip(last, 100);
    match (&ran.inconclusive, ran.exit_code) {
        (Some(why), _) => Err(format!("is inconclusive: {why}")),
        (None, 0) => {
            let number = last.parse().ok().filter(|it: &f64| it.is_finite());
            number.ok_or_else(|| format!("ended with {shown:?}, which is not a number"))
        }
        (None, code) => Err(format!("exited with code {code}: {shown:?}")),
    }
}
