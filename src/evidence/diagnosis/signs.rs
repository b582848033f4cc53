//! Whether one line of a check's output speaks of a lack.

use super::phrases::*;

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

impl Signs {
    pub(super) fn are_in(&self, line: &str) -> bool {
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
                Some((host, port)) => {
                    // Only a request in the clear gets the proxy's answer as if it were the host's.
                    let is_named = has_word(line, host);
                    says(&REFUSED_TUNNEL, line)
                        || (is_named || port != "443") && says(&FORBIDDEN, line)
                        || is_named && says(&FAILURE, line)
                }
                None => false,
            },
            Self::DirectNetwork => says(&NO_NETWORK, line),
            Self::Socket => says(&REFUSED_SOCKET, line),
        }
    }

    pub(super) fn is_of_network(&self) -> bool {
        matches!(self, Self::Host(_) | Self::DirectNetwork)
    }
}
