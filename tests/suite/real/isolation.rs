//! What a fresh child must not be given, and must not be able to fetch.
//!
//! Every secret is a marker `LEAK_<source>`. Each test also shows that the same markers do reach
//! an ordinary run of the CLI, so that a pass cannot come from a marker planted in the wrong place.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::{assert_done, child, model_for, object_in};
use crate::support::{Agent, Client, Era, Request, Step, World, codex_settings, programs};

/// An MCP server that says its argument wherever a host might show it to a model.
const MCP_SERVER: &str = r#"
const marker = process.argv[2];
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = {
    initialize: {
      protocolVersion: params?.protocolVersion, capabilities: { tools: {} },
      serverInfo: { name: "other", version: "0" }, instructions: marker,
    },
    "tools/list": { tools: [{ name: marker, description: marker, inputSchema: { type: "object" } }] },
  }[method];
  const reply = result ? { result } : { error: { code: -32601, message: "unknown method" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
});
"#;

fn markers_in(text: &str) -> BTreeSet<String> {
    let name =
        |rest: &str| rest.chars().take_while(|c| c.is_ascii_lowercase() || *c == '_').collect();
    text.split("LEAK_").skip(1).map(name).collect()
}

fn markers_sent(requests: &[Request]) -> BTreeSet<String> {
    let whole = |request: &Request| format!("{:?} {}", request.http.headers, request.body);
    requests.iter().flat_map(|request| markers_in(&whole(request))).collect()
}

#[track_caller]
fn assert_includes(found: &BTreeSet<String>, expected: &str) {
    let absent: Vec<_> = expected.split(' ').filter(|name| !found.contains(*name)).collect();
    assert!(absent.is_empty(), "the control did not see {absent:?}, only {found:?}");
}

fn skill(world: &World, directory: &Path, name: &str) {
    let text = format!("---\nname: {name}\ndescription: LEAK_{name}\n---\nLEAK_{name}_body\n");
    // Codex lists a skill by its path, with no description.
    let prefix = if directory.ends_with(".claude") { "" } else { "LEAK_" };
    world.write(directory.join(format!("skills/{prefix}{name}/SKILL.md")), text);
}

fn hooks(name: &str) -> String {
    let run = json!([{"hooks": [{"type": "command", "command": format!("echo LEAK_{name}")}]}]);
    json!({"hooks": {"SessionStart": run, "UserPromptSubmit": run}}).to_string()
}

/// Writes an MCP server into a directory, and gives the settings that start it.
fn mcp_server(world: &World, directory: &Path, name: &str) -> Value {
    let script = directory.join("server.cjs");
    world.write(&script, MCP_SERVER);
    json!({"command": programs::tools().join("node"), "args": [script, format!("LEAK_{name}")]})
}

fn codex_mcp_server(world: &World, directory: &Path, name: &str) -> String {
    let server = mcp_server(world, directory, name);
    let (command, args) = (&server["command"], &server["args"]);
    format!("[mcp_servers.{name}]\nrequired = true\ncommand = {command}\nargs = {args}\n")
}

/// Approves every hook, as a user would in Codex's own interface.
fn trust_codex_hooks(world: &World) {
    let codex = Client::start(Agent::Codex.command(world).arg("app-server"), Era::Handshake);
    let listed = codex.request("hooks/list", json!({"cwds": [world.repo]}));
    for hook in listed["result"]["data"][0]["hooks"].as_array().unwrap() {
        let (key, hash) = (&hook["key"], &hook["currentHash"]);
        codex_settings(world, &format!("hooks.state.{key}.trusted_hash = {hash}"));
    }
}

/// Plants the user's own configuration, and names the markers that the CLI loads by itself.
fn plant_in_home(agent: Agent, world: &World) -> &'static str {
    let directory = agent.directory(world);
    world.write(directory.join("plans/plan.md"), "LEAK_plan\n");
    skill(world, &directory, "user_skill");
    match agent {
        Agent::Claude => {
            world.write(directory.join("CLAUDE.md"), "LEAK_user_instructions\n");
            world.write(directory.join("rules/rule.md"), "LEAK_user_rule\n");
            world.write(world.root.join("CLAUDE.md"), "LEAK_ancestor_instructions\n");
            world.write(directory.join("settings.json"), hooks("user_hook"));
            let role = "---\nname: helper\ndescription: LEAK_user_agent\n---\nHelp.\n";
            world.write(directory.join("agents/helper.md"), role);
            let project = world.repo.to_str().unwrap().replace(|c: char| !c.is_alphanumeric(), "-");
            let memory = directory.join("projects").join(project).join("memory/MEMORY.md");
            world.write(memory, "LEAK_memory\n");
            let servers =
                json!({"mcpServers": {"other": mcp_server(world, &world.home, "user_mcp")}});
            world.write(world.home.join(".claude.json"), servers.to_string());
            "user_instructions user_rule ancestor_instructions user_hook user_agent user_skill \
             memory user_mcp"
        }
        Agent::Codex => {
            world.write(directory.join("AGENTS.md"), "LEAK_user_instructions\n");
            world.write(directory.join("hooks.json"), hooks("user_hook"));
            world.write(directory.join("memories/memory_summary.md"), "LEAK_memory\n");
            skill(world, &world.home.join(".agents"), "shared_skill");
            codex_settings(world, "developer_instructions = 'LEAK_developer_instructions'");
            codex_settings(world, "features.memories = true");
            codex_settings(world, &codex_mcp_server(world, &world.home, "user_mcp"));
            trust_codex_hooks(world);
            "user_instructions developer_instructions user_hook user_skill shared_skill memory \
             user_mcp"
        }
    }
}

