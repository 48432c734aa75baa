//! Bindings to the few libzmq functions that the epgm driver needs. The library is loaded at run
//! time, so only that benchmark needs it to be installed.

#![expect(unsafe_code, reason = "libzmq is a C library")]

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;

use anyhow::{Context, Result, ensure};
use libloading::Library;

pub const PUB: c_int = 1;
pub const SUB: c_int = 2;

pub const SUBSCRIBE: c_int = 6;
pub const RATE: c_int = 8;
pub const RECOVERY_IVL: c_int = 9;
pub const SNDBUF: c_int = 11;
pub const RCVBUF: c_int = 12;
pub const SNDHWM: c_int = 23;
pub const RCVHWM: c_int = 24;
pub const RCVTIMEO: c_int = 27;

const DONTWAIT: c_int = 1;

type Handle = *mut c_void;

#[derive(Clone, Copy)]
pub struct Zmq {
    ctx_new: unsafe extern "C" fn() -> Handle,
    socket: unsafe extern "C" fn(Handle, c_int) -> Handle,
    setsockopt: unsafe extern "C" fn(Handle, c_int, *const c_void, usize) -> c_int,
    connect: unsafe extern "C" fn(Handle, *const c_char) -> c_int,
    send: unsafe extern "C" fn(Handle, *const c_void, usize, c_int) -> c_int,
    recv: unsafe extern "C" fn(Handle, *mut c_void, usize, c_int) -> c_int,
}

/// It is never closed, so a sender goes on sending and repairing until the process ends.
pub struct Socket {
    zmq: Zmq,
    handle: Handle,
}

impl Zmq {
    pub fn load() -> Result<Self> {
        // SAFETY: the types are those of zmq.h for this version of the ABI, and the library is
        // never unloaded.
        unsafe {
            let library = Library::new("libzmq.so.5").context("install Debian's libzmq5")?;
            let library = Box::leak(Box::new(library));
            Ok(Self {
                ctx_new: *library.get(b"zmq_ctx_new")?,
                socket: *library.get(b"zmq_socket")?,
                setsockopt: *library.get(b"zmq_setsockopt")?,
                connect: *library.get(b"zmq_connect")?,
                send: *library.get(b"zmq_send")?,
                recv: *library.get(b"zmq_recv")?,
            })
        }
    }

    /// Each socket has a context of its own, whose threads are on the caller's host.
    pub fn socket(self, kind: c_int) -> Result<Socket> {
        // SAFETY: `zmq_socket` refuses a null context.
        let handle = unsafe { (self.socket)((self.ctx_new)(), kind) };
        ensure!(!handle.is_null(), "making a ZeroMQ socket: {}", io::Error::last_os_error());
        Ok(Socket { zmq: self, handle })
    }
}

// SAFETY, for each call below: the handle is open and stays on one thread, and each pointer is good
// for the length that goes with it.
impl Socket {
    pub fn set(&mut self, option: c_int, value: &[u8]) -> Result<()> {
        let (start, length) = (value.as_ptr().cast(), value.len());
        let result = unsafe { (self.zmq.setsockopt)(self.handle, option, start, length) };
        checked(result).map(drop).with_context(|| format!("setting ZeroMQ's option {option}"))
    }

    pub fn connect(&mut self, endpoint: &str) -> Result<()> {
        let text = CString::new(endpoint)?;
        let result = unsafe { (self.zmq.connect)(self.handle, text.as_ptr()) };
        checked(result).map(drop).with_context(|| format!("connecting to {endpoint}"))
    }

    pub fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        let (start, length) = (frame.as_ptr().cast(), frame.len());
        checked(unsafe { (self.zmq.send)(self.handle, start, length, 0) }).map(drop)
    }

    /// Gives as much of the next frame as fits, or `None` if there is none in time.
    pub fn receive<'a>(&mut self, into: &'a mut [u8], wait: bool) -> io::Result<Option<&'a [u8]>> {
        let (start, flags) = (into.as_mut_ptr().cast(), if wait { 0 } else { DONTWAIT });
        match checked(unsafe { (self.zmq.recv)(self.handle, start, into.len(), flags) }) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            length => Ok(Some(&into[..length?.min(into.len())])),
        }
    }
}

fn checked(result: c_int) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}
