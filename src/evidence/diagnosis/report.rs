//! Reading a failed check's output for whether it blames a lack. The rules here are pure.
//!
//! Words alone decide nothing: the lack was observed, and the output only says whether the failure
//! came of it or of something else.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::text::ascii_pattern;
use crate::toolchain;

/// How far below a failed assertion its explanation may stand.
const EXPLANATION_LINES: usize = 5;

macro_rules! patterns {
    ($($(#[$about:meta])* $name:ident = $pattern:expr;)*) => {
        $($(#[$about])* static $name: LazyLock<Regex> = LazyLock::new(|| ascii_pattern(&$pattern));)*
    };
}

patterns! {
    /// Something went wrong.
    FAILURE = r"(?i:\b(fail(ed|ures?|s)?|error|exception|traceback|panic(ked)?|fatal|not ok)\b)|\w(Error|Exception)\b|\bERRORS\b|✕|✗|✖|●|×";
    /// A runner says that a test failed.
    FAILED_TEST = r"\bFAIL(ED)?\b|\bnot ok\b|\b[1-9]\d* (tests? )?fail(ed|ing|ures?)\b|✕|✗|✖";
    /// A test compared two things, and they differed. Indented lines may be quoted source code.
    ASSERTION = r"^\W*(E +)?(\w+\.)*Assertion\w*(Error|Failure)|^E +assert |^( {0,2}(\S.*)?|\s*\S+:\d+: .*)\b(?i:assertion .*failed|expected\b.*\b(got|received|but|actual|to (be|equal))\b|got\b.*\bwant\b)";
    /// A message that a test logged, with its place.
    LOGGED = r"^\s*\S+\.\w+:\d+: ";
    NO_VALUE = r"\b(undefined|None|nil)\b";
    /// A compiler found fault with the code. What it then failed to make is no lack.
    BROKEN_CODE = r"[:(]\d+([:,]\d+)?\)?:? (- )?(fatal )?error\b|^error\[E\d|SyntaxError|^\S+\.go:\d+:\d+: ";
    /// The program says that it goes on.
    IN_PASSING = r"(?i)\b(warn(ing)?|notice|ignoring|ignored|skip(ping|ped)?|continuing|optional|falling back|using (the )?defaults?)\b";
    UNAVAILABLE = r"(?i)no such|not ?found|(cannot|can't|could ?n[o']t|unable to|failed to) (open|find|read|load|resolve|access|stat|create|connect|cd|import)|missing($|[^ ]| [^0-9r])|does ?n[o']t exist|no rule to make|no module named|enoent|eacces|erofs|permission denied|read-only file|(exists?|is_?file|glob)\(|<function (exists|isfile|glob)\b";
    FAILED_IMPORT = r"(?i)no module named|cannot import|(cannot|could not|failed to) (find|resolve|load) (module|import|such file|package)|could not resolve|file not found for module";
    /// A variable has no value.
    UNSET = r"(?i)keyerror|key not found|not ?(set|defined|found|present|configured)|undefined|unbound|unset|missing|required|must be|is empty|improperly";
    /// Rust reports a missing file without its name.
    NAMELESS = r"kind: (NotFound|PermissionDenied)|^[^/.]*\(os error 2\)";
    REFUSED_BY_PROXY = r"(?i)tunnel|proxy ?(error|connect|respon)|(response|error|status|code|http(/\S+)?|assert|expected|got|received):? +403\b|\b403:? forbidden|\be403\b|: forbidden$|fetch failed|not in inputs\.network";
    REFUSED_LOCALLY = r"(?i)connection refused|econnrefused|(could ?n[o']t|failed to) connect";
    NO_NETWORK = r"(?i)network is unreachable|enetunreach|name resolution|resolve host|eai_again|enotfound|unknownhost|no such host|name or service not known|fetch failed";
    UNRESOLVED = r"(?i:eai_again|enotfound|resolve(?: host:?)?|lookup|hostexception:) '?([\w-]+(?:\.[\w-]+)+)";
    REFUSED_SOCKET = r"(?i)(socket|send|udp|dgram).*(permission denied|eacces|broken pipe|epipe)|\b(eacces|epipe)\b.*:\d+|^\W*(Permission|BrokenPipe)Error: [^:]*$";
    /// A package manager could not get a package.
    FAILED_DOWNLOAD = toolchain::all().flat_map(|it| it.failed_download.iter().cloned()).collect::<Vec<_>>().join("|");
    /// A tool passes a failure on, and adds nothing of its own.
    EPILOGUE = toolchain::all().flat_map(|it| it.epilogue.iter().cloned()).collect::<Vec<_>>().join("|");
}

/// How a report would speak of one lack.
pub enum Signs {
    File {
        name: String,
        /// The variables that it sets.
        keys: Vec<String>,
        /// Tests read it, so that a report which names no file may mean it.
        is_data: bool,
    },
    /// A file's name without its extension, as an import spells it.
    Module(String),
    /// With its port.
    Host(String),
    DirectNetwork,
    Socket,
}

/// A failed check's output, without colours and blank lines.
pub struct Report {
    lines: Vec<String>,
    /// The check started another program after its last connection.
    pub went_on: bool,
    /// It had reported a failed test before any host was refused.
    pub failed_first: bool,
}

/// Whether some of these lines of output say that a test failed.
pub fn states_failure(lines: &[u8]) -> bool {
    FAILED_TEST.is_match(lines)
}

fn says(pattern: &Regex, line: &str) -> bool {
    pattern.is_match(line.as_bytes())
}

/// Whether `line` holds `word`, and not as part of a longer name.
fn has_word(line: &str, word: &str) -> bool {
    let is_of_name = |it: char| it.is_alphanumeric() || it == '_';
    line.match_indices(word).any(|(at, _)| {
        !line[..at].ends_with(is_of_name) && !line[at + word.len()..].starts_with(is_of_name)
    })
}

/// A short name could be any word, such as DEBUG.
fn is_distinctive(variable: &str) -> bool {
    variable.len() > 5 || variable.len() > 3 && variable.contains('_')
}

/// Whether `line` says that this variable has no value.
fn has_variable(line: &str, name: &str) -> bool {
    is_distinctive(name) && has_word(line, name) && says(&UNSET, line)
}

impl Signs {
    fn are_in(&self, line: &str) -> bool {
        match self {
            Self::File { name, keys, is_data } => {
                has_word(line, name) && says(&UNAVAILABLE, line)
                    || keys.iter().any(|key| has_variable(line, key))
                    || *is_data && says(&NAMELESS, line)
            }
            Self::Module(stem) => {
                let is_quoted = line.match_indices(stem).any(|(at, _)| {
                    line[..at].ends_with(['\'', '"', '`', '/', '.'])
                        && line[at + stem.len()..].starts_with(['\'', '"', '`', '.'])
                });
                is_quoted && says(&FAILED_IMPORT, line)
            }
            Self::Host(address) => match address.rsplit_once(':') {
                Some(("localhost", port)) => {
                    says(&REFUSED_LOCALLY, line)
                        || says(&REFUSED_SOCKET, line)
                        || has_word(line, port) && says(&FAILURE, line)
                }
                other => {
                    says(&REFUSED_BY_PROXY, line)
                        || other.is_some_and(|(host, _)| has_word(line, host))
                            && says(&FAILURE, line)
                }
            },
            Self::DirectNetwork => says(&NO_NETWORK, line),
            Self::Socket => says(&REFUSED_SOCKET, line),
        }
    }

    fn is_of_network(&self) -> bool {
        matches!(self, Self::Host(_) | Self::DirectNetwork)
    }
}

impl Report {
    pub fn new(output: &str) -> Self {
        let plain = crate::text::without_colours(output.as_bytes());
        let lines = plain.lines().map(str::trim_end).filter(|it| !it.is_empty());
        Self { lines: lines.map(str::to_owned).collect(), went_on: false, failed_first: false }
    }

    /// Whether it holds nothing but the words with which tools pass a failure on.
    pub fn is_silent(&self) -> bool {
        self.lines.iter().all(|line| says(&EPILOGUE, line) && !says(&FAILED_TEST, line))
    }

    pub fn misses_something(&self) -> bool {
        self.lines.iter().any(|line| says(&UNAVAILABLE, line))
    }

    /// Whether it speaks of a kind of failure that a sandbox causes without naming a file.
    pub fn suggests_refusal(&self) -> bool {
        let kinds = [&NO_NETWORK, &REFUSED_LOCALLY, &REFUSED_SOCKET];
        self.lines.iter().any(|line| kinds.iter().any(|it| says(it, line)))
    }

    pub fn names_variable(&self, name: &str) -> bool {
        self.lines.iter().any(|line| has_variable(line, name))
    }

    /// What may be paths, on the lines which say that something could not be had.
    pub fn unavailable_paths(&self) -> impl Iterator<Item = &str> {
        let lines = self.lines.iter().filter(|line| says(&UNAVAILABLE, line));
        let words = lines
            .flat_map(|it| it.split(|c: char| c.is_whitespace() || "'\"`‘’:,()[]".contains(c)));
        words.filter(|it| it.contains(['/', '.']))
    }

    /// Whether the failure is shown to come of the lack that has these signs.
    pub fn blames(&self, signs: &Signs) -> bool {
        let is_of_network = signs.is_of_network();
        let went_on = is_of_network && self.went_on;
        if is_of_network && self.failed_first {
            return false;
        }
        if self.is_silent() {
            return matches!(signs, Signs::Host(_)) && !went_on;
        }
        let is_mention = |(at, line): (usize, &String)| {
            signs.are_in(line) && !says(&EPILOGUE, line) || self.asserts_a_key(at, signs)
        };
        let marked = Marked {
            lines: &self.lines,
            mentions: self.lines.iter().enumerate().map(is_mention).collect(),
        };
        // A compiler's error about a package that it could not fetch comes before the reason.
        let has_own_cause = marked.has_unexplained_assertion()
            || !is_of_network && marked.starts_with_broken_code();
        let has_failed_download =
            is_of_network && self.lines.iter().any(|it| says(&FAILED_DOWNLOAD, it));
        let is_decisive = |at: usize| match went_on {
            true => marked.is_within_report(at) && !marked.precedes_failed_test(at),
            false => marked.is_within_report(at) || marked.is_last_word(at),
        };
        !has_own_cause
            && (has_failed_download
                || marked
                    .last_of_each_run()
                    .any(|at| !marked.is_passed_over(at) && is_decisive(at)))
    }

    /// Whether the line `at` finds no value where the source below it reads one of a file's variables.
    fn asserts_a_key(&self, at: usize, signs: &Signs) -> bool {
        let (Signs::File { keys, .. }, line) = (signs, &self.lines[at]) else { return false };
        let mut explanation = self.lines[at..].iter().take(1 + EXPLANATION_LINES);
        !keys.is_empty()
            && says(&NO_VALUE, line)
            && says(&ASSERTION, line)
            && explanation.any(|it| keys.iter().any(|key| is_distinctive(key) && has_word(it, key)))
    }

    /// The host whose name could not be looked up.
    pub fn unresolved_host(&self) -> Option<&str> {
        let lines = self.lines.iter().filter(|line| says(&NO_NETWORK, line));
        let mut found = lines.filter_map(|line| UNRESOLVED.captures(line.as_bytes())?.get(1));
        str::from_utf8(found.next()?.as_bytes()).ok()
    }
}

/// A report, with the lines that speak of one lack marked.
struct Marked<'a> {
    lines: &'a [String],
    mentions: Vec<bool>,
}

impl Marked<'_> {
    /// Where a line that is no mention matches `pattern`.
    fn others(&self, pattern: &Regex) -> impl Iterator<Item = usize> {
        (0..self.lines.len()).filter(|at| !self.mentions[*at] && says(pattern, &self.lines[*at]))
    }

    fn last_of_each_run(&self) -> impl Iterator<Item = usize> {
        (0..self.lines.len())
            .filter(|at| self.mentions[*at] && self.mentions.get(at + 1) != Some(&true))
    }

    fn has_unexplained_assertion(&self) -> bool {
        self.others(&ASSERTION)
            .any(|at| !self.mentions[at..].iter().take(1 + EXPLANATION_LINES).any(|it| *it))
    }

    fn starts_with_broken_code(&self) -> bool {
        self.others(&BROKEN_CODE).next().is_some_and(|at| !self.mentions[..at].contains(&true))
    }

    /// A failure was announced, and this line is part of what explains it.
    fn is_within_report(&self, at: usize) -> bool {
        self.others(&FAILURE).next().is_some_and(|start| start < at)
            || says(&FAILED_TEST, &self.lines[at])
    }

    fn precedes_failed_test(&self, at: usize) -> bool {
        self.others(&FAILED_TEST).any(|other| other > at)
    }

    /// The line says that the program goes on, or the same test logs something else after it.
    fn is_passed_over(&self, at: usize) -> bool {
        let is_logged = |at: usize| self.lines.get(at).is_some_and(|it| says(&LOGGED, it));
        says(&IN_PASSING, &self.lines[at])
            || is_logged(at) && is_logged(at + 1) && self.lines[at].starts_with(' ')
    }

    fn is_given_up(&self, at: usize) -> bool {
        self.lines.get(at + 1).is_some_and(|next| says(&EPILOGUE, next))
    }

    /// Nothing follows but more about the same error.
    fn is_last_word(&self, at: usize) -> bool {
        let Some(next) = self.lines.get(at + 1) else { return true };
        let is_elaborated = next.starts_with([' ', '\t']) || says(&FAILURE, next);
        self.is_given_up(at)
            || says(&FAILURE, &self.lines[at]) && is_elaborated && !self.precedes_failed_test(at)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn dotenv() -> Signs {
        Signs::File { name: ".env".into(), keys: vec!["DATABASE_URL".into()], is_data: true }
    }

    fn host() -> Signs {
        Signs::Host("api.test:443".into())
    }

    #[test]
    fn a_failure_that_comes_of_a_file_blames_it() {
        for output in [
            "test.sh: 1: .: cannot open ./.env: No such file",
            "grep: .env: No such file or directory\nmake: *** [Makefile:2: test] Error 2",
            "Traceback (most recent call last):\n  File \"t.py\", line 1\nFileNotFoundError: [Errno 2] No such file or directory: '.env'",
            "=== FAILURES ===\n>   os.environ['DATABASE_URL']\nE   KeyError: 'DATABASE_URL'\nFAILED t.py::a\n1 failed",
            "E   AssertionError: assert False\nE    +  where False = exists('.env')\nt.py:3: AssertionError\n1 failed",
            "--- FAIL: TestA (0.00s)\n    a_test.go:9: open .env: no such file or directory\nFAIL",
            "thread 't' panicked at src/lib.rs:3:5:\ncalled `Result::unwrap()` on an `Err` value: Os { code: 2, kind: NotFound }",
            "\x1b[31mError: ENOENT: no such file or directory, open '.env'\x1b[0m\n    at Object.openSync",
            "=== FAILURES ===\n>       assert open('.env').read()\n1\n2\n3\n4\n5\n    expected a path but got none\n1\n2\n3\n4\n5\n6\nE   FileNotFoundError: No such file: '.env'\n1 failed",
            " FAIL a.test.js\nAssertionError: expected undefined to be 'x'\n  1| expect(process.env.DATABASE_URL)",
            "FAIL: .env is missing\n1 test failed",
        ] {
            assert!(Report::new(output).blames(&dotenv()), "{output}");
        }
    }

    #[test]
    fn a_file_that_was_sought_in_passing_is_not_blamed() {
        for output in [
            "",
            "AssertionError: 5 != -1",
            "warning: .env not found\nFAIL add",
            "cat: .env: No such file or directory\nadd(2, 3) gave -1",
            "Traceback:\nFileNotFoundError: No such file: '.env'\nTraceback:\nAssertionError",
            "error: process.env is not found",
            "a.c:3:1: error: expected ';'\nsh: .env: not found",
            "Traceback:\n    os.environ.get('DATABASE_URL') + 1\nTypeError: no sum",
            "--- FAIL: TestA (0.00s)\n    a_test.go:8: open .env: no such file\n    a_test.go:9: Sum() = 2, not 3\nFAIL",
            "FAIL add\nwarning: .env not found",
        ] {
            assert!(!Report::new(output).blames(&dotenv()), "{output}");
        }
    }

    #[test]
    fn a_file_that_nothing_asked_for_is_blamed_only_by_a_failed_import() {
        for (error, expected) in [
            ("ModuleNotFoundError: No module named 'app.data'", true),
            ("TypeError: f() missing 1 required positional argument: 'data'", false),
            ("KeyError: 'data' not found", false),
        ] {
            let report = Report::new(&format!("Traceback:\n{error}"));
            assert_eq!(report.blames(&Signs::Module("data".into())), expected, "{error}");
        }
    }

    #[test]
    fn a_host_is_blamed_only_where_the_check_stopped_at_it() {
        let curl = "curl: (56) CONNECT tunnel failed, response 403";
        for (output, went_on, failed_first, expected) in [
            (curl, false, false, true),
            ("", false, false, true),
            (
                "error: failed to get `a`\nCaused by:\n  [56] CONNECT tunnel failed, response 403",
                false,
                false,
                true,
            ),
            (
                "WARNING: Retrying after ProxyError('Tunnel connection failed')\n  ERROR: Could not find a version that satisfies the requirement a (from versions: none)",
                false,
                false,
                true,
            ),
            (curl, true, false, false),
            ("", true, false, false),
            (&format!("{curl}\n{curl}\ntest.py:403: wrong"), false, false, false),
            (&format!("FAIL add\n{curl}"), false, true, false),
            (&format!("{curl}\nFAILED test_reconnect"), false, false, false),
            ("FAILED test_reconnect\ntest.py:403: ValueError", false, false, false),
            (
                "telemetry failed: Tunnel connection failed\nTraceback:\nAssertionError",
                false,
                false,
                false,
            ),
        ] {
            let report = Report { went_on, failed_first, ..Report::new(output) };
            assert_eq!(report.blames(&host()), expected, "{output}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]
        #[test]
        fn a_failed_assertion_at_the_end_is_never_the_sandboxs(
            lines in prop::collection::vec("(Error: )?(no such file \\.env|api\\.test failed|FAIL|[a-z ]{0,9})", 0..8),
        ) {
            let report = Report::new(&(lines.join("\n") + "\nAssertionError: 1 != 2"));
            prop_assert!(!report.blames(&dotenv()) && !report.blames(&host()));
        }
    }
}
