//! Telling what may be a credential, so that none is lent or passed on unasked.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use regex::bytes;

use crate::text::ascii_pattern;

const NAME_ENDINGS: [&str; 10] = [
    "KEY",
    "TOKEN",
    "SECRET",
    "PASS",
    "PASSWORD",
    "PASSWD",
    "CREDENTIALS",
    "AUTH",
    "HEADERS",
    "DSN",
];

/// Whether a word of a variable's or a setting's name says so.
pub fn is_named(name: &str) -> bool {
    let name = name.to_uppercase();
    let mut words = name.split(['_', '-', '.', ':']);
    words.any(|word| NAME_ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

/// Whether a variable is one: by its name, or as a URL with a login.
pub fn is_variable(name: &str, value: &str) -> bool {
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    is_named(name) || authority.is_some_and(|it| it.contains('@'))
}

/// Whether `text` gives a literal value to something that is named like one, or holds a login or a
/// private key.
pub fn are_in(text: &str) -> bool {
    static SIGNS: LazyLock<bytes::Regex> = LazyLock::new(|| {
        let name = r"(secret|password|passwd|token|credentials?|(api|access|private|secret)_?key|(?-i:[A-Z]_KEY))";
        let quoted = format!(r#"{name}["']?\s*(:\s*\w+\s*)?[:=, ]\s*["'][^"'\s]{{6,}}["']"#);
        let option = format!(r"-D\S*{name}=\S");
        // Bundler keeps a host's login under the host's name.
        let of_host = r#"(?m:^BUNDLE_\w+__\w+: "[^"/]+")"#;
        ascii_pattern(&format!("(?i:{quoted}|{option})|{of_host}|PRIVATE KEY-----"))
    });
    login_is_in(text) || SIGNS.is_match(text.as_bytes())
}

/// Whether `text` holds a URL with a password or a token.
pub fn login_is_in(text: &str) -> bool {
    static LOGIN: LazyLock<bytes::Regex> =
        LazyLock::new(|| ascii_pattern(r#"https?://[^/\s"'@]+@|://[^/\s"'@:]*:[^/\s"'@]+@"#));
    text.contains('@') && LOGIN.is_match(text.as_bytes())
}

/// `text` without the login and the query of each web address in it.
pub fn without_logins(text: &str) -> Cow<'_, str> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(https?://)(?:[^/\s]*@)?([^\s?"'<]*)(?:\?[^\s"'<]*)?"#).expect("it is valid")
    });
    if text.contains("://") { ADDRESS.replace_all(text, "$1$2") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_literal_secret_is_found_and_ordinary_code_is_not() {
        for (text, expected) in [
            ("SECRET_KEY = 'django-insecure-abc'", true),
            ("const c = { apiKey: \"AIzaSyExample\" }", true),
            ("\"authToken\": \"abcdefgh\"", true),
            ("export const password: string = 'hunter22'", true),
            ("#define API_KEY \"0123456789\"", true),
            ("-Xmx1g -Dhttp.proxyPassword=x", true),
            ("url = postgres://me:pw@db/x", true),
            ("resolved https://0123abcd@git.test/x", true),
            ("BUNDLE_GEMS__TEST: \"me:pw\"", true),
            ("__version__ = version = '1.6.0'", false),
            ("\"js-tokens\": \"^4.0.0\", token = next()", false),
            ("git+ssh://git@git.test/x.git https://r.test/@scope/name", false),
            ("BUNDLE_PATH: \"vendor/bundle\"", false),
        ] {
            assert_eq!(are_in(text), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]
        #[test]
        fn no_login_outlives_the_cleaning(user in "[a-z%@]{0,6}", secret in "[A-Z]{4}", path in "(/@?[a-z]{1,4}){0,3}") {
            let address = format!("sparse+https://{user}:{secret}@host.test{path}?token={secret}");
            prop_assert_eq!(without_logins(&address), format!("sparse+https://host.test{path}"));
        }
    }
}
