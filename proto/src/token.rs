//! Defines the secret token with which a user signs in, and checks its form.

use std::fmt;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// The bounds on a token's length. A shorter one could be guessed.
const TOKEN_BYTES: std::ops::RangeInclusive<usize> = 16..=1024;

/// A user's secret. It has no `Display`, and its `Debug` hides it. `==` is for comparing messages:
/// signing in compares hashes instead, in constant time.
#[derive(Clone, PartialEq, Encode, Decode, Serialize, Deserialize)]
#[cbor(transparent)]
pub struct Token(#[n(0)] String);

/// Why some bytes are not a token. It never quotes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a token is one line of 16 to 1024 printable ASCII characters, with no spaces; \
     make one with `openssl rand -hex 32`"
)]
pub struct TokenError;

impl Token {
    /// Parses a token, ignoring any white space around it.
    pub fn parse(bytes: &[u8]) -> Result<Self, TokenError> {
        let bytes = bytes.trim_ascii();
        let is_valid = TOKEN_BYTES.contains(&bytes.len()) && bytes.iter().all(u8::is_ascii_graphic);
        is_valid.then(|| Self(String::from_utf8_lossy(bytes).into_owned())).ok_or(TokenError)
    }

    /// The secret itself, to be sent to a node or hashed, and for nothing else.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
