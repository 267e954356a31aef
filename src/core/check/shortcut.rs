//! Sparing a large, healthy step the searches that can only come back empty.

/// Gives what `search` would. A debug build, such as the simulator's, searches anyway and checks that.
pub fn empty_if<T>(is_futile: bool, search: impl FnOnce() -> Vec<T>) -> Vec<T> {
    if is_futile {
        debug_assert!(search().is_empty(), "a shortcut has skipped something");
        return Vec::new();
    }
    search()
}
