// The latest message of each action, for subscribers that lag and for those that come late.
#include <nearwire.hpp>

#include "check.h"

using namespace nearwire;
using namespace std::chrono_literals;

static void expect(Worker &worker, const char *action, std::uint64_t published, bool is_history) {
    const Message message = worker.recv(60s);
    CHECK(message.action() == action && message.published() == published);
    CHECK(message.is_history() == is_history);
}

static void a_lagging_and_a_late_subscriber_get_the_newest_of_each_action() {
    SubscribeOptions latest;
    latest.latest = true;
    Worker lagging = Worker::unnamed(), late = Worker::unnamed();
    lagging.subscribe("quotes", latest);
    PublisherOptions keeping;
    keeping.keep_latest = true;
    Publisher publisher = Worker::unnamed().publisher("quotes", keeping);
    for (const char *action : {"a", "b", "a", "b", "a"}) {
        publisher.publish(action);
    }
    expect(lagging, "b", 4, false);
    CHECK(lagging.recv(60s).missed() == 2);
    late.subscribe("quotes");
    expect(late, "b", 4, true);
    expect(late, "a", 5, true);

    auto both = detail::convert(latest);
    both.lossy_depth = 1;
    FAILS(nw_subscribe(late.get(), "quotes", &both), NW_INVALID, "no depth");
}

static void an_actor_keeps_the_newest_of_each_action() {
    System system;
    system.spawn(
        [](MessageView, Context &context) {
            context.keep_latest("prices");
            for (const char *action : {"a", "b", "a"}) {
                context.publish("prices", action);
            }
            context.reply("");
        },
        ActorOptions{"feed"});
    Worker late = Worker::unnamed();
    (void)late.call("feed", "", "", 60s);
    late.subscribe("prices");
    expect(late, "b", 2, true);
    expect(late, "a", 3, true);
}

int main() {
    a_lagging_and_a_late_subscriber_get_the_newest_of_each_action();
    an_actor_keeps_the_newest_of_each_action();
}
