//! Reads a C caller's arguments, refusing null pointers and bad text, and hands results back.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::time::Duration;

use crate::status::{Failure, Outcome, guard, invalid, tpo_status};
use crate::wait::{on_live_thread, without_signals};

#[cold]
fn null(name: &str) -> Failure {
    invalid(format_args!("`{name}` is NULL"))
}

#[inline]
pub(crate) unsafe fn required<'a, T>(pointer: *const T, name: &str) -> Outcome<&'a T> {
    pointer.as_ref().ok_or_else(|| null(name))
}

/// Where a result goes. The caller need not have initialised it.
#[inline]
pub(crate) unsafe fn output<'a, T>(pointer: *mut T, name: &str) -> Outcome<&'a mut MaybeUninit<T>> {
    pointer.cast::<MaybeUninit<T>>().as_mut().ok_or_else(|| null(name))
}

#[inline]
pub(crate) unsafe fn slice<'a, T>(pointer: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(name)),
        // Such a count is a negative number that was converted.
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(format_args!("`{name}` cannot have a size of {count}")))
        }
        _ => Ok(std::slice::from_raw_parts(pointer, count)),
    }
}

#[inline]
pub(crate) fn utf8<'a>(bytes: &'a [u8], name: &str) -> Outcome<&'a str> {
    tp_proto::utf8::text(bytes).ok_or_else(|| {
        let start = bytes[..bytes.len().min(40)].escape_ascii();
        invalid(format_args!("`{name}` is not UTF-8; convert it first. It begins \"{start}\""))
    })
}

#[inline]
pub(crate) unsafe fn optional_text<'a>(
    text: *const c_char,
    name: &str,
) -> Outcome<Option<&'a str>> {
    (!text.is_null()).then(|| utf8(CStr::from_ptr(text).to_bytes(), name)).transpose()
}

#[inline]
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Outcome<&'a str> {
    optional_text(text, name)?.ok_or_else(|| null(name))
}

pub(crate) unsafe fn texts<'a>(
    list: *const *const c_char,
    count: usize,
    name: &str,
) -> Outcome<Vec<&'a str>> {
    slice(list, count, name)?.iter().map(|&it| text(it, name)).collect()
}

/// Reads a struct that begins with its size, and may be of an earlier or a later version. `T` must
/// have no padding, and any bytes must make a valid one.
pub(crate) unsafe fn options<T>(pointer: *const T) -> Outcome<T> {
    let mut options = MaybeUninit::<T>::zeroed();
    if !pointer.is_null() {
        let given = std::slice::from_raw_parts(pointer.cast::<u8>(), stated_size(pointer)?);
        let (known, newer) = given.split_at(given.len().min(size_of::<T>()));
        if newer.iter().any(|&it| it != 0) {
            return Err(invalid("an option is set that this libtpo lacks; upgrade the library"));
        }
        known.as_ptr().copy_to_nonoverlapping(options.as_mut_ptr().cast(), known.len());
    }
    Ok(options.assume_init())
}

/// Fills as much of a struct that begins with its size as both versions have.
pub(crate) unsafe fn fill<T>(pointer: *mut T, value: &T, name: &str) -> Outcome {
    output(pointer, name)?;
    let (start, end) = (size_of::<usize>(), stated_size(pointer)?.min(size_of::<T>()));
    let from = std::ptr::from_ref(value).cast::<u8>().add(start);
    from.copy_to_nonoverlapping(pointer.cast::<u8>().add(start), end - start);
    Ok(())
}

unsafe fn stated_size<T>(pointer: *const T) -> Outcome<usize> {
    let size = pointer.cast::<usize>().read();
    let is_plausible = (size_of::<usize>()..=4096).contains(&size) && size.is_multiple_of(4);
    is_plausible.then_some(size).ok_or_else(|| {
        invalid(format_args!("a struct's `size` is {size}; set it to the sizeof that struct"))
    })
}

/// Refuses flags that this version, or this function, does not know.
#[inline]
pub(crate) fn check_flags(flags: u64, known: u64) -> Outcome {
    match flags & !known {
        0 => Ok(()),
        other => Err(invalid(format_args!("the flags {other:#x} do not belong to these options"))),
    }
}

/// Zero stands for the default.
pub(crate) fn nonzero<T: Default + PartialEq>(value: T) -> Option<T> {
    Some(value).filter(|it| *it != T::default())
}

pub(crate) fn millis(value: u64) -> Option<Duration> {
    nonzero(value).map(Duration::from_millis)
}

/// The body of a function that opens a handle.
pub(crate) unsafe fn open<T>(out: *mut *mut T, make: impl FnOnce() -> Outcome<T>) -> tpo_status {
    guard(|| {
        let out = output(out, "out")?.write(std::ptr::null_mut());
        *out = Box::into_raw(Box::new(on_live_thread(make)?));
        Ok(())
    })
}

/// The body of a function that frees a handle, whatever `finish` makes of it.
pub(crate) unsafe fn close<T>(
    handle: *mut T,
    finish: impl FnOnce(&mut T) -> Outcome,
) -> tpo_status {
    guard(|| {
        let Some(mut handle) = handle.as_mut().map(|it| Box::from_raw(it)) else { return Ok(()) };
        on_live_thread(|| {
            let outcome = finish(&mut handle);
            without_signals(|| drop(handle));
            outcome
        })
    })
}
