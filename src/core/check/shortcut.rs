//! Lets a large, healthy step skip the searches that can only come back empty.

/// Returns what `search` would return, without running it if the caller knows that it finds nothing.
/// A debug build, such as the simulator's, searches anyway and checks that the caller is right.
pub fn empty_if<T>(is_known_empty: bool, search: impl FnOnce() -> Vec<T>) -> Vec<T> {
    if is_known_empty {
        debug_assert!(search().is_empty(), "a shortcut has skipped something");
        return Vec::new();
    }
    search()
}
