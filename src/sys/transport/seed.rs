//! The random number from which a connection's payload and its first packet sequence number derive.

use super::error::CallError;

/// The seed has only 32 bits, since every node receives it and random bytes do not compress.
pub(super) fn random_seed() -> Result<u32, CallError> {
    getrandom::u32()
        .map_err(|error| CallError { call: "getrandom", errno: error.raw_os_error().unwrap_or(0) })
}
