//! Finds instructions that dispatch a subagent and leave its context, inputs or output unstated.
//!
//! It runs in CI, so it errs towards silence: only an order counts as a dispatch, and any plausible
//! mention counts as a statement.

mod passages;
mod phrases;
mod search;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use self::passages::Passage;
use self::phrases::{Language, Phrases};
use crate::settings;

const IGNORE_FILE: &str = "offshoot-lint: ignore-file";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Aspect {
    Context,
    Inputs,
    Output,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub file: PathBuf,
    pub line: usize,
    pub sentence: String,
    pub missing: Vec<Aspect>,
    /// Words to add, in the sentence's language.
    pub suggestion: String,
}

#[derive(Serialize)]
pub struct Report {
    pub files: usize,
    pub findings: Vec<Finding>,
}

pub fn lint(paths: &[PathBuf]) -> Result<Report> {
    let files = search::files(paths)?;
    let (phrases, mut findings) = (Phrases::new(), Vec::new());
    for file in &files {
        findings.extend(check(file, &settings::read_text(file)?.unwrap_or_default(), &phrases));
    }
    Ok(Report { files: files.len(), findings })
}

fn check(file: &Path, text: &str, phrases: &Phrases) -> Vec<Finding> {
    if text.contains(IGNORE_FILE) {
        return Vec::new();
    }
    // Pasted text has no-break spaces, after which Markdown would see no list.
    let passages = passages::split(&text.replace('\u{a0}', " "));
    let orders =
        |passage: &Passage| passage.sentences.iter().any(|it| phrases.dispatch(&it.text).is_some());
    let dispatches: Vec<bool> = passages.iter().map(|it| it.is_prose && orders(it)).collect();
    // What is said of every subagent holds wherever it is said.
    let general = passages.iter().zip(&dispatches).filter(|(_, is_dispatch)| !**is_dispatch);
    let general = general.flat_map(|(passage, _)| &passage.sentences).map(|it| it.text.as_str());
    let general: Vec<_> = general.filter(|it| phrases.is_general(it)).collect();

    let mut findings = Vec::new();
    for (position, passage) in passages.iter().enumerate() {
        let introduces_another = passages
            .get(position + 1)
            .is_some_and(|next| dispatches[position + 1] && next.is_nested_in(passage));
        if !dispatches[position] || passage.is_ignored || introduces_another {
            continue;
        }
        // A dispatch is explained by the lead-in of its list, and by what follows it up to the next
        // one or the end of its section.
        let following = passages.iter().zip(&dispatches).skip(position + 1);
        let following = following.take_while(|(next, is_dispatch)| {
            !next.ends_section_of(passage) && (!**is_dispatch || next.is_nested_in(passage))
        });
        let lead_in = passages[..position].iter().rfind(|it| passage.is_nested_in(it));
        let told = lead_in.into_iter().chain([passage]).chain(following.map(|(next, _)| next));
        let told = told.flat_map(|it| &it.sentences).map(|it| it.text.as_str());
        let told = told.chain(general.iter().copied()).collect::<Vec<_>>().join("\n");
        let mut missing = vec![Aspect::Context, Aspect::Inputs, Aspect::Output];
        missing.retain(|aspect| !phrases.states(&told, *aspect));
        for sentence in passage.sentences.iter().filter(|_| !missing.is_empty()) {
            findings.extend(phrases.dispatch(&sentence.text).map(|language| Finding {
                file: file.to_owned(),
                line: sentence.line,
                sentence: sentence.text.clone(),
                missing: missing.clone(),
                suggestion: suggest(&missing, language),
            }));
        }
    }
    findings
}

fn suggest(missing: &[Aspect], language: Language) -> String {
    let wording = |aspect: &Aspect| match (language, aspect) {
        (Language::English, Aspect::Context) => {
            "Start it with a fresh context (or: fork this conversation). "
        }
        (Language::English, Aspect::Inputs) => "Give it only <files, diff, requirements>. ",
        (Language::English, Aspect::Output) => "Have it return <fields or format>.",
        (Language::Chinese, Aspect::Context) => "使用全新上下文（或：fork 当前对话）。",
        (Language::Chinese, Aspect::Inputs) => "只提供<文件、diff、需求>。",
        (Language::Chinese, Aspect::Output) => "要求返回<字段或格式>。",
    };
    missing.iter().map(wording).collect::<String>().trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::Aspect::*;
    use super::*;

    fn found(text: &str, phrases: &Phrases) -> Vec<(usize, Vec<Aspect>)> {
        let findings = check("SKILL.md".as_ref(), text, phrases);
        findings.into_iter().map(|it| (it.line, it.missing)).collect()
    }

    #[test]
    fn sentences_get_their_labels() {
        let (phrases, mut wrong) = (Phrases::new(), Vec::new());
        for case in include_str!("sentences.tsv").lines().filter(|it| !it.starts_with('#')) {
            let (label, sentence) = case.split_once('\t').unwrap();
            let missing = found(sentence, &phrases).pop().map(|it| it.1).unwrap_or_default();
            let letters: String = missing.iter().map(|it| format!("{it:?}").remove(0)).collect();
            if letters != label.trim_matches('-') {
                wrong.push(format!("{label}, not {letters:?}: {sentence}"));
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }

    #[test]
    fn a_statement_reaches_as_far_as_a_reader_would_take_it() {
        let text = "---\ndescription: Use a subagent to review.\n---\n# Steps\n\n\
            Every subagent starts with a fresh context.\n\n\
            1. Spawn a subagent to plan.\n\
            2. Read the plan.\n   Then dispatch a reviewer\n   agent:\n   - Input: the plan\n   - Output: JSON\n\n\
            <!-- offshoot-lint: ignore -->\nSpawn a subagent to tidy up.\n\n\
            Launch a subagent to test.\n\n```\nSpawn a subagent. Give it the diff.\n```\n\n\
            # Notes\n\nReturn a table.\n\n> Spawn a subagent to quote.\n";
        let expected = [(8, vec![Inputs, Output]), (18, vec![Output])];
        let phrases = Phrases::new();
        assert_eq!(found(text, &phrases), expected);
        assert_eq!(found(&text.replace('\n', "\r\n"), &phrases), expected);
        assert_eq!(found(&format!("{text}<!-- {IGNORE_FILE} -->"), &phrases), []);
    }

    #[test]
    fn a_lead_in_speaks_for_its_list() {
        let text = "Delegate to fresh subagents:\n\n1. Spawn a subagent to plan.\n2. Spawn a subagent that returns JSON.\n";
        let expected = [(3, vec![Inputs, Output]), (4, vec![Inputs])];
        assert_eq!(found(text, &Phrases::new()), expected);
        assert_eq!(found(&text.replace(' ', "\u{a0}"), &Phrases::new()), expected);
    }

    #[test]
    fn following_a_suggestion_settles_the_finding() {
        let phrases = Phrases::new();
        for sentence in ["Spawn a subagent to review. ", "派一个子代理去审查。"] {
            let finding = check("SKILL.md".as_ref(), sentence, &phrases).remove(0);
            assert_eq!(found(&format!("{sentence}{}", finding.suggestion), &phrases), []);
        }
    }
}
