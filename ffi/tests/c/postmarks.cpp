// Counts, history and send times, for workers and actors.
#include <chrono>
#include <nearwire.hpp>

#include "check.h"

using namespace nearwire;
using namespace std::chrono_literals;

static std::uint64_t now_ns() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

static void a_late_subscriber_tells_history_from_news() {
    PublisherOptions keeping;
    keeping.history = 1;
    Publisher publisher = Worker::unnamed().publisher("quotes", keeping);
    publisher.publish("forgotten");
    publisher.publish("kept");
    Worker late = Worker::unnamed();
    late.subscribe("quotes");
    publisher.publish("live");
    {
        const Message kept = late.recv(60s);
        CHECK(kept.is_history() && kept.published() == 2 && !kept.is_redelivered());
        FAILS(nw_message_postmark(kept.get(), nullptr), NW_INVALID, "postmark");
    }
    late.recv_batch(1, [](MessageView live) noexcept {
        CHECK(!live.is_history() && live.published() == 3 && live.sent_ns() == 0);
    });
}

static void a_worker_and_an_actor_that_ask_have_send_times() {
    const std::uint64_t before = now_ns();
    WorkerOptions timed;
    timed.send_times = true;
    Worker sink("sink", timed), source("source");
    source.send("sink", "");
    const Message message = sink.recv(60s);
    CHECK(message.sent_ns() >= before && message.sent_ns() <= now_ns() && message.published() == 0);

    System system;
    ActorOptions options{"actor"};
    options.send_times = true;
    system.spawn(
        [before](MessageView call, Context &context) {
            context.reply(call.sent_ns() >= before && call.sent_ns() <= now_ns() ? "timed" : "");
        },
        options);
    const auto reply = source.call("actor", "", "", 60s);
    CHECK(reply.action() == "timed" && reply.sent_ns() == 0);
}

int main() {
    a_late_subscriber_tells_history_from_news();
    a_worker_and_an_actor_that_ask_have_send_times();
}
