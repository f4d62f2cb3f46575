//! `nearwire.v1.Gateway`. A worker's outbox is in `sending`, and its inbox in `receiving`; `handles`
//! lets other RPCs act as it, and `unfinished` has the messages that its client may not have read.

mod groups;
mod handles;
mod journal;
mod kept;
mod messages;
mod receiving;
mod sending;
mod state;
mod unfinished;

use std::num::NonZeroU32;
use std::sync::Arc;

use async_stream::try_stream;
use nearwire::{Domain, Placement, Subscription};
use tokio::task::block_in_place;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use self::handles::{Acting, Handles, Turn};
use self::receiving::{Role, receive};
use self::sending::Sending;
use self::unfinished::Unfinished;
use crate::backlog::{Next, Reader};
use crate::context::Context;
use crate::proto::v1::gateway_server::Gateway;
use crate::proto::v1::{self as wire, Event};
use crate::status;
use crate::streaming::{self, encode};

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct Service {
    context: Arc<Context>,
    handles: Arc<Handles>,
    readers: Arc<journal::Readers>,
    state: state::State,
}

impl Service {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            handles: Arc::default(),
            readers: Arc::default(),
            state: state::State::new(context),
        }
    }

    fn acting(&self) -> Acting<'_> {
        Acting::new(&self.context, &self.handles)
    }
}

/// Streams a backlog, with `missed` in the place of each gap.
fn stream<T>(mut reader: Reader, first: Option<T>, missed: fn(u64) -> T) -> Answer<BoxStream<T>>
where
    T: prost::Message + 'static,
{
    Ok(streaming::respond(try_stream! {
        if let Some(first) = first {
            yield encode(&first);
        }
        let outcome = loop {
            match reader.next().await {
                Next::Events(events) => yield events,
                Next::Missed(count) => yield encode(&missed(count)),
                Next::End(outcome) => break outcome,
            }
        };
        outcome?;
    }))
}

fn list(domain: &Domain) -> nearwire::Result<wire::ListResponse> {
    let own_host = domain.host()?;
    let workers = domain.workers()?.into_iter().map(|listing| wire::Listing {
        worker: Some((&listing.reference).into()),
        host: listing.host.unwrap_or_else(|| own_host.clone()),
        pid: listing.pid,
        node: match listing.reference.placement() {
            Placement::Preferred(node) | Placement::Strict(node) => Some(node),
            _ => None,
        },
    });
    Ok(wire::ListResponse { workers: workers.collect() })
}

#[tonic::async_trait]
impl Gateway for Service {
    type OpenStream = BoxStream<Event>;
    type SubscribeStream = BoxStream<Event>;
    type MonitorStream = BoxStream<Event>;
    type WatchStateStream = BoxStream<wire::StateEvent>;
    type AppendStream = BoxStream<wire::AppendEvent>;
    type ReadJournalStream = BoxStream<wire::JournalEvent>;

    async fn open(&self, request: Request<wire::OpenRequest>) -> Answer<BoxStream<Event>> {
        let limit = self.context.event_limit(&request)?;
        let wire::OpenRequest { name, calls_finish, send_times } = request.into_inner();
        let (inbox, sending) = Sending::open_with(&self.context, &name, send_times)?;
        let handle = self.handles.add(sending, inbox.stop_handle(), Unfinished::new(calls_finish));
        let ready = messages::ready(inbox.reference(), handle.token());
        receive(&self.context, inbox, Role::Worker(handle), ready, limit)
    }

    async fn finish(&self, request: Request<wire::FinishRequest>) -> Answer<wire::FinishResponse> {
        let wire::FinishRequest { handle, number } = request.into_inner();
        self.handles.find(&handle)?.unfinished.finish(number)?;
        Ok(Response::new(wire::FinishResponse {}))
    }

    async fn close(&self, request: Request<wire::CloseRequest>) -> Answer<wire::CloseResponse> {
        self.handles.find(&request.into_inner().handle)?.close().await;
        Ok(Response::new(wire::CloseResponse {}))
    }

    async fn send(
        &self,
        request: Request<Streaming<wire::SendRequest>>,
    ) -> Answer<wire::SendResponse> {
        let (mut requests, mut acting, mut sent) = (request.into_inner(), self.acting(), 0);
        let all = async {
            while let Some(wire::SendRequest { handle, target, message, wait }) =
                requests.message().await?
            {
                let send = |mut sending: Turn| async move {
                    sending.wait_for(&target, wait).await?;
                    sending.send(&target, &message.unwrap_or_default()).await
                };
                acting.run(&handle, send).await?;
                sent += 1;
            }
            Ok(())
        };
        all.await.map_err(|failure| status::after(sent, &failure))?;
        Ok(Response::new(wire::SendResponse { sent }))
    }

