//! Reads the greeting with which a q connection begins: `user:password`, a capability and a NUL.

/// The longest greeting.
pub const MAX_GREETING_BYTES: usize = 2048;

/// With this capability, a peer has guids and compression, and sends no message above 2 GB.
const CAPABILITY: u8 = 3;

pub struct Greeting<'a> {
    /// It is absent if there is no colon, since what is there might be a password.
    pub user: Option<&'a [u8]>,
    pub password: &'a [u8],
    /// The one byte that accepts it.
    pub answer: u8,
    pub length: usize,
}

impl<'a> Greeting<'a> {
    /// It is `None` until the NUL has come.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let end = bytes.iter().position(|it| *it == 0)?;
        let (credentials, capability, length) = match &bytes[..end] {
            [credentials @ .., capability @ 1..b' '] => (credentials, *capability, end + 1),
            // The capability was absent, or was the NUL that has been found.
            credentials => (credentials, 0, end + 1 + usize::from(bytes.get(end + 1) == Some(&0))),
        };
        let colon = credentials.iter().position(|it| *it == b':');
        let (user, password) =
            (colon.map(|it| &credentials[..it]), &credentials[colon.map_or(0, |it| it + 1)..]);
        Some(Self { user, password, answer: capability.min(CAPABILITY), length })
    }
}
