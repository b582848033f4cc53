//! The supervisor's end of a child's channel. The socket alone says who is calling, so a child
//! cannot speak as another or name anyone outside its team.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags};
use serde_json::{Value, json};

use super::letters::{self, Delivery, Letter};
use super::wire::{AskArgs, LONGEST_WAIT, ReceiveArgs, Reply, Request, SendArgs};
use super::{Peer, Team};
use crate::context::manifest::{self, Item};
use crate::evidence::Redactor;
use crate::os::fifo::{self, Fifo};
use crate::os::files;
use crate::os::socket::Service;
use crate::refusal::{Code, Refusal};
use crate::store::{AgentId, Beacon, Home, Record, Store, Wait};
use crate::text;

const MAX_CALLS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// It has to fit a card whole.
const MAX_QUESTION_BYTES: usize = 1000;
const USUAL_WAIT_SECONDS: u32 = 600;
const FROM_THE_PARENT: &str =
    "The parent has sent you a message. If it does not follow, end your turn to get it.";

pub struct Desk {
    pub home: Home,
    pub id: AgentId,
    pub beacon: Beacon,
    /// The list of what must not leave the child in its own words.
    pub secrets: PathBuf,
}

impl Desk {
    pub const SOCKET: &str = "channel.sock";

    /// Answers at a socket in `directory` until the service is dropped.
    pub fn open(self, directory: &Path) -> Result<Service> {
        let shared = Arc::new((self, Mutex::new(())));
        Service::start(directory, Self::SOCKET, move |stream| {
            ensure!(Arc::strong_count(&shared) <= MAX_CALLS, "too many calls at once");
            let shared = shared.clone();
            std::thread::spawn(move || {
                let (desk, waits) = &*shared;
                if let Err(error) = desk.answer(&stream, waits) {
                    let _ = respond(&stream, Err(Refusal::from(error).to_string()));
                }
            });
            Ok(())
        })
    }

    fn answer(&self, stream: &UnixStream, waits: &Mutex<()>) -> Result<()> {
        let mut line = String::new();
        BufReader::new(stream.take(MAX_REQUEST_BYTES)).read_line(&mut line)?;
        let request = serde_json::from_str(&line).map_err(|error| {
            Refusal::invalid(format!("the call is over 1 MB or malformed: {error}"), "Correct it")
        })?;
        let call = Call { desk: self, store: Store::open(self.home.clone())?, stream };
        // A child waits for one thing at a time.
        let is_wait = !matches!(request, Request::Send(_));
        let _turn = is_wait.then(|| waits.lock().unwrap_or_else(PoisonError::into_inner));
        match request {
            Request::Send(args) => call.send(&args),
            Request::Ask(args) => call.ask(&args),
            Request::Receive(args) => call.receive(&args),
        }
    }
}

fn respond(mut stream: &UnixStream, reply: Reply) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(&reply)? + "\n").as_bytes())?)
}

struct Call<'a> {
    desk: &'a Desk,
    store: Store,
    stream: &'a UnixStream,
}

