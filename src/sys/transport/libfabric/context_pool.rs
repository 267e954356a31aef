//! The contexts of the operations in flight. A provider may use each as its own scratch space (`FI_CONTEXT2`),
//! and gives its address back in the operation's completion.

use std::cell::UnsafeCell;

use super::abi::VoidPtr;

/// This has the size of a `struct fi_context2`.
type Context = UnsafeCell<[usize; 8]>;

/// A fixed number of contexts, each with the request that is using it.
pub(super) struct ContextPool<Request> {
    contexts: Vec<Context>,
    requests: Vec<Option<Request>>,
    free: Vec<usize>,
}

impl<Request: Copy> ContextPool<Request> {
    pub fn new(count: usize) -> Self {
        let contexts = (0..count).map(|_| Context::default()).collect();
        Self { contexts, requests: vec![None; count], free: (0..count).collect() }
    }

    pub fn acquire(&mut self, request: Request) -> Option<VoidPtr> {
        let index = self.free.pop()?;
        self.requests[index] = Some(request);
        Some(self.contexts[index].get().cast())
    }

    pub fn any_in_use(&self) -> bool {
        self.free.len() < self.contexts.len()
    }

    /// Returns the context's request, or `None` for an address that is not in this pool or is not in use.
    pub fn release(&mut self, context: VoidPtr) -> Option<Request> {
        let offset = context.addr().checked_sub(self.contexts.as_ptr().addr())?;
        let index = offset / size_of::<Context>();
        let request = self.requests.get_mut(index).filter(|_| offset % size_of::<Context>() == 0)?.take()?;
        self.free.push(index);
        Some(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_has_one_user_at_a_time_and_a_stray_address_releases_none() {
        let mut pool = ContextPool::new(2);
        let first = pool.acquire('a').unwrap();
        let second = pool.acquire('b').unwrap();
        assert!(first.addr().abs_diff(second.addr()) >= 64 && pool.acquire('c').is_none());
        for stray in [std::ptr::null_mut(), first.wrapping_byte_add(8), first.wrapping_byte_add(4096)] {
            assert_eq!(pool.release(stray), None);
        }
        assert_eq!([pool.release(first), pool.release(first)], [Some('a'), None]);
        assert_eq!(pool.acquire('c'), Some(first));
    }
}
