//! Reading a failed check's output for whether it blames a lack. The rules here are pure.
//!
//! Words alone decide nothing: the lack was observed, and the output only says whether the failure
//! came of it or of something else.

use regex::bytes::Regex;

use super::phrases::*;
use super::signs::Signs;

/// How far below a failed assertion its explanation may stand.
const EXPLANATION_LINES: usize = 5;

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
        let mentions: Vec<_> = self.lines.iter().enumerate().map(is_mention).collect();
        if !is_of_network && !mentions.contains(&true) {
            return false;
        }
        let marked = Marked::new(&self.lines, mentions);
        // A compiler's error about a package that it could not fetch comes before the reason.
        let has_own_cause = marked.has_unexplained_assertion()
            || !is_of_network && marked.starts_with_broken_code();
        let has_failed_download =
            is_of_network && self.lines.iter().any(|it| says(&FAILED_DOWNLOAD, it));
        let is_decisive = |at: usize| match went_on {
            true => marked.follows_failed_test(at),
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
    /// Of the other lines: the first that announces a failure, and those of failed tests.
    start: Option<usize>,
    failed_tests: Vec<usize>,
}

impl<'a> Marked<'a> {
    fn new(lines: &'a [String], mentions: Vec<bool>) -> Self {
        let marked = Self { lines, mentions, start: None, failed_tests: Vec::new() };
        let start = marked.others(&FAILURE).next();
        Self { start, failed_tests: marked.others(&FAILED_TEST).collect(), ..marked }
    }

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
        self.start.is_some_and(|start| start < at) || says(&FAILED_TEST, &self.lines[at])
    }

    fn follows_failed_test(&self, at: usize) -> bool {
        self.failed_tests.first().is_some_and(|first| *first < at)
    }

    fn precedes_failed_test(&self, at: usize) -> bool {
        self.failed_tests.last().is_some_and(|last| *last > at)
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
            ("FAIL test_tunnel\nError: wanted 200 OK, not 403 Forbidden", false, false, false),
            (" FAIL a.test.js\nTypeError: fetch failed\nTests 1 failed", true, false, true),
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
