//! Markdown as passages of sentences, each with its line.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

const IGNORE_NEXT: &str = "offshoot-lint: ignore";
const ABBREVIATIONS: [&str; 4] = ["e.g.", "i.e.", "etc.", "vs."];

pub struct Sentence {
    pub text: String,
    pub line: usize,
}

/// A paragraph, list item, heading, table cell or block of code.
#[derive(Default)]
pub struct Passage {
    pub sentences: Vec<Sentence>,
    /// Headings, code, quotations, tables and front matter describe; only prose gives orders.
    pub is_prose: bool,
    pub is_ignored: bool,
    is_heading: bool,
    /// The level of the heading that it is, or is under.
    section: usize,
    list_depth: usize,
}

impl Passage {
    pub fn ends_section_of(&self, earlier: &Self) -> bool {
        self.is_heading && (self.section <= earlier.section || earlier.section == 0)
    }

    pub fn is_nested_in(&self, earlier: &Self) -> bool {
        self.list_depth > earlier.list_depth
    }
}

#[derive(Default)]
struct Splitter {
    passages: Vec<Passage>,
    passage: Passage,
    sentence: Option<Sentence>,
    /// How many blocks that are not prose enclose this point.
    asides: usize,
}

pub fn split(markdown: &str) -> Vec<Passage> {
    let newlines: Vec<_> = memchr::memchr_iter(b'\n', markdown.as_bytes()).collect();
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS
        | Options::ENABLE_TASKLISTS;
    let mut splitter = Splitter::default();
    for (event, range) in Parser::new_ext(markdown, options).into_offset_iter() {
        let line = newlines.partition_point(|newline| *newline < range.start) + 1;
        match event {
            Event::Html(html) | Event::InlineHtml(html) if html.contains(IGNORE_NEXT) => {
                splitter.passage.is_ignored = true;
            }
            // Skills often wrap their prose in tags, and Markdown then calls all of it HTML.
            Event::Html(html) if html.trim_start().starts_with('<') => splitter.end_passage(),
            Event::Html(text) | Event::Text(text) => splitter.add(&text, line),
            Event::Code(code) => splitter.add(&format!("`{code}`"), line),
            Event::SoftBreak | Event::HardBreak => splitter.add("\n", line),
            Event::Start(tag) => splitter.cross(tag.to_end(), 1, &tag),
            Event::End(end) => splitter.cross(end, -1, &Tag::Paragraph),
            _ => {}
        }
    }
    splitter.passages
}

impl Splitter {
    /// Enters (`step` 1) or leaves (-1) an element.
    fn cross(&mut self, element: TagEnd, step: isize, tag: &Tag) {
        if matches!(element, TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link | TagEnd::Image) {
            return;
        }
        self.end_passage();
        match element {
            TagEnd::List(_) => {
                self.passage.list_depth = self.passage.list_depth.saturating_add_signed(step)
            }
            TagEnd::Heading(_)
            | TagEnd::CodeBlock
            | TagEnd::BlockQuote(_)
            | TagEnd::Table
            | TagEnd::MetadataBlock(_) => self.asides = self.asides.saturating_add_signed(step),
            _ => {}
        }
        if let Tag::Heading { level, .. } = tag {
            (self.passage.is_heading, self.passage.section) = (true, *level as usize);
        }
    }

    fn add(&mut self, text: &str, line: usize) {
        for character in text.chars() {
            if !character.is_whitespace() {
                let sentence = self.sentence.get_or_insert(Sentence { text: String::new(), line });
                sentence.text.push(character);
                if matches!(character, '。' | '！' | '？') {
                    self.end_sentence();
                }
            } else if let Some(Sentence { text, .. }) = &mut self.sentence {
                if text.ends_with(['.', '!', '?'])
                    && !ABBREVIATIONS.iter().any(|it| text.ends_with(it))
                {
                    self.end_sentence();
                } else if !text.ends_with(' ') {
                    text.push(' ');
                }
            }
        }
    }

    fn end_sentence(&mut self) {
        let trimmed = |it: Sentence| Sentence { text: it.text.trim_end().into(), ..it };
        self.passage.sentences.extend(self.sentence.take().map(trimmed));
    }

    fn end_passage(&mut self) {
        self.end_sentence();
        if !self.passage.sentences.is_empty() {
            let Passage { section, list_depth, .. } = self.passage;
            let next = Passage { section, list_depth, ..Passage::default() };
            let ended = std::mem::replace(&mut self.passage, next);
            self.passages.push(Passage { is_prose: self.asides == 0, ..ended });
        }
    }
}
