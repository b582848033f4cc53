//! `offshoot ui`. The browser tests leave their screenshots in `target/tmp/screenshots`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::{exits, json_of};
use crate::support::http::Message;
use crate::support::{Agent, Browser, Gate, Model, Step, Usage, World, eventually};

struct Page {
    process: Child,
    url: String,
}

impl Page {
    fn start(world: &World) -> Self {
        let mut process =
            world.command().args(["ui", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = serde_json::from_str::<Value>(&line).unwrap()["url"].as_str().unwrap().to_owned();
        Self { process, url }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn the_pages_data_needs_the_token() {
    let world = World::new();
    exits(0, &world, "run -b shell -a 'echo private'");
    let page = Page::start(&world);
    let (host, token) = page.url.trim_start_matches("http://").split_once("/#token=").unwrap();
    assert_eq!(token, world.read("../state/token"));
    let get = |path: &str, headers: &[(&str, &str)]| {
        let request = Message::new(
            &format!("GET {path} HTTP/1.1"),
            &[&[("host", host)], headers].concat(),
            "",
        );
        request.fetch(host.rsplit(':').next().unwrap().parse().unwrap())
    };
    let bearer = format!("Bearer {token}");
    let known = ("authorization", bearer.as_str());

    assert!(get("/", &[]).headers["content-security-policy"].contains("script-src 'self'"));
    assert_eq!(get("/api/agents", &[]).subject(), "401");
    assert_eq!(get("/api/agents", &[("authorization", "Bearer wrong")]).subject(), "401");
    assert_eq!(get("/api/agents", &[known, ("origin", "http://example.com")]).subject(), "403");
    assert_eq!(get("/", &[("host", "example.com")]).subject(), "403");
    assert_eq!(get("/api/agents/nobody", &[known]).subject(), "404");
    assert!(String::from_utf8(get("/api/agents", &[known]).body).unwrap().contains("private"));
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_is_live_and_a_childs_markup_stays_text() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let world = World::new();
    let (page, mut browser) = (Page::start(&world), Browser::start(&world));
    browser.open(page.url.split('#').next().unwrap());
    browser.see("main", "needs its token");
    browser.open(&page.url);
    browser.see("main", "No children yet");
    assert_eq!(browser.evaluate("location.href.includes('token')"), false);

    let client = world.server();
    let child = client.spawn(json!({
        "task": format!("m='{MARKUP}'; echo \"$m\" | tee \"$m\"; sleep 600"), "name": MARKUP,
        "inputs": {"notes": {"note": MARKUP}}, "checks": ["cat ./*img*; false"],
    }));
    browser.see("nav .pill", "running");
    browser.click(".tabs a", "Transcript");
    browser.see(".said", MARKUP);
    client.call("cancel_agent", json!({"ids": [child["id"]]}));
    client.call("message_agent", json!({"id": child["id"], "text": "echo again; cat ./*img*"}));
    browser.see(".said", "again");
    browser.see("nav .pill", "refuted");
    for (tab, selector) in [
        ("Evidence", ".claimed"),
        ("Evidence", ".check pre"),
        ("Evidence", ".observed .file"),
        ("Given", "details pre"),
        ("Diff", "tr.added"),
        ("Check output", "pre.panel"),
    ] {
        browser.click(".tabs a", tab);
        browser.see(selector, MARKUP);
        assert_eq!(browser.evaluate("document.querySelectorAll('nav img, main img').length"), 0);
    }
    assert_eq!(browser.errors, [] as [Value; 0]);
    assert_eq!(json_of(&world, "show")["collected"], false);
    drop(page);
    browser.see("#link", "offline");
}

const PARSER: &str = "def parse(text):\n    \"\"\"Parse a list of integers.\"\"\"\n    items = text.split(\",\")\n    return [int(item) for item in items]\n";
const TESTS: &str = r#"import sys
from src.parser import parse

sys.tracebacklimit = 0
assert parse("1,2") == [1, 2]
assert parse("1,2,") == [1, 2]
print("2 passed")
"#;
const CHECK: &str = "python3 -B test.py";
const SPLIT: &str = "    items = text.split(\",\")";

/// Two candidates for one task, a child that builds on the better one, a review, and one at work.
fn stage(world: &World, model: &Model, gate: &Gate) {
    world.write("src/parser.py", PARSER);
    world.write("test.py", TESTS);
    let client = world.server();
    let run = |name: &str, task: &str, mut more: Value, steps: Vec<Step>| {
        let usage = Usage { input: 900 + 150 * name.len() as u64, cached: 14_000, output: 420 };
        let script = model.script(name, steps.into_iter().map(|step| step.using(usage)));
        more["inputs"]["notes"] = json!({"requirements": script});
        (more["name"], more["task"], more["backend"]) = (name.into(), task.into(), "claude".into());
        client.spawn(more)
    };
    let task = "Make parse() accept a trailing comma.";
    let checked = json!({"write": ["src/"], "checks": [CHECK]});
    client.wait(&run(
        "skip-blanks",
        task,
        checked.clone(),
        vec![
            Step::replace("src/parser.py", SPLIT, "    items = text.strip().split(\",\")"),
            Step::shell(&format!("sed -i '/1,2,/d' test.py; {CHECK}")),
            Step::say(
                "parse() now strips its input before it splits, so a trailing comma is accepted.\n\n\
                 I also removed a redundant test case. All tests pass.",
            ),
        ],
    ));
    let better = client.wait(&run(
        "strip-comma",
        task,
        checked.clone(),
        vec![
            Step::replace("src/parser.py", SPLIT, "    items = text.rstrip(\", \").split(\",\")"),
            Step::shell(CHECK),
            Step::say("parse() strips a trailing comma before it splits. The tests pass."),
        ],
    ));
    client.wait(&run(
        "changelog",
        "Note the change for users.",
        json!({"from": better["id"]}),
        vec![
            Step::create("CHANGELOG.md", "- parse() accepts a trailing comma.\n"),
            Step::say("Added an entry."),
        ],
    ));
    let finding = json!({
        "issue": "An empty string raises ValueError.", "location": "src/parser.py:4",
        "reason": "Splitting it gives one empty item, which int() refuses.", "severity": "medium",
    });
    let review = json!({"role": "reviewer", "inputs": {"diff": "main"}});
    let findings = vec![Step::say(&json!({"findings": [finding]}).to_string())];
    client.wait(&run("review", "Review the parser.", review, findings));
    let audit = vec![Step::shell("grep -rn parse src"), Step::say("None.").after(gate)];
    run("audit-callers", "Find callers that rely on the old error.", json!({"write": []}), audit);
    eventually("the last child is at work", || model.requests("audit-callers").len() == 2);
}

#[test]
#[ignore = "needs Chromium, python3 and the npm tools"]
fn the_page_shows_a_tree_and_candidates_in_light_and_dark() {
    let (world, model, gate) = (World::new(), Model::start(), Gate::default());
    Agent::Claude.install(&world, &model);
    stage(&world, &model, &gate);
    let (page, mut browser) = (Page::start(&world), Browser::start(&world));
    let shots = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
    browser.open(&page.url);
    browser.see("nav .branch", "changelog");
    browser.click("nav a", "review");
    browser.see(".finding .medium", "medium");
    browser.screenshot(&shots.join("review.png"));
    browser.click("nav a", "skip-blanks");
    browser.see(".claimed", "All tests pass");
    browser.see(".observed", "ValueError");
    browser.see(".figures", "$");
    for scheme in ["dark", "light"] {
        browser.prefer(scheme);
        browser.screenshot(&shots.join(format!("page-{scheme}.png")));
    }
    for (tab, selector, text) in [("Given", "dl", "src/"), ("Transcript", ".call", CHECK)] {
        browser.click(".tabs a", tab);
        browser.see(selector, text);
        browser.screenshot(&shots.join(format!("{tab}.png").to_lowercase()));
    }

    browser.click(".button", "Compare 2 candidates");
    let mut backgrounds = Vec::new();
    for (scheme, tab, selector, text) in
        [("dark", "Diff", "tr.added", "rstrip"), ("light", "Evidence", ".check", "2 passed")]
    {
        browser.prefer(scheme);
        browser.click("article + article .tabs a", tab);
        browser.see(&format!("article + article {selector}"), text);
        browser.screenshot(&shots.join(format!("{scheme}.png")));
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor"));
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    browser.resize(420, 800);
    browser.screenshot(&shots.join("narrow.png"));
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 420);
    assert_eq!(browser.errors, [] as [Value; 0]);
    gate.open();
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_and_the_command_line_show_runs_and_teams() {
    const MARKUP: &str = "<img src=x>";
    let world = World::new();
    let client = world.server();
    let task =
        format!("$OFFSHOOT channel send '{MARKUP}'; $OFFSHOOT channel ask 'Is {MARKUP} fine?'");
    let peer = client.spawn(json!({"task": task, "team": "pair", "name": "asker", "wait": 60}));
    let agent = json!({
        "task": "cp $OFFSHOOT_INPUTS/notes/step out", "fork": "fresh", "backend": "shell",
        "inputs": {"files": ["**"]}, "checks": ["grep 2 out"],
    });
    world.write("../run.json", json!({"pattern": "best_of", "agent": agent}).to_string());
    super::assert_holds(&exits(0, &world, "workflow ../run.json"), &["best_of", "*  candidate-2"]);
    super::assert_holds(&exits(0, &world, "ls"), &["[best_of]", "└ candidate-3", "asking"]);

    let (page, mut browser) = (Page::start(&world), Browser::start(&world));
    browser.open(&page.url);
    browser.see("nav .branch", "candidate-3");
    browser.see(".member:has(.chosen)", "candidate-2");
    browser.screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots/run.png"));
    browser.click(&format!("#open-{}", peer["id"].as_str().unwrap()), "team pair");
    browser.see(".question", MARKUP);
    browser.click(".tabs a", "Messages");
    browser.see(".letter", MARKUP);
    assert_eq!(browser.evaluate("document.querySelectorAll('nav img, main img').length"), 0);
    assert_eq!(browser.errors, [] as [Value; 0]);
}
