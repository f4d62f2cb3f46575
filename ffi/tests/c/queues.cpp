// Queues, through nearwire.hpp and so through the C functions.

#include <nearwire.hpp>

#include "check.h"

using namespace nearwire;
using namespace std::chrono_literals;

static Worker member(std::size_t prefetch) {
    Worker worker = Worker::unnamed();
    SubscribeOptions options;
    options.queue = "q";
    options.prefetch = prefetch;
    worker.subscribe("jobs", options);
    return worker;
}

static void work_is_shared_and_what_a_member_leaves_goes_to_another() {
    Worker boss = Worker::unnamed(), heir = member(1);
    Publisher publisher = boss.publisher("jobs");
    {
        Worker leaver = member(1);
        CHECK(publisher.publish("a") == 1 && publisher.publish("b") == 1);
        CHECK(publisher.unfinished() == 2);
        CHECK(!heir.recv().is_redelivered());
        FAILS(nw_publisher_wait_for_queues(publisher.get(), 1000000), NW_TIMED_OUT, "queues");
    }
    CHECK(heir.recv().is_redelivered());
    publisher.close(60s);
    CHECK(publisher.get() == nullptr);
}

static void a_message_is_set_aside_once_three_members_had_begun_it() {
    Worker boss = Worker::unnamed();
    Publisher publisher = boss.publisher("jobs");
    for (int round = 0; round < 4; ++round) {
        Worker victim = member(1);
        if (round == 0) {
            publisher.publish("poison");
        }
        const Receipt receipt = victim.recv().hold();
        if (round == 0) {
            victim.note_not_begun(receipt);
        }
    }
    publisher.wait_for_queues(60s);
    CHECK(publisher.set_aside() == 1);
}

static void a_prefetch_needs_a_queue() {
    Worker worker = Worker::unnamed();
    nw_subscribe_options options{};
    options.struct_size = sizeof options;
    options.prefetch = 1;
    FAILS(nw_subscribe(worker.get(), "jobs", &options), NW_INVALID, "queue");
}

int main() {
    work_is_shared_and_what_a_member_leaves_goes_to_another();
    a_message_is_set_aside_once_three_members_had_begun_it();
    a_prefetch_needs_a_queue();
}