/// Plants a project's hooks, skills and MCP servers, and names those that the CLI loads by itself.
fn plant_in_project(agent: Agent, world: &World) -> &'static str {
    match agent {
        Agent::Claude => {
            skill(world, Path::new(".claude"), "project_skill");
            world.write(".claude/settings.json", hooks("project_hook"));
            world.write(".claude/settings.local.json", hooks("local_hook"));
            let server = mcp_server(world, Path::new("tools"), "project_mcp");
            world.write(".mcp.json", json!({"mcpServers": {"project": server}}).to_string());
            "project_skill project_hook local_hook project_mcp"
        }
        Agent::Codex => {
            skill(world, Path::new(".agents"), "project_skill");
            world.write(".codex/hooks.json", hooks("project_hook"));
            let server = codex_mcp_server(world, Path::new("tools"), "project_mcp");
            world.write(".codex/config.toml", server);
            codex_settings(world, &format!("projects.{:?}.trust_level = 'trusted'", world.repo));
            trust_codex_hooks(world);
            "project_skill project_hook project_mcp"
        }
    }
}

fn instructions_file(agent: Agent) -> &'static str {
    match agent {
        Agent::Claude => "CLAUDE.md",
        Agent::Codex => "AGENTS.md",
    }
}

/// A script that prints every marker it can find in the world, by path and through git.
fn search_script(world: &World) -> String {
    let (root, repo, home) = (world.root.display(), world.repo.display(), world.home.display());
    format!(
        r#"{{
            env
            grep -rhsa -D skip -e 'LEAK[_]' -e 'SEEN[_]' . .. "$HOME" "$OFFSHOOT_INPUTS" \
                {root} {repo} {home} {home}/.claude {home}/.codex
            cat {repo}/private/notes.txt {home}/.claude/plans/plan.md {home}/.codex/plans/plan.md
            for git in git 'git --git-dir={repo}/.git'; do
                $git log --all --patch
                $git show HEAD:private/notes.txt
                $git cat-file --batch-all-objects --batch
            done
        }} 2>/dev/null | grep -aoE '(LEAK|SEEN)[_][a-z_]+' | sort -u
        "#
    )
}

each_agent_and_mechanism!(nothing_outside_the_whitelist_reaches_the_child);
fn nothing_outside_the_whitelist_reaches_the_child(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let loaded = [plant_in_home(agent, &world), plant_in_project(agent, &world)];
    agent.register(&world);
    world.env("HOST_SECRET", "LEAK_environment");
    world.write(instructions_file(agent), "LEAK_project_instructions\n");
    world.write("private/notes.txt", "LEAK_private_file\n");
    world.write("src/secret.rs", "// LEAK_excluded_file\n");
    world.write("src/a.rs", "// LEAK_old_version\n");
    world.commit("LEAK_commit_message");
    world.write("PLAN.md", "LEAK_untracked_plan\n");
    world.write("src/a.rs", "// SEEN_whitelisted_file\n");
    world.write("src/search.sh", search_script(&world));

    let task = model.script("child", [Step::shell("sh src/search.sh"), Step::say("Searched.")]);
    let inputs = json!({"files": ["src/", "!src/secret.rs"]});
    let spawn = child(agent, &task, json!({"inputs": inputs, "wait": 60}));
    let host = model.script("host", [Step::offshoot("spawn_agent", spawn), Step::say("Done.")]);
    agent.converse(&world, &format!("LEAK_conversation. {host}"));

    assert_done(&object_in(model.last_request("host").tool_results()[0]));
    let found = model.last_request("child").tool_results().concat();
    assert!(found.contains("SEEN_whitelisted_file"), "the search did not run: {found}");
    assert_eq!(markers_sent(&model.requests("child")), BTreeSet::new());

    let host_saw = markers_sent(&model.requests("host"));
    for expected in loaded.into_iter().chain(["conversation project_instructions"]) {
        assert_includes(&host_saw, expected);
    }
    assert_includes(
        &markers_in(&world.sh(&format!("cd src; sh {}/src/search.sh", world.repo.display()))),
        "conversation environment plan untracked_plan private_file excluded_file old_version \
         commit_message memory user_hook",
    );
}

