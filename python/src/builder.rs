//! Applies Python's optional keyword arguments to the Rust client's builders.

/// Applies a builder's method, if there is a value for it.
pub fn set<B, T>(builder: B, value: Option<T>, method: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => method(builder, value),
        None => builder,
    }
}