    async fn call(&self, request: Request<wire::CallRequest>) -> Answer<wire::CallResponse> {
        let wire::CallRequest { handle, target, message, wait } = request.into_inner();
        let call = |mut sending: Turn| async move {
            sending.wait_for(&target, wait).await?;
            sending.call(&target, &message.unwrap_or_default()).await
        };
        let reply = self.acting().run(&handle, call).await?;
        self.context.charged(wire::CallResponse { reply: Some(reply) })
    }

    async fn reply(&self, request: Request<wire::ReplyRequest>) -> Answer<wire::ReplyResponse> {
        let wire::ReplyRequest { handle, caller, answer } = request.into_inner();
        let (caller, place) = messages::read_caller(&caller)?;
        let answer = answer.ok_or_else(|| Status::invalid_argument("give a reply or a refusal"))?;
        let handle = self.handles.find(&handle)?;
        handle.unfinished.finish_call(place);
        handle.answer(caller, answer).await?;
        Ok(Response::new(wire::ReplyResponse {}))
    }

    async fn publish(
        &self,
        request: Request<Streaming<wire::PublishRequest>>,
    ) -> Answer<wire::PublishResponse> {
        let (mut requests, mut acting) = (request.into_inner(), self.acting());
        let mut counts = wire::PublishResponse::default();
        let all = async {
            while let Some(wire::PublishRequest {
                handle,
                group,
                message,
                keep_latest,
                wait_for_queues,
            }) = requests.message().await?
            {
                let group = &group;
                let publish = |mut sending: Turn| async move {
                    sending.publish(group, &message.unwrap_or_default(), keep_latest).await
                };
                counts.reached += acting.run(&handle, publish).await? as u64;
                counts.published += 1;
                if wait_for_queues {
                    let wait =
                        |mut sending: Turn| async move { sending.wait_for_queues(group).await };
                    counts.set_aside += acting.run(&handle, wait).await?;
                }
            }
            // The worker of the requests that have no handle ends with this RPC, and could then send nothing again.
            if acting.has_own() {
                let wait = |mut sending: Turn| async move { sending.wait_for_all_queues().await };
                counts.set_aside += acting.run(&[], wait).await?;
            }
            Ok(())
        };
        all.await.map_err(|failure| status::after(counts.published, &failure))?;
        Ok(Response::new(counts))
    }

    async fn subscribe(
        &self,
        request: Request<wire::SubscribeRequest>,
    ) -> Answer<BoxStream<Event>> {
        let limit = self.context.event_limit(&request)?;
        let wire::SubscribeRequest {
            group,
            patterns,
            filter,
            depth,
            latest,
            send_times,
            queue,
            prefetch,
        } = request.into_inner();
        if latest && depth > 0 {
            return Err(Status::invalid_argument("the latest of each action has no depth"));
        }
        if !queue.is_empty() && depth > 0 {
            return Err(Status::invalid_argument(
                "a member of a queue misses nothing, and so has no depth",
            ));
        }
        let (inbox, sending) = Sending::open_with(&self.context, "", send_times)?;
        // With no pattern either, an empty name is refused as any bad one is.
        let by_name = (!group.is_empty() || patterns.is_empty()).then(|| Subscription::new(&group));
        let by_pattern = patterns.iter().map(|pattern| Subscription::matching(pattern));
        for subscription in by_name.into_iter().chain(by_pattern) {
            let mut subscription = subscription.filter(&filter);
            if latest {
                subscription = subscription.latest();
            }
            if !queue.is_empty() {
                subscription = subscription.queue(&queue);
            }
            if prefetch > 0 {
                subscription = subscription.prefetch(prefetch as usize);
            }
            // It may wait for a publisher of another user.
            block_in_place(|| inbox.subscribe(subscription)).map_err(status::of)?;
        }
        if !queue.is_empty() {
            let handle = self.handles.add(sending, inbox.stop_handle(), Unfinished::new(true));
            let ready = messages::ready(inbox.reference(), handle.token());
            return receive(&self.context, inbox, Role::Worker(handle), ready, limit);
        }
        let ready = messages::ready(inbox.reference(), &[]);
        let role = if latest {
            Role::LatestSubscriber(sending)
        } else {
            Role::Subscriber { sending, depth: NonZeroU32::new(depth) }
        };
        receive(&self.context, inbox, role, ready, limit)
    }

