//! Text for a terminal. Everything passes through [`inert`], so no child can send it an escape
//! sequence, whatever a command chooses to show.

use std::fmt::{Display, Write as _};
use std::io::Write;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.bold();
pub const DIM: Style = PLAIN.dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

/// Output that is being laid out. Its colours are dropped unless it goes to a terminal.
#[derive(Default)]
pub struct Screen(String);

impl Screen {
    pub fn put(&mut self, style: Style, text: impl Display) -> &mut Self {
        let _ = write!(self.0, "{style}{}{style:#}", inert(&text.to_string()));
        self
    }

    pub fn line(&mut self, style: Style, text: impl Display) -> &mut Self {
        self.put(style, text).end()
    }

    pub fn end(&mut self) -> &mut Self {
        self.0.push('\n');
        self
    }

    /// Someone else's text, behind a bar so that none of its lines can pass for Offshoot's.
    pub fn quote(&mut self, style: Style, text: &str) -> &mut Self {
        for line in text.trim_end().lines() {
            self.put(DIM, "  │ ").line(style, line);
        }
        self
    }

    /// Rows of cells, in columns as wide as their widest cell.
    pub fn table(&mut self, rows: &[Vec<(Style, String)>]) -> &mut Self {
        let width = |column: usize| {
            rows.iter().filter_map(|row| row.get(column)).map(|it| it.1.width()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
        for row in rows {
            let mut gap = 0;
            for ((style, text), width) in row.iter().zip(&widths) {
                self.put(PLAIN, " ".repeat(gap)).put(*style, text);
                gap = width - text.width() + 2;
            }
            self.end();
        }
        self
    }

    pub fn patch(&mut self, patch: &str) -> &mut Self {
        let mut in_header = true;
        for line in patch.lines() {
            in_header = line.starts_with("diff --git ") || in_header && !line.starts_with("@@");
            let style = match line.bytes().next() {
                _ if in_header => BOLD,
                Some(b'@') => ACCENT,
                Some(b'+') => GOOD,
                Some(b'-') => BAD,
                _ => PLAIN,
            };
            self.line(style, line);
        }
        self
    }

    pub fn print(&self) -> Result<()> {
        let mut output = anstream::stdout().lock();
        output.write_all(self.0.as_bytes())?;
        Ok(output.flush()?)
    }

    /// Prints to standard error, where a failure has nowhere to be reported.
    pub fn remark(&self) {
        let _ = anstream::stderr().write_all(self.0.as_bytes());
    }
}

/// Whether a terminal would obey `character`, or reorder the text around it.
fn is_command(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with every command to the terminal spelled out.
fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        match is_command(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// `text` on one line of at most `columns`.
pub fn one_line(text: &str, columns: usize) -> String {
    let flat = inert(&text.split_whitespace().take(columns).collect::<Vec<_>>().join(" "));
    if flat.width() <= columns {
        return flat;
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < columns
    };
    flat.chars().take_while(fits).chain(['…']).collect()
}

/// Asks at the terminal. `usual` is the answer that Enter gives.
pub fn ask(question: &str, usual: bool) -> Result<bool> {
    loop {
        let choices = if usual { " [Y/n] " } else { " [y/N] " };
        Screen::default().put(BOLD, question).put(DIM, choices).remark();
        let mut answer = String::new();
        let has_ended = std::io::stdin().read_line(&mut answer)? == 0;
        match answer.trim().to_lowercase().as_str() {
            "" => return Ok(usual && !has_ended),
            "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            _ => {}
        }
    }
}

/// Prints one line of JSON, with the controls that JSON lets through escaped too.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    let mut line = String::new();
    for character in serde_json::to_string(value)?.chars() {
        match is_command(character) {
            true => write!(line, "\\u{:04x}", u32::from(character))?,
            false => line.push(character),
        }
    }
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn a_line_is_inert_and_fits(text in "[\\x00-\\x9f漢\u{202e}]{0,80}", columns in 2usize..60) {
            let line = one_line(&text, columns);
            prop_assert!(line.width() <= columns);
            prop_assert!(!line.contains(|it: char| it.is_control() || is_command(it)));
        }
    }
}
