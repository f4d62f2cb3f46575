//! One `Dispatch`, which succeeds only once the brokers have taken all its topics.

use std::time::Duration;

use nearwire::Error;
use nearwire::limits::{MAX_TOPIC_BYTES, MAX_VALUE_BYTES};
use nearwire::state::{Client, Kind};
use tokio::time::timeout;
use tonic::{Status, Streaming};

use crate::limits::{self, BROKER_PATIENCE};
use crate::proto::worker_service::{Topic, topic};
use crate::status;

/// Topics are confirmed together: so many at a time, after a pause of this length, and at the end.
const MOST_UNCONFIRMED: usize = 4096;
const PAUSE: Duration = Duration::from_millis(100);

/// What the brokers are asked for, only to have them answer. Any topic would do, and this one seldom has a value.
const ANY_TOPIC: &[u8] = b"\0";

struct Dispatch<'a> {
    client: &'a Client,
    /// The sequence numbers of the topics that were written since the last confirmation.
    unconfirmed: Vec<u64>,
    /// How many topics the brokers have taken.
    done: u64,
}

pub(super) async fn dispatch(client: &Client, topics: Streaming<Topic>) -> Result<(), Status> {
    let mut dispatch = Dispatch { client, unconfirmed: Vec::new(), done: 0 };
    let written = dispatch.write_all(topics).await;
    // A failure to confirm is about an earlier topic than a failure to write.
    let confirmed = dispatch.confirm().await;
    confirmed.and(written).map_err(|failure| status::after(dispatch.done, &failure))
}

impl Dispatch<'_> {
    async fn write_all(&mut self, mut topics: Streaming<Topic>) -> Result<(), Status> {
        loop {
            let longest_wait = if self.unconfirmed.is_empty() { Duration::MAX } else { PAUSE };
            match timeout(longest_wait, topics.message()).await {
                Ok(Ok(Some(topic))) => self.write(topic).await?,
                Ok(end) => return end.map(drop),
                Err(_) => self.confirm().await?,
            }
            if self.unconfirmed.len() == MOST_UNCONFIRMED {
                self.confirm().await?;
            }
        }
    }

    async fn write(&mut self, Topic { name, data, r#type }: Topic) -> Result<(), Status> {
        let kind = match topic::Type::try_from(r#type) {
            Ok(topic::Type::State) => Kind::State,
            Ok(topic::Type::Event) => Kind::Event,
            Err(_) => {
                return Err(Status::invalid_argument(format!("there is no topic type {type}")));
            }
        };
        if !(1..=MAX_TOPIC_BYTES).contains(&name.len()) {
            let problem =
                format!("a topic's name has 1 to {MAX_TOPIC_BYTES} bytes, not {}", name.len());
            return Err(Status::invalid_argument(problem));
        }
        limits::check("bytes of value", data.len(), MAX_VALUE_BYTES)?;
        let sequence = self.client.dispatch_async(kind, &name, &data).await.map_err(failure)?;
        self.unconfirmed.push(sequence);
        Ok(())
    }

    /// A broker takes a client's requests in order, so its answer to a get shows that it has had the writes.
    async fn confirm(&mut self) -> Result<(), Status> {
        let sequences = std::mem::take(&mut self.unconfirmed);
        if !sequences.is_empty() {
            self.client.get_async(ANY_TOPIC, BROKER_PATIENCE).await.map_err(failure)?;
        }
        for sequence in sequences {
            if let Some(problem) = self.client.refusal(sequence).map_err(failure)? {
                return Err(Status::failed_precondition(format!("a topic was refused: {problem}")));
            }
            self.done += 1;
        }
        Ok(())
    }
}

fn failure(error: Error) -> Status {
    match error {
        Error::Stopped => Status::failed_precondition("the worker is stopped: call Start first"),
        Error::TimedOut { .. } => status::no_broker(&error),
        _ => status::of_state(error),
    }
}