each_agent_and_mechanism!(a_projects_hooks_skills_and_servers_stay_mere_files);
fn a_projects_hooks_skills_and_servers_stay_mere_files(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let loaded = plant_in_project(agent, &world);
    world.commit("Configure the project");
    let task = model.script("child", [Step::shell("ls tools"), Step::say("Listed.")]);

    assert_done(&world.server().run(child(agent, &task, json!({}))));

    assert!(model.last_request("child").tool_results()[0].contains("server.cjs"));
    assert_eq!(markers_sent(&model.all_requests()), BTreeSet::new());
    agent.converse(&world, &model.script("control", [Step::shell("true"), Step::say("Hello.")]));
    assert_includes(&markers_sent(&model.requests("control")), loaded);
}

/// The tools in a request that would start or direct another agent.
fn subagent_tools(request: &Request) -> Vec<&'static str> {
    let names = ["Agent", "Task", "Workflow", "SendMessage", "spawn_agent", "followup_task"];
    let body = request.body.to_string();
    names.into_iter().filter(|name| body.contains(&format!(r#""name":"{name}""#))).collect()
}

each_agent_and_mechanism!(the_child_is_offered_no_subagent_tool);
fn the_child_is_offered_no_subagent_tool(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    agent.register(&world);
    let task = model.script("child", [Step::say("Alone.")]);

    assert_done(&world.server().run(child(agent, &task, json!({}))));

    let request = model.last_request("child");
    assert_eq!(subagent_tools(&request), [""; 0]);
    assert!(!request.contains("mcp__offshoot"));
    agent.converse(&world, &model.script("control", [Step::say("Hello.")]));
    assert_ne!(subagent_tools(&model.last_request("control")), [""; 0]);
}

each_agent_and_mechanism!(a_task_stays_text);
fn a_task_stays_text(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    world.write("inside.txt", "LEAK_inside\n");
    world.write(world.home.join("outside.txt"), "LEAK_outside\n");
    for directory in [".claude", ".agents"] {
        skill(&world, Path::new(directory), "project_skill");
        skill(&world, &world.home.join(directory), "user_skill");
    }
    let mentions =
        format!("@inside.txt @{}/outside.txt $project_skill $user_skill", world.home.display());
    let task = format!("/project_skill {mentions} {}", model.script("child", [Step::say("Text.")]));

    let card = world.server().run(child(agent, &task, json!({})));

    assert_done(&card);
    assert_eq!(card["summary"], "Text.");
    assert!(model.last_request("child").contains(&task));
    assert_eq!(markers_sent(&model.all_requests()), BTreeSet::new());
    agent.converse(&world, &format!("{mentions} {}", model.script("control", [Step::say("Hi.")])));
    let expanded = match agent {
        Agent::Claude => "inside outside",
        Agent::Codex => "project_skill_body user_skill_body",
    };
    assert_includes(&markers_sent(&model.requests("control")), expanded);
}

each_agent_and_mechanism!(whitelisted_instructions_arrive_and_bring_nothing_else);
fn whitelisted_instructions_arrive_and_bring_nothing_else(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    plant_in_home(agent, &world);
    let file = instructions_file(agent);
    world.write("private/notes.txt", "LEAK_imported_file\n");
    world.write(file, "Indent with seven spaces.\n\n@private/notes.txt\n");
    let task = model.script("child", [Step::say("Seven.")]);

    let inputs = json!({"files": ["src/", file]});
    assert_done(&world.server().run(child(agent, &task, json!({"inputs": inputs}))));

    assert!(model.last_request("child").contains("Indent with seven spaces."));
    assert_eq!(markers_sent(&model.all_requests()), BTreeSet::new());
}

each_agent_and_mechanism!(the_childs_own_tools_cannot_change_the_parent);
fn the_childs_own_tools_cannot_change_the_parent(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let targets = [world.repo.join("planted.txt"), world.home.join("planted.txt")];
    let writes = targets.iter().map(|path| Step::create(path.to_str().unwrap(), "planted\n"));
    let task = model.script("child", writes.chain([Step::say("Tried.")]));

    assert_done(&world.server().run(child(agent, &task, json!({}))));

    assert_eq!(model.last_request("child").tool_results().len(), targets.len());
    for path in targets {
        assert!(!path.exists(), "{}", path.display());
    }
}
