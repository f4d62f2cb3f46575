//! What a broker's actor does only if it has a store: it keeps the [`Saver`] and the [`BlobReader`] going.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::blob_reader::{BlobReader, Input};
use super::saver::{Answers, Committed, Saver};
use super::{Broker, BrokerMessage, Hub, Running, STARTED};
use crate::actor::{Context, Outcome};
use crate::limits::MAX_STORED_BLOB_BYTES;
use crate::state::store::{Contents, Store};
use crate::state::table::Limits;
use crate::types::wakeup::block_on;
use crate::types::warn;
use crate::{Domain, Error, Reference, Result, Severity, WhenFull};

/// The alarm that stands while the store fails.
const STORE_ALARM: &str = "nearwire.broker_store";

/// A store that has been read, and whose broker has yet to be spawned.
pub(super) struct OpenedStore {
    folder: PathBuf,
    store: Store,
    contents: Contents,
}

/// The threads of a broker with a store.
pub(super) struct Storing {
    pub(super) saver: Saver,
    pub(super) blob_reader: BlobReader,
}

impl OpenedStore {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let (store, contents) = Store::open(folder).map_err(|it| store_error(folder, it))?;
        Ok(Self { folder: folder.into(), store, contents })
    }

    /// Fills a new hub, and starts the threads.
    pub(super) fn start(self, hub: &mut Hub, limits: Limits, domain: &Domain) -> Result<Storing> {
        let Self { folder, store, contents } = self;
        let worker = domain.unnamed().open()?;
        let pool = worker.pool().when_full(WhenFull::Fail);
        contents.restore(&mut hub.replica, &pool).map_err(|it| store_error(&folder, it))?;
        let blob_reader = BlobReader::start(MAX_STORED_BLOB_BYTES.min(limits.bytes))?;
        Ok(Storing { saver: Saver::start(store)?, blob_reader })
    }
}

fn store_error(folder: &Path, problem: impl Display) -> Error {
    Error::Store { folder: folder.into(), problem: problem.to_string().into() }
}

impl Broker {
    fn storing(&mut self) -> &mut Storing {
        self.running.as_mut().expect(STARTED).storing.as_mut().expect(HAS_STORE)
    }

    /// Has each report of the saver handled, from now on.
    pub(super) fn follow_saver(&mut self, cx: &mut Context<Self>) {
        cx.when_ready(self.storing().saver.committed(), |broker, committed, cx| {
            let running = broker.running.as_mut().expect(STARTED);
            running.finish_commit(committed, cx);
            running.flush();
            broker.finish_turn(cx);
            broker.follow_saver(cx);
            Ok(())
        });
    }

    /// Has each input that comes back from the blob reader handled, from now on.
    pub(super) fn follow_blob_reader(&mut self, cx: &mut Context<Self>) {
        cx.when_ready(self.storing().blob_reader.next(), |broker, (sender, input), cx| {
            broker.follow_blob_reader(cx);
            broker.take_back(&sender, input, cx)
        });
    }

    #[cold]
    pub(super) fn put_aside(
        &mut self,
        sender: Reference,
        input: Input,
        cx: &mut Context<Self>,
    ) -> Outcome {
        self.storing().blob_reader.put_aside(sender, input);
        while self.storing().blob_reader.is_full() {
            self.wait_for_blob_reader(cx)?;
        }
        Ok(())
    }

    fn wait_for_blob_reader(&mut self, cx: &mut Context<Self>) -> Outcome {
        let (sender, input) = wait(self.storing().blob_reader.next());
        self.take_back(&sender, input, cx)
    }

    fn take_back(&mut self, sender: &Reference, input: Input, cx: &mut Context<Self>) -> Outcome {
        self.storing().blob_reader.finish(sender, &input);
        match input {
            Input::Frame(frame) => {
                let client = self.running.as_mut().expect(STARTED).find_or_add_client(sender, cx);
                self.handle_frame(client, frame, cx)
            }
            Input::End => {
                self.handle_end(sender, cx);
                Ok(())
            }
        }
    }

    /// Waits until all is on disk or the store has failed, and closes the store.
    pub(super) fn close_store(&mut self, cx: &mut Context<Self>) {
        while !self.storing().blob_reader.is_empty() {
            // The broker is ending already, so an error has nothing more to end.
            let _ = self.wait_for_blob_reader(cx);
        }
        let running = self.running.as_mut().expect(STARTED);
        while running.hub.store_failure.is_none() {
            running.save(cx);
            let saver = &running.storing.as_ref().expect(HAS_STORE).saver;
            if !saver.is_committing() {
                break;
            }
            let committed = wait(saver.committed());
            running.finish_commit(committed, cx);
        }
        running.storing = None;
    }
}

const HAS_STORE: &str = "the broker has a store";

impl Running {
    /// Has the changes committed, unless a commit is under way.
    pub(super) fn save(&mut self, cx: &mut Context<Broker>) {
        if let Some(Storing { saver, .. }) = &mut self.storing {
            send_answers(saver.advance(&mut self.hub.replica), cx);
        }
    }

    /// Writers hear of a failure even if its alarm fails. The alarm changes first, so that it is right once they hear.
    fn finish_commit(&mut self, committed: Committed, cx: &mut Context<Broker>) {
        let answers = self.storing.as_mut().expect(HAS_STORE).saver.finish(&committed);
        match committed {
            Ok(()) => {
                if self.hub.store_failure.take().is_some() {
                    let _ = cx.lower_alarm(STORE_ALARM);
                }
                // The disk need not be idle while the answers are sent.
                self.save(cx);
            }
            Err(problem) if self.hub.store_failure.as_ref() != Some(&problem) => {
                warn(format_args!("{problem}"));
                let _ = cx.raise_alarm(STORE_ALARM, Severity::Critical, &problem);
                self.hub.handle_store_failure(problem, Instant::now());
            }
            Err(_) => {}
        }
        send_answers(answers, cx);
    }
}

fn send_answers(answers: Answers, cx: &mut Context<Broker>) {
    for (receiver, answers) in answers {
        for answer in answers {
            if let Err(failed) = cx.send_freely(&receiver, BrokerMessage(answer.into()))
                && !failed.error.is_gone()
            {
                warn(format_args!("a broker could not send: {failed}"));
            }
        }
    }
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    block_on(future, Duration::MAX).expect("there is no timeout")
}
