//! The phrases in which tools report a failure.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::text::ascii_pattern;
use crate::toolchain;

macro_rules! patterns {
    ($($(#[$about:meta])* $name:ident = $pattern:expr;)*) => {
        $($(#[$about])* pub static $name: LazyLock<Regex> = LazyLock::new(|| ascii_pattern(&$pattern));)*
    };
}

patterns! {
    /// Something went wrong.
    FAILURE = r"(?i:\b(fail(ed|ures?|s)?|error|exception|traceback|panic(ked)?|fatal|not ok)\b)|\w(Error|Exception)\b|\bERRORS\b|✕|✗|✖|●|×";
    /// A runner says that a test failed.
    FAILED_TEST = r"\bFAIL(ED|URES)?\b|\bnot ok\b|\b[1-9]\d* (tests? )?fail(ed|ing|ures?)\b|✕|✗|✖";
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
    REFUSED_TUNNEL = r"(?i)tunnel(ing)? (connection |socket )?(failed|error|could not)|(establish|unsuccessful|unable to|failed to)[a-z ]* tunnel|proxy ?(error|connect\b|respon)|fetch failed|not in inputs\.network";
    FORBIDDEN = r"(?i)(response|error|status|code|http(/\S+)?|assert|expected|got|received):? +403\b|\b403:? forbidden|: forbidden$";
    REFUSED_LOCALLY = r"(?i)connection refused|econnrefused|(could ?n[o']t|failed to) connect";
    NO_NETWORK = r"(?i)network is unreachable|enetunreach|name resolution|resolve host|eai_again|enotfound|unknownhost|no such host|name or service not known|fetch failed";
    UNRESOLVED = r"(?i:eai_again|enotfound|resolve(?: host:?)?|lookup|hostexception:) '?([\w-]+(?:\.[\w-]+)+)";
    REFUSED_SOCKET = r"(?i)(socket|send|udp|dgram).*(permission denied|eacces|broken pipe|epipe)|\b(eacces|epipe)\b.*:\d+|^\W*(Permission|BrokenPipe)Error: [^:]*$";
    /// A package manager could not get a package.
    FAILED_DOWNLOAD = toolchain::all().flat_map(|it| it.failed_download.iter().cloned()).collect::<Vec<_>>().join("|");
    /// A tool passes a failure on, and adds nothing of its own.
    EPILOGUE = toolchain::all().flat_map(|it| it.epilogue.iter().cloned()).collect::<Vec<_>>().join("|");
}

pub fn says(pattern: &Regex, line: &str) -> bool {
    pattern.is_match(line.as_bytes())
}

/// Whether `line` holds `word`, and not as part of a longer name.
pub fn has_word(line: &str, word: &str) -> bool {
    let is_of_name = |it: char| it.is_alphanumeric() || it == '_';
    line.match_indices(word).any(|(at, _)| {
        !line[..at].ends_with(is_of_name) && !line[at + word.len()..].starts_with(is_of_name)
    })
}

/// A short name could be any word, such as DEBUG.
pub fn is_distinctive(variable: &str) -> bool {
    variable.len() > 5 || variable.len() > 3 && variable.contains('_')
}

/// Whether `line` says that this variable has no value.
pub fn has_variable(line: &str, name: &str) -> bool {
    is_distinctive(name) && has_word(line, name) && says(&UNSET, line)
}
