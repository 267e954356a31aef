//! Tables of functions from a library that is loaded at run time.

use std::ffi::OsStr;

use anyhow::{Result, anyhow};
use libloading::Library;
use libloading::os::unix;

/// Loads a library for the life of the process. Unloading would break the threads and handlers that it leaves.
pub fn load(name: impl AsRef<OsStr>) -> Result<&'static Library> {
    let name = name.as_ref();
    // SAFETY: loading runs the library's initialisers, exactly as linking to it would.
    let library = unsafe { Library::new(name) }.map_err(|error| {
        let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        anyhow!("cannot load {}: {cause}", name.display())
    })?;
    Ok(Box::leak(Box::new(library)))
}

/// Finds a library that something else has loaded, and keeps it for the life of the process.
pub fn already_loaded(soname: &str) -> Option<&'static Library> {
    // SAFETY: with RTLD_NOLOAD, no initialiser runs.
    let library = unsafe { unix::Library::open(Some(soname), libc::RTLD_NOLOAD | libc::RTLD_LAZY) }.ok()?;
    Some(Box::leak(Box::new(library.into())))
}

/// Declares a struct of function pointers and its `find`. Each signature is checked at compile time
/// against the declaration in `$bindings`, with no reference to it left for the linker.
///
/// `as in` is for bindings that the program has. `tested against` is for those that only the tests
/// have, whose types may differ from the table's as `SameInC` allows. `@declare` checks nothing, and is
/// for a library that has no bindings.
macro_rules! function_table {
    ($table:ident as in $bindings:ident { $($name:ident: fn($($argument:ty),*) -> $result:ty;)* }) => {
        function_table!(@declare $table { $($name: fn($($argument),*) -> $result;)* });

        const _: $table = $table { $($name: $bindings::$name,)* };
    };
    ($table:ident tested against $bindings:path { $($name:ident: fn($($argument:ty),*) -> $result:ty;)* }) => {
        function_table!(@declare $table { $($name: fn($($argument),*) -> $result;)* });

        #[cfg(test)]
        const _: () = {
            use $bindings as bindings;
            use $crate::sys::os::library::signature::{argument, result};
            $(
                // SAFETY: the closure is never called, and only has to compile.
                let _ = || result::<$result, _>(unsafe { bindings::$name($(argument::<$argument, _>()),*) });
            )*
        };
    };
    (@declare $table:ident { $($name:ident: fn($($argument:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        struct $table {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl $table {
            fn find(library: &'static libloading::Library) -> anyhow::Result<Self> {
                Ok(Self {
                    // SAFETY: the table's type is the header's, and the library stays loaded.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| {
                        anyhow::anyhow!("the library is too old: it lacks {}", stringify!($name))
                    })?,)*
                })
            }
        }
    };
}
pub(in crate::sys) use function_table;

/// Compares a table with bindings that turn C's enums into Rust enums. A table must use plain integers, since a
/// value that a Rust enum lacks would be undefined behaviour.
#[cfg(test)]
pub(in crate::sys) mod signature {
    pub trait SameInC<Theirs> {}

    impl<T> SameInC<T> for T {}

    pub fn argument<Ours: SameInC<Theirs>, Theirs>() -> Theirs {
        unreachable!()
    }

    pub fn result<Ours: SameInC<Theirs>, Theirs>(_: Theirs) {}

    macro_rules! same_in_c {
        ($ours:ty: $($theirs:ty),*) => {$(
            impl $crate::sys::os::library::signature::SameInC<$theirs> for $ours {}
            const _: () = assert!(size_of::<$ours>() == size_of::<$theirs>());
        )*};
    }
    pub(in crate::sys) use same_in_c;
}