    async fn monitor(&self, request: Request<wire::MonitorRequest>) -> Answer<BoxStream<Event>> {
        let limit = self.context.event_limit(&request)?;
        let wire::MonitorRequest { handle, target, wait } = request.into_inner();
        if handle.is_empty() {
            let (inbox, mut sending) = Sending::open(&self.context, "")?;
            let ready = messages::ready(&sending.monitor(&target, wait).await?, &[]);
            return receive(&self.context, inbox, Role::Monitor(sending), ready, limit);
        }
        let monitor = |mut sending: Turn| async move { sending.monitor(&target, wait).await };
        let monitored = self.acting().run(&handle, monitor).await?;
        Ok(Response::new(Box::pin(tokio_stream::once(Ok(messages::ready(&monitored, &[]))))))
    }

    async fn list(&self, _: Request<wire::ListRequest>) -> Answer<wire::ListResponse> {
        block_in_place(|| list(&self.context.domain)).map(Response::new).map_err(status::of)
    }

    async fn list_groups(
        &self,
        request: Request<wire::ListGroupsRequest>,
    ) -> Answer<wire::ListGroupsResponse> {
        let pattern = request.into_inner().pattern;
        let listed = block_in_place(|| groups::list(&self.context.domain, &pattern));
        self.context.charged(listed.map_err(status::of)?)
    }

    async fn declare_type(&self, request: Request<wire::PayloadType>) -> Answer<wire::PayloadType> {
        let types = &self.context.types;
        Ok(Response::new(types.summary(&types.read(request.get_ref())?)))
    }

    async fn get_type(&self, request: Request<wire::GetTypeRequest>) -> Answer<wire::PayloadType> {
        self.context.charged(self.context.types.describe(request.get_ref().id)?)
    }

    async fn get_state(
        &self,
        request: Request<wire::GetStateRequest>,
    ) -> Answer<wire::GetStateResponse> {
        let update = self.state.get(&request.into_inner().topic).await?;
        self.context.charged(wire::GetStateResponse { update })
    }

    async fn set_state(
        &self,
        request: Request<wire::SetStateRequest>,
    ) -> Answer<wire::SetStateResponse> {
        self.state.set(request.get_ref()).await?;
        Ok(Response::new(wire::SetStateResponse {}))
    }

    async fn compare_and_set_state(
        &self,
        request: Request<wire::CompareAndSetStateRequest>,
    ) -> Answer<wire::CompareAndSetStateResponse> {
        let is_written = self.state.compare_and_set(request.get_ref()).await?;
        Ok(Response::new(wire::CompareAndSetStateResponse { is_written }))
    }

    async fn delete_state(
        &self,
        request: Request<wire::DeleteStateRequest>,
    ) -> Answer<wire::DeleteStateResponse> {
        self.state.delete(&request.into_inner().topic).await?;
        Ok(Response::new(wire::DeleteStateResponse {}))
    }

    async fn watch_state(
        &self,
        request: Request<wire::WatchStateRequest>,
    ) -> Answer<BoxStream<wire::StateEvent>> {
        let limit = self.context.event_limit(&request)?;
        let reader = self.state.watch(request.get_ref(), limit)?;
        stream(reader, None, |_| unreachable!("nothing is overwritten"))
    }

    async fn append(
        &self,
        request: Request<Streaming<wire::AppendRequest>>,
    ) -> Answer<BoxStream<wire::AppendEvent>> {
        journal::append(&self.context, self.acting(), request.into_inner()).await
    }

    async fn read_journal(
        &self,
        request: Request<wire::ReadJournalRequest>,
    ) -> Answer<BoxStream<wire::JournalEvent>> {
        let limit = self.context.event_limit(&request)?;
        self.readers.read(&self.context, request.into_inner(), limit).await
    }

    async fn finish_entries(
        &self,
        request: Request<wire::FinishEntriesRequest>,
    ) -> Answer<wire::FinishEntriesResponse> {
        self.readers.finish(request.into_inner()).await?;
        Ok(Response::new(wire::FinishEntriesResponse {}))
    }

    async fn get_journal_info(
        &self,
        request: Request<wire::GetJournalInfoRequest>,
    ) -> Answer<wire::JournalInfo> {
        self.context.charged(journal::get_info(&self.context, &request.get_ref().journal)?)
    }

    async fn remove_cursor(
        &self,
        request: Request<wire::RemoveCursorRequest>,
    ) -> Answer<wire::RemoveCursorResponse> {
        let was_there = journal::forget_cursor(&self.context, request.get_ref())?;
        Ok(Response::new(wire::RemoveCursorResponse { was_there }))
    }
}
