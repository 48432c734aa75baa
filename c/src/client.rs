//! The client, from which all other handles are opened, and what the whole library shares.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_void};
use std::io::Write;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use tp_client::Client;
use tp_client::blocking::{self, ProcessLocal, Runtime, set};

use crate::input::{self, check_flags, optional_text};
use crate::status::tpo_status;
use crate::wait::without_signals;

/// A `timeout_ms` that never passes.
pub const TPO_FOREVER: i64 = i64::MAX;

/// Lets the token go beyond loopback without TLS.
pub const TPO_INSECURE: u64 = 0x1;
/// Keeps connections on TCP, where a server on this host would be reached through shared memory.
pub const TPO_TCP_ONLY: u64 = 0x2;

/// The addresses of the nodes, and how to sign in to them.
pub struct tpo_client(pub(crate) ProcessLocal<Client>);

/// A member that is NULL is taken from the environment variable that is named here.
#[repr(C)]
pub struct tpo_client_options {
    pub size: usize,
    /// `HOST:PORT` of one or more nodes, with commas between. `TPO_DISCOVERY`, or 127.0.0.1:7300.
    pub discovery: *const c_char,
    /// The token to sign in with, or a file that holds it. `TPO_TOKEN`.
    pub token: *const c_char,
    pub token_file: *const c_char,
    /// Turns TLS on, trusting only the certificates in this PEM file. `TPO_CA`.
    pub ca_file: *const c_char,
    /// Its name in `tpo status`. `TPO_LABEL`, or the program's name and process id.
    pub label: *const c_char,
    /// `TPO_INSECURE` and `TPO_TCP_ONLY`.
    pub flags: u64,
}

/// Takes one warning, such as that a worker is away. The text lasts until it returns.
pub type tpo_log_handler = Option<unsafe extern "C" fn(context: *mut c_void, text: *const c_char)>;

/// The handler, and its context as an address.
type Logging = (tpo_log_handler, usize);

/// Takes the library's one lock, which also covers starting the runtime. A fork holds it, so that no
/// child finds it taken by a thread that the child does not have.
fn lock() -> MutexGuard<'static, Logging> {
    static LOGGING: Mutex<Logging> = Mutex::new((None, 0));
    LOGGING.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    static HELD_FOR_FORK: Cell<Option<MutexGuard<'static, Logging>>> = const { Cell::new(None) };
}

pub(crate) fn log(line: &str) {
    let handler = lock();
    match *handler {
        // SAFETY: the host has set this handler with this context, and the lock keeps them current.
        (Some(handler), context) => unsafe {
            handler(context as *mut c_void, CString::new(line).unwrap_or_default().as_ptr());
        },
        (None, _) => _ = std::io::stderr().write_all(format!("tpo: {line}\n").as_bytes()),
    }
}

extern "C" fn before_fork() {
    let _ = HELD_FOR_FORK.try_with(|it| it.set(Some(lock())));
}

extern "C" fn after_fork() {
    let _ = HELD_FOR_FORK.try_with(Cell::take);
}

extern "C" fn after_fork_in_child() {
    blocking::after_fork();
    after_fork();
}

fn prepare_library() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        blocking::leave_allocator_alone();
        blocking::send_warnings_to(log);
        // SAFETY: the handlers only lock, unlock and count, and the library is never unloaded.
        unsafe {
            nix::libc::pthread_atfork(
                Some(before_fork),
                Some(after_fork),
                Some(after_fork_in_child),
            )
        };
    });
}

/// The library's version, such as "0.2.0". The text is static. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn tpo_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Sends warnings to `handler`, or with NULL to standard error, which is the default.
///
/// `context` is kept until the next such call. The handler is called from any thread, but never from
/// two at once. It must be quick, and must not fork or call this library. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn tpo_set_log_handler(handler: tpo_log_handler, context: *mut c_void) {
    *lock() = (handler, context as usize);
}

/// Makes a client, without connecting. The first in a process starts the library's threads.
///
/// Free it with `tpo_client_free`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_client_open(
    options: *const tpo_client_options,
    out: *mut *mut tpo_client,
) -> tpo_status {
    input::open(out, || {
        let options = input::options(options)?;
        check_flags(options.flags, TPO_INSECURE | TPO_TCP_ONLY)?;
        prepare_library();
        let runtime = without_signals(|| (lock(), Runtime::current()).1)?;
        let _entered = runtime.enter();
        let client = Client::from_env_or(
            optional_text(options.discovery, "discovery")?,
            optional_text(options.token_file, "token_file")?.map(AsRef::as_ref),
            optional_text(options.ca_file, "ca_file")?.map(AsRef::as_ref),
        )?;
        let mut client = set(client, optional_text(options.label, "label")?, Client::label);
        if let Some(token) = optional_text(options.token, "token")? {
            client = client.token(token)?;
        }
        if options.flags & TPO_INSECURE != 0 {
            client = client.insecure(true);
        }
        if options.flags & TPO_TCP_ONLY != 0 {
            client = client.tcp_only();
        }
        Ok(tpo_client(runtime.bind(client)))
    })
}

/// Frees a client, or does nothing with NULL. What was opened from it goes on working. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_client_free(client: *mut tpo_client) {
    input::close(client, |_| Ok(()));
}
