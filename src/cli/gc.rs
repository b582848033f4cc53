//! `offshoot gc`.

use anyhow::Result;

use crate::agents::Agents;
use crate::store::Home;

pub fn run(ids: &[String]) -> Result<()> {
    let swept = Agents::new(Home::locate()?, std::env::current_dir()?).gc(ids)?;
    println!("{}", serde_json::to_string_pretty(&swept)?);
    Ok(())
}
