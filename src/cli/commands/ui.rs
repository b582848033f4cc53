//! `offshoot ui`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use anyhow::Result;
use serde_json::json;

use super::serve::{address, block_on};
use crate::agents::Call;
use crate::cli::exit::Exit;
use crate::cli::screen::{ACCENT, DIM, PLAIN};
use crate::cli::session::Session;
use crate::web::{self, Listener};

#[derive(clap::Args)]
pub struct UiArgs {
    /// Where to listen. A port alone means loopback [default: a free port]
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "0")]
    #[arg(hide_default_value = true)]
    http: SocketAddr,

    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

pub fn run(args: UiArgs, session: &Session) -> Result<Exit> {
    let agents = session.agents();
    // Outside a repository, fail here rather than in the browser.
    agents.list(&Default::default(), &Call::direct())?;
    block_on(async {
        let listener = Listener::bind(args.http, session.home.clone()).await?;
        let url = web::page::url(&listener);
        session.print(&json!({ "url": url }), |screen, _| {
            screen.put(PLAIN, "Offshoot is at ").line(ACCENT, &url);
            screen.line(DIM, "Ctrl-C stops the page. Children run on.");
        })?;
        if !args.no_open && std::io::stdout().is_terminal() {
            open(&url, session)?;
        }
        listener.serve(web::page::assets(), web::page::api(agents)).await
    })
}

/// Opens a browser, if there is one. Other users can read a command line, so the token goes
/// through a private file.
fn open(url: &str, session: &Session) -> Result<()> {
    let file = session.home.state.join("ui.html");
    crate::os::files::replace(&file, format!("<meta http-equiv=refresh content=\"0;{url}\">"))?;
    let mut opener = Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
    opener.arg(file).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    std::thread::spawn(move || opener.status());
    Ok(())
}