impl Call<'_> {
    fn send(&self, args: &SendArgs) -> Result<()> {
        let text = self.outgoing("text", &args.text, letters::MAX_TEXT_BYTES)?;
        let (record, team) = self.member()?;
        let peers = self.peers(&team)?;
        let to = args.to.as_deref().map(|name| addressee(name, &peers)).transpose()?;
        let letter = Letter { from: Peer::from(&record), to, text };
        letters::post(&team.log(&self.store.home), &letter)?;
        for peer in peers.iter().filter(|it| !it.status.has_ended()) {
            Fifo::ring(&self.store.home.agent(&peer.id).mail_bell());
        }
        respond(self.stream, Ok(json!({ "sent": true, "peers": roll(&peers) })))
    }

    fn receive(&self, args: &ReceiveArgs) -> Result<()> {
        let (before, team) = self.member()?;
        let unread = || team.unread(&self.store.home, &before);
        let mut note = None;
        if args.timeout != Some(0) && unread()?.is_empty() {
            let has_mail = || Ok(!unread()?.is_empty());
            let was_cut_short = self.wait(Wait::Peers, args.timeout, has_mail)?.is_none();
            note = was_cut_short.then_some(FROM_THE_PARENT);
        }
        let batch = unread()?;
        let mut reply = json!({
            "messages": batch.iter().map(|it| &it.letter).collect::<Vec<_>>(),
            "peers": roll(&self.peers(&team)?),
        });
        note.into_iter().for_each(|note| reply["note"] = note.into());
        self.file(&batch)?;
        let move_to = |place| self.store.update(&before.id, |record| record.mail_read = place);
        move_to(batch.last().map_or(before.mail_read, |it| it.end))?;
        // If the caller has gone, the next one gets these.
        respond(self.stream, Ok(reply)).or_else(|_| move_to(before.mail_read))
    }

    fn ask(&self, args: &AskArgs) -> Result<()> {
        let question = self.outgoing("question", &args.question, MAX_QUESTION_BYTES)?;
        let reply = match self.wait(Wait::Answer(question), args.timeout, || Ok(false))? {
            Some(Wait::Answered(answer)) => {
                let agent = self.store.home.agent(&self.desk.id);
                let count = manifest::load(&agent)?.iter().filter(|it| it.kind == "answer").count();
                self.keep("answer", &format!("answers/{}", count + 1), &answer, None)?;
                json!({ "answer": answer })
            }
            None => json!({ "note": FROM_THE_PARENT }),
            Some(_) => json!({
                "note": "The parent did not answer. Use your own judgement, and say in your report what you assumed."
            }),
        };
        respond(self.stream, Ok(reply))
    }

    /// Puts `wait` on record and sleeps until it is met, the parent changes it, the time is up or
    /// the caller goes. Returns it as it then stood.
    fn wait(
        &self,
        wait: Wait,
        seconds: Option<u32>,
        is_met: impl Fn() -> Result<bool>,
    ) -> Result<Option<Wait>> {
        let Self { desk: Desk { id, beacon, .. }, store, stream } = self;
        let limit = Duration::from_secs(seconds.unwrap_or(USUAL_WAIT_SECONDS).into());
        let deadline = Instant::now() + limit.min(LONGEST_WAIT);
        let bell = Fifo::hold(&store.home.agent(id).mail_bell())?;
        store.update(id, |record| {
            record.has_asked |= matches!(wait, Wait::Answer(_));
            record.waiting = Some(wait.clone());
        })?;
        let sleep = || loop {
            bell.drain();
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || store.get(id)?.waiting.as_ref() != Some(&wait) || is_met()? {
                return anyhow::Ok(());
            }
            let mut set = [PollFd::new(stream, PollFlags::IN), PollFd::new(&bell, PollFlags::IN)];
            fifo::poll(&mut set, left)?;
            if !set[0].revents().is_empty() {
                return Ok(());
            }
        };
        let slept = beacon.flash().and_then(|()| sleep());
        let last = store.update(id, |record| record.waiting.take())?;
        slept.map(|()| last)
    }

    /// Records letters among the child's inputs. Each is named by its place, so once.
    fn file(&self, batch: &[Delivery]) -> Result<()> {
        let inputs = self.store.home.agent(&self.desk.id).inputs();
        for Delivery { letter, end } in batch {
            let name = format!("peers/{end}");
            if !inputs.join(&name).exists() {
                self.keep("peer", &name, &letter.text, Some(format!("from {}", letter.from.id)))?;
            }
        }
        Ok(())
    }

    fn keep(&self, kind: &str, name: &str, text: &str, note: Option<String>) -> Result<()> {
        let agent = self.store.home.agent(&self.desk.id);
        files::replace(&agent.inputs().join(name), text)?;
        manifest::add(&agent, [Item::new(kind, name, text.as_bytes(), note)])
    }

    fn outgoing(&self, field: &str, text: &str, limit: usize) -> Result<String> {
        if text.trim().is_empty() {
            bail!(Refusal::invalid(format!("`{field}` is empty"), "Say something"));
        }
        if text::json_size(&text) > limit + r#""""#.len() {
            let problem = format!("`{field}` is over {limit} bytes");
            bail!(Refusal::new(Code::TooLarge, problem, "Shorten it"));
        }
        Ok(Redactor::load(&self.desk.secrets)?.clean_text(text))
    }

    fn member(&self) -> Result<(Record, Team)> {
        let record = self.store.get(&self.desk.id)?;
        let Some(team) = record.team.clone() else {
            bail!(Refusal::new(Code::NotAllowed, "this child is in no team", "Work by yourself"));
        };
        Ok((record, team))
    }

    fn peers(&self, team: &Team) -> Result<Vec<Record>> {
        let mut members = self.store.team(&team.key)?;
        members.retain(|it| it.id != self.desk.id);
        Ok(members)
    }
}

fn addressee(name: &str, peers: &[Record]) -> Result<Peer> {
    let named =
        peers.iter().filter(|it| it.id.as_str() == name || it.name.as_deref() == Some(name));
    let (ended, live): (Vec<_>, Vec<_>) = named.partition(|it| it.status.has_ended());
    let (code, fault) = match (&live[..], ended.is_empty()) {
        ([only], _) => return Ok(Peer::from(*only)),
        ([], true) => (Code::UnknownAgent, "no peer of yours so far"),
        ([], false) => (Code::WrongState, "a peer that has ended"),
        _ => (Code::InvalidArgument, "more than one peer"),
    };
    let problem = format!(
        "`to` is {:?}, which names {fault}. The peers are {}",
        text::clip(name, 100),
        roll(peers)
    );
    bail!(Refusal::new(code, problem, "Name one that is at work, or leave it out to send to all"))
}

/// The peers, those at work first.
fn roll(peers: &[Record]) -> Value {
    const SHOWN: usize = 50;
    let (ended, live): (Vec<_>, Vec<_>) = peers.iter().partition(|it| it.status.has_ended());
    let entry = |it: &Record| json!({ "id": it.id, "name": it.name, "status": it.status });
    live.into_iter().chain(ended.into_iter().rev()).take(SHOWN).map(entry).collect()
}
