use std::any::{Any, type_name};
use std::collections::HashMap;
use std::fmt;
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::quality::FixedState;

use crate::exchange::{Exchange, FINISH, Mail, Outgoing, Post};
use crate::{Channel, Combiner, Data, Error, Result};

/// A list or a channel, as a step sees it. Parts are taken in the order of their making, so a list
/// has its new objects before its channels look for them.
pub(crate) trait Part {
    /// Hands over what was sent, and forgets what the last step brought.
    fn depart(&self, post: &mut Post) -> Result<()>;

    /// Takes its own from the mail. What is for an object that has moved goes into `onward`.
    fn arrive(&self, mail: &mut Mail, onward: &mut Post) -> Result<()>;

    /// Nothing more will come in this step.
    fn settle(&self) {}
}

/// The lane of [`Job::gather`] and its kin.
const COLLECTIVE: u32 = 0;

/// One rank's hold on a running job. A [`Launcher`](crate::Launcher) gives it to the program.
///
/// Every rank must make the same lists and channels, and the same calls that wait for the others, in
/// the same order; else the job ends with [`Error::Disagreement`]. Once it has failed, each call
/// that waits or executes gives that same error.
pub struct Job {
    exchange: Exchange,
    parts: Vec<Rc<dyn Part>>,
    lanes: u32,
    /// A hash of the types of all parts that were ever made.
    plan: u64,
    /// Whether a message may find that its object has moved, which takes a second round.
    has_migrations: bool,
    named: HashMap<String, (&'static str, Box<dyn Any>)>,
}

impl Job {
    pub(crate) fn new(exchange: Exchange) -> Self {
        let (parts, named) = Default::default();
        Self { exchange, parts, lanes: COLLECTIVE, plan: 0, has_migrations: false, named }
    }

    /// Which rank this is, from 0.
    pub fn rank(&self) -> usize {
        self.exchange.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.exchange.size()
    }

    /// Fails if the job has. Call it now and then in long work of your own; it costs one load.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.exchange.fate.check()
    }

    /// Ends a step, and waits for all ranks to. Then objects have moved, the channels hold all that was
    /// sent during the step, and the messages of the step before are gone.
    pub fn step(&mut self) -> Result<()> {
        self.exchange_parts().map_err(|error| self.fail(error))
    }

    fn exchange_parts(&mut self) -> Result<()> {
        let mut post = self.empty_post();
        self.parts.iter().try_for_each(|part| part.depart(&mut post))?;
        for _ in 0..=u8::from(self.has_migrations) {
            let mut mail = self.round("a step", post)?;
            post = self.empty_post();
            self.parts.iter().try_for_each(|part| part.arrive(&mut mail, &mut post))?;
            mail.check_empty()?;
        }
        self.parts.retain(|part| Rc::strong_count(part) > 1);
        self.parts.iter().for_each(|part| part.settle());
        Ok(())
    }

    /// Waits until every rank has come this far. Like the three calls below, it does not end the step.
    pub fn barrier(&mut self) -> Result<()> {
        self.round("a barrier", self.empty_post()).map(drop)
    }

    /// Combines one value from each rank, in the order of ranks, and gives all the same result.
    pub fn all_reduce<T: Data>(&mut self, value: T, combiner: impl Combiner<T>) -> Result<T> {
        let mut values = self.collect("an all-reduce", [value], true)?.into_iter();
        let mut result = values.next().expect("this rank gave one");
        values.for_each(|value| combiner.combine(&mut result, value));
        Ok(result)
    }

    /// Gives every rank the values of all, in the order of ranks.
    pub fn all_gather<T: Data>(&mut self, values: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
        self.collect("an all-gather", values, true)
    }

    /// Gives rank 0 the values of all, in the order of ranks. The others get none.
    pub fn gather<T: Data>(&mut self, values: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
        self.collect("a gather", values, false)
    }

    fn collect<T: Data>(
        &mut self,
        purpose: &str,
        values: impl IntoIterator<Item = T>,
        is_for_all: bool,
    ) -> Result<Vec<T>> {
        let (mut outgoing, mut post) = (self.outgoing(COLLECTIVE), self.empty_post());
        values.into_iter().for_each(|value| outgoing.write(0, &value));
        if is_for_all {
            outgoing.hand_to_all(&mut post)
        } else {
            outgoing.hand_over(&mut post)
        }
        let mut mail = self.round(&format!("{purpose} of {}", type_name::<T>()), post)?;
        mail.values(COLLECTIVE).map_err(|error| self.fail(error))
    }

    /// Keeps a channel under a name, on this rank, for other parts of the program to fetch.
    pub fn name_channel<C: Channel>(&mut self, name: &str, channel: &C) -> Result<()> {
        if self.named.contains_key(name) {
            return Err(Error::ChannelExists { name: name.into() });
        }
        self.named.insert(name.into(), (type_name::<C>(), Box::new(channel.clone())));
        Ok(())
    }

    /// The channel of that name, which must have that type.
    pub fn channel<C: Channel>(&self, name: &str) -> Result<C> {
        let (found, channel) =
            self.named.get(name).ok_or_else(|| Error::NoChannel { name: name.into() })?;
        let wrong = || Error::ChannelType { name: name.into(), found, wanted: type_name::<C>() };
        channel.downcast_ref().cloned().ok_or_else(wrong)
    }

    /// Frees the name. The channel goes with its last handle, once what it holds is sent.
    pub fn drop_channel(&mut self, name: &str) -> Result<()> {
        self.named.remove(name).map(drop).ok_or_else(|| Error::NoChannel { name: name.into() })
    }

    pub(crate) fn new_lane(&mut self) -> Outgoing {
        self.lanes = self.lanes.checked_add(1).unwrap_or(COLLECTIVE + 1);
        self.outgoing(self.lanes)
    }

    pub(crate) fn add<P: Part + 'static>(&mut self, part: P) -> Rc<P> {
        self.note(type_name::<P>());
        let part = Rc::new(part);
        self.parts.push(part.clone());
        part
    }

    pub(crate) fn expect_migrations(&mut self) {
        self.note("migrations");
        self.has_migrations = true;
    }

    fn note(&mut self, made: &str) {
        self.plan = FixedState::with_seed(0).hash_one((self.plan, made));
    }

    pub(crate) fn fail(&self, error: Error) -> Error {
        self.exchange.fate.fail(error)
    }

    /// Succeeds only if the program has on every rank.
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.exchange.round(FINISH, self.empty_post()).map(drop)
    }

    fn round(&mut self, purpose: &str, post: Post) -> Result<Mail> {
        let purpose = format!("{purpose}, with the lists and channels {:08x}", self.plan as u32);
        self.exchange.round(&purpose, post)
    }

    fn outgoing(&self, lane: u32) -> Outgoing {
        Outgoing::new(lane, self.size(), self.exchange.fate.clone())
    }

    fn empty_post(&self) -> Post {
        vec![Vec::new(); self.size()]
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

/// For a part whose contents the program still reads when the step ends.
pub(crate) fn still_borrowed(_: std::cell::BorrowMutError) -> Error {
    Error::invalid(
        "a step cannot end inside `execute`, or while an object or a message is borrowed",
    )
}
