//! Tables of functions from a library that is loaded at run time.

use std::ffi::OsStr;

use anyhow::{Result, anyhow};
use libloading::Library;

/// Loads a library for the life of the process: these ones leave threads and handlers behind.
pub fn load(name: impl AsRef<OsStr>) -> Result<&'static Library> {
    let name = name.as_ref();
    // SAFETY: loading runs the library's initialisers, exactly as linking to it would.
    let library = unsafe { Library::new(name) }.map_err(|error| {
        let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        anyhow!("cannot load {}: {cause}", name.display())
    })?;
    Ok(Box::leak(Box::new(library)))
}

/// Declares a struct of function pointers and its `find`. Each signature is checked at compile time
/// against the declaration in `$bindings`, with no reference to it left for the linker.
macro_rules! function_table {
    ($table:ident as in $bindings:ident { $($name:ident: fn($($argument:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        struct $table {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        const _: $table = $table { $($name: $bindings::$name,)* };

        impl $table {
            fn find(library: &'static libloading::Library) -> anyhow::Result<Self> {
                Ok(Self {
                    // SAFETY: the type is the header's, as checked above, and the library stays loaded.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| {
                        anyhow::anyhow!("the library is too old: it lacks {}", stringify!($name))
                    })?,)*
                })
            }
        }
    };
}
pub(super) use function_table;
