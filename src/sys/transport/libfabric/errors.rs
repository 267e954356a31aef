//! What libfabric's error numbers mean for a link.

use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::model::transport::Transport;
use libc::{
    EACCES, ECONNABORTED, ECONNREFUSED, ECONNRESET, EFAULT, EHOSTDOWN, EHOSTUNREACH, EIO, ENETDOWN,
    ENETUNREACH, ENOMEM, ENOTCONN, ETIMEDOUT,
};

use super::abi::{FI_ECRC, FI_ENOKEY, FI_ENOMR};
use crate::sys::transport::CallError;

/// Stands for the call in an error that ends an operation which the provider had taken.
pub(super) const TRANSFER: &str = "a transfer";

/// Calls give the negative of an errno, or of one of libfabric's own numbers.
pub(super) fn succeeded(call: &'static str, status: isize) -> Result<(), CallError> {
    match i32::try_from(status.saturating_neg()).unwrap_or(i32::MAX) {
        ..=0 => Ok(()),
        FI_ENOMR => Err(CallError { call, errno: ENOMEM }),
        errno => Err(CallError { call, errno }),
    }
}

/// `silence` is what it means, at this point of the test, that the partner does not answer.
pub(super) fn miss(transport: &Transport, error: CallError, silence: Fault) -> TestError {
    match error.errno {
        EHOSTUNREACH | ENETUNREACH | ENETDOWN | EHOSTDOWN | ETIMEDOUT | ECONNABORTED => {
            TestError::Failed(silence)
        }
        // With no connections, these say that the partner's NIC has answered, as for a VNI that it does not know.
        ENOTCONN | ECONNREFUSED | ECONNRESET if !transport.is_connectionless() => TestError::Failed(silence),
        // An operation that was turned away has not been near the link.
        _ if error.call != TRANSFER => error.into(),
        EIO | EACCES | EFAULT => TestError::Failed(Fault::Errored(error.errno)),
        FI_ENOKEY => TestError::Failed(Fault::Errored(EACCES)),
        FI_ECRC => TestError::Failed(Fault::Errored(EIO)),
        _ => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_of_the_path_or_the_nic_is_a_fault() {
        let fault_of = |call, provider: &str, errno: i32| {
            let error = succeeded(call, -errno as isize).unwrap_err();
            match miss(&Transport::Libfabric(provider.into()), error, Fault::NoAnswer) {
                TestError::Failed(fault) => Some(fault),
                TestError::Untested(_) => None,
            }
        };
        let fault = |provider, errno| fault_of(TRANSFER, provider, errno);
        assert_eq!([EIO, EFAULT, EACCES].map(|errno| fault_of("fi_write", "cxi", errno)), [None; 3]);
        assert_eq!([fault("efa", EHOSTUNREACH), fault("tcp", ENOTCONN)], [Some(Fault::NoAnswer); 2]);
        assert_eq!([fault("cxi", EIO), fault("cxi", FI_ECRC)], [Some(Fault::Errored(EIO)); 2]);
        for errno in [ENOTCONN, ENOMEM, FI_ENOMR, libc::ECANCELED, 9999] {
            assert_eq!(fault("cxi", errno), None, "{errno}");
        }
    }
}
