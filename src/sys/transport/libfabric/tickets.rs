//! The contexts of operations that are under way. A provider may use each as its own scratch space
//! (`FI_CONTEXT2`), and gives its address back at the end.

use std::cell::UnsafeCell;

use super::abi::Opaque;

type Scratch = UnsafeCell<[usize; 8]>;

pub(super) struct Tickets<T> {
    scratch: Vec<Scratch>,
    purposes: Vec<Option<T>>,
    free: Vec<usize>,
}

impl<T: Copy> Tickets<T> {
    pub fn new(count: usize) -> Self {
        let scratch = (0..count).map(|_| Scratch::default()).collect();
        Self { scratch, purposes: vec![None; count], free: (0..count).collect() }
    }

    pub fn issue(&mut self, purpose: T) -> Option<Opaque> {
        let index = self.free.pop()?;
        self.purposes[index] = Some(purpose);
        Some(self.scratch[index].get().cast())
    }

    pub fn any_is_out(&self) -> bool {
        self.free.len() < self.scratch.len()
    }

    /// `None` for an address that is not one of these, or is not in use.
    pub fn redeem(&mut self, context: Opaque) -> Option<T> {
        let offset = context.addr().checked_sub(self.scratch.as_ptr().addr())?;
        let index = offset / size_of::<Scratch>();
        let purpose = self.purposes.get_mut(index).filter(|_| offset % size_of::<Scratch>() == 0)?.take()?;
        self.free.push(index);
        Some(purpose)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_is_lent_once_and_only_our_own_are_taken_back() {
        let mut tickets = Tickets::new(2);
        let [first, second] = ['a', 'b'].map(|it| tickets.issue(it).unwrap());
        assert!(first.addr().abs_diff(second.addr()) >= 64 && tickets.issue('c').is_none());
        for stray in [std::ptr::null_mut(), first.wrapping_byte_add(8), first.wrapping_byte_add(4096)] {
            assert_eq!(tickets.redeem(stray), None);
        }
        assert_eq!([tickets.redeem(first), tickets.redeem(first)], [Some('a'), None]);
        assert_eq!(tickets.issue('c'), Some(first));
    }
}
