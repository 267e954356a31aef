//! What libfabric's error numbers mean for a port and for a link.

use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::model::transport::Transport;
use libc::{
    EACCES, ECONNABORTED, ECONNREFUSED, ECONNRESET, EFAULT, EHOSTDOWN, EHOSTUNREACH, EINVAL, EIO, ENETDOWN,
    ENETUNREACH, ENOMEM, ENOSYS, ENOTCONN, EPERM, ETIMEDOUT,
};

use super::abi::{FI_ECRC, FI_ENOKEY, FI_ENOMR};
use crate::sys::transport::error::CallError;

#[derive(Clone, Copy, Debug)]
pub(super) enum OperationError {
    /// The provider refused the call, so nothing has been sent.
    Refused(CallError),
    /// The operation was posted, and completed with this error.
    Completion { errno: i32 },
}

/// A call that fails returns the negative of an errno, or of one of libfabric's own numbers.
pub(super) fn check_status(call: &'static str, status: isize) -> Result<(), CallError> {
    match i32::try_from(status.saturating_neg()).unwrap_or(i32::MAX) {
        ..=0 => Ok(()),
        FI_ENOMR => Err(CallError { call, errno: ENOMEM }),
        errno => Err(CallError { call, errno }),
    }
}

/// Explains why a domain or an endpoint could not be opened.
pub(super) fn open_problem(transport: &Transport, error: CallError) -> PortProblem {
    match error.errno {
        EACCES | EPERM => PortProblem::NoAccess(error.to_string()),
        // Slingshot has several ways to refuse a process to which no service has been granted.
        EINVAL | ENOSYS if transport.is_granted_by_step() => PortProblem::NoAccess(error.to_string()),
        _ => error.into(),
    }
}

/// Decides whether an error is a fault of the link, or leaves the link untested.
pub(super) fn test_error(transport: &Transport, error: OperationError, no_reply_fault: Fault) -> TestError {
    let cause = match error {
        OperationError::Refused(cause) => cause,
        OperationError::Completion { errno } => CallError { call: "a transfer", errno },
    };
    match cause.errno {
        EHOSTUNREACH | ENETUNREACH | ENETDOWN | EHOSTDOWN | ETIMEDOUT | ECONNABORTED => {
            TestError::Failed(no_reply_fault)
        }
        // A connectionless provider gives these when the peer's NIC has replied, as to a VNI that it does not know.
        ENOTCONN | ECONNREFUSED | ECONNRESET if !transport.is_connectionless() => {
            TestError::Failed(no_reply_fault)
        }
        _ if matches!(error, OperationError::Refused(_)) => cause.into(),
        EIO | EACCES | EFAULT => TestError::Failed(Fault::Errno(cause.errno)),
        FI_ENOKEY => TestError::Failed(Fault::Errno(EACCES)),
        FI_ECRC => TestError::Failed(Fault::Errno(EIO)),
        _ => cause.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault_of(provider: &str, error: OperationError) -> Option<Fault> {
        match test_error(&Transport::Libfabric(provider.into()), error, Fault::NoAnswer) {
            TestError::Failed(fault) => Some(fault),
            TestError::Untested(_) => None,
        }
    }

    #[test]
    fn only_an_error_of_the_path_or_the_nic_is_a_fault() {
        let refused =
            |errno: i32| OperationError::Refused(check_status("fi_write", -errno as isize).unwrap_err());
        assert_eq!([EIO, EFAULT, EACCES].map(|errno| fault_of("cxi", refused(errno))), [None; 3]);
        let fault = |provider, errno| fault_of(provider, OperationError::Completion { errno });
        assert_eq!([fault("efa", EHOSTUNREACH), fault("tcp", ENOTCONN)], [Some(Fault::NoAnswer); 2]);
        assert_eq!([fault("cxi", EIO), fault("cxi", FI_ECRC)], [Some(Fault::Errno(EIO)); 2]);
        for errno in [ENOTCONN, ENOMEM, FI_ENOMR, libc::ECANCELED, 9999] {
            assert_eq!(fault("cxi", errno), None, "{errno}");
        }
    }
}
