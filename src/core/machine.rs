//! The state machine that the probe, the warden and the launcher each are.
//!
//! A machine does no I/O and reads no clock. It hands its driver one action at a time, and the driver performs
//! the action and resumes the machine with the time. The real processes and the simulator are both such drivers.
//!
//! Each protocol is written as an `async fn`, so that it reads from top to bottom and the compiler derives its
//! states. There is no async runtime: every `.await` ends in [`Io::request`] or [`Io::perform`].

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub struct Machine<'a, Action, Output> {
    protocol: Pin<Box<dyn Future<Output = Output> + 'a>>,
    io: Io<Action>,
}

pub enum Next<Action, Output> {
    /// The driver must perform this, and send its [`Reply`] if it has one, before it resumes the machine.
    Perform(Action),
    Done(Output),
}

impl<'a, Action, Output> Machine<'a, Action, Output> {
    pub fn new<Protocol>(protocol: impl FnOnce(Io<Action>) -> Protocol) -> Self
    where
        Protocol: Future<Output = Output> + 'a,
    {
        let io = Io(Rc::new(Shared { now: Cell::default(), action: Cell::default() }));
        Self { protocol: Box::pin(protocol(io.clone())), io }
    }

    /// Runs the protocol up to its next action. `now` counts from the start of the machine's process.
    pub fn resume(&mut self, now: Duration) -> Next<Action, Output> {
        self.io.0.now.set(now);
        match self.protocol.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Next::Done(output),
            Poll::Pending => match self.io.0.action.take() {
                Some(action) => Next::Perform(action),
                None => unreachable!("a driver resumed its machine without sending the action's reply"),
            },
        }
    }

    /// The whole loop of a driver that can finish each action before it takes the next.
    pub fn run(mut self, clock: impl Fn() -> Duration, mut perform: impl FnMut(Action)) -> Output {
        loop {
            match self.resume(clock()) {
                Next::Perform(action) => perform(action),
                Next::Done(output) => return output,
            }
        }
    }
}

/// A protocol's only way to the outside.
pub struct Io<Action>(Rc<Shared<Action>>);

struct Shared<Action> {
    now: Cell<Duration>,
    action: Cell<Option<Action>>,
}

impl<Action> Clone for Io<Action> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Action> Io<Action> {
    /// The time at which the latest action ended.
    pub fn now(&self) -> Duration {
        self.0.now.get()
    }

    /// Has the driver perform an action that gives a result.
    pub async fn request<T>(&self, action: impl FnOnce(Reply<T>) -> Action) -> T {
        let slot = Rc::new(Cell::new(None));
        self.perform(action(Reply(slot.clone()))).await;
        poll_fn(|_| slot.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Has the driver perform an action that gives no result.
    pub async fn perform(&self, action: Action) {
        let mut action = Some(action);
        let hand_over = |_: &mut Context<'_>| match action.take() {
            Some(action) => {
                self.0.action.set(Some(action));
                Poll::Pending
            }
            None => Poll::Ready(()),
        };
        poll_fn(hand_over).await;
    }
}

/// The place for an action's result. Its type keeps a driver from answering with the wrong kind of result.
pub struct Reply<T>(Rc<Cell<Option<T>>>);

impl<T> Reply<T> {
    pub fn send(self, result: T) {
        self.0.set(Some(result));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    enum Action {
        Double(u32, Reply<u32>),
        Print(u32),
    }

    fn machine() -> Machine<'static, Action, Duration> {
        Machine::new(|io| async move {
            let doubled = io.request(|reply| Action::Double(21, reply)).await;
            io.perform(Action::Print(doubled)).await;
            io.now()
        })
    }

    #[test]
    fn a_protocol_gets_each_result_and_the_drivers_time() {
        let clock = Cell::new(Duration::ZERO);
        let mut printed = Vec::new();
        let perform = |action| {
            clock.set(clock.get() + Duration::from_secs(1));
            match action {
                Action::Double(number, reply) => reply.send(2 * number),
                Action::Print(number) => printed.push(number),
            }
        };
        assert_eq!(machine().run(|| clock.get(), perform), Duration::from_secs(2));
        assert_eq!(printed, [42]);
    }

    #[test]
    #[should_panic(expected = "without sending the action's reply")]
    fn a_driver_that_drops_a_reply_is_caught() {
        machine().run(|| Duration::ZERO, drop);
    }
}
