// Once a link is made, a message costs no allocation, in the library or in nearwire.hpp. This
// replaces malloc, so it runs without the sanitizers.
#include <nearwire.hpp>
#include <thread>

#include "check.h"

static thread_local std::size_t allocations;

extern "C" {
void *__libc_malloc(std::size_t);
void *__libc_calloc(std::size_t, std::size_t);
void *__libc_realloc(void *, std::size_t);
void *__libc_memalign(std::size_t, std::size_t);

void *malloc(std::size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void *calloc(std::size_t count, std::size_t size) noexcept {
    return ++allocations, __libc_calloc(count, size);
}
void *realloc(void *old, std::size_t size) noexcept {
    return ++allocations, __libc_realloc(old, size);
}
int posix_memalign(void **place, std::size_t align, std::size_t size) noexcept {
    return ++allocations, *place = __libc_memalign(align, size), 0;
}
}

struct Price {
    static constexpr const char *nearwire_name = "Price";
    double value;
};

struct Point {
    float x, y;
};
NEARWIRE_TYPE(Point, "Point", x, y);

template <class Exercise> static void check_that_it_stops_allocating(Exercise exercise) {
    allocations = 0;
    exercise();
    CHECK(allocations > 0);
    // What messages cost shows in every round. The library's housekeeping disturbs only some.
    for (int round = 0; round < 20 && allocations > 0; ++round) {
        allocations = 0;
        exercise();
    }
    CHECK(allocations == 0);
}

static void messages_allocate_nothing() {
    nearwire::Worker source("source"), sink("sink");
    const nearwire::Pool pool = source.pool();
    nearwire::Publisher publisher = source.publisher("prices");
    sink.subscribe("prices", {"", 4});
    check_that_it_stops_allocating([&] {
        for (int count = 0; count < 5000; ++count) {
            source.send("sink", std::string_view("a rather long action, as a view"), "bytes");
            source.send(sink.reference(), "price", Price{1});
            source.reserve<Price>("sink", "price").commit();
            const nearwire::Blob blob = pool.allocate(4096).freeze();
            source.send("sink", nearwire::Envelope("blobs").blob(blob));
            publisher.publish("price", Price{2});
            for (int received = 0; received < 5; ++received) {
                const nearwire::Message message = sink.recv();
                CHECK(message.is<Price>() == (message.action() == "price"));
                CHECK(message.blob_count() == 0 || message.blob(0).clone().bytes().size() == 4096);
            }
            CHECK(!sink.try_recv());
        }
    });
}

static void handles_batches_and_publications_allocate_nothing() {
    nearwire::Worker source("source"), sink("sink");
    nearwire::Publisher publisher = source.publisher("prices");
    const nearwire::Action action("a rather long action, by its handle");
    sink.subscribe("prices");
    check_that_it_stops_allocating([&] {
        for (int count = 0; count < 5000; ++count) {
            {
                const nearwire::Batch sends = source.batch(sink.reference());
                const nearwire::PublisherBatch publications = publisher.batch();
                source.send(sink.reference(), action, "bytes");
                source.reserve<Price>(sink.reference(), action).commit();
                publisher.publish(action, "bytes");
                publisher.reserve<Price>(action).commit();
            }
            for (int received = 0; received < 4; ++received) {
                CHECK(sink.recv().action() == action.text());
            }
        }
    });
}

static void calls_and_replies_allocate_nothing() {
    nearwire::Worker source("source"), sink("sink");
    const nearwire::Action action("a rather long action, by its handle");
    // Each reply tells the caller what the callee has allocated since the last.
    std::thread callee([&] {
        while (true) {
            const nearwire::Message call = sink.recv();
            if (!call.caller()) {
                return;
            }
            const Price made{static_cast<double>(std::exchange(allocations, 0))};
            sink.reply(call.caller(), action, made);
        }
    });
    const auto count = [](const nearwire::Message &reply) {
        allocations += static_cast<std::size_t>(reply.as<Price>().value);
    };
    check_that_it_stops_allocating([&] {
        for (int round = 0; round < 500; ++round) {
            count(source.call("sink", "ask", "bytes", nearwire::forever));
            count(source.call_in_place(sink.reference(), action, "bytes", nearwire::forever));
        }
    });
    source.send("sink", "stop");
    callee.join();
}

static void arrays_allocate_nothing() {
    nearwire::Worker source("source"), sink("sink");
    const nearwire::Pool pool = source.pool();
    check_that_it_stops_allocating([&] {
        for (int count = 0; count < 2000; ++count) {
            const nearwire::Blob image = pool.array<std::uint8_t>({1, 48, 64, 3}).freeze();
            const nearwire::Blob points = pool.array<Point>({100}).freeze();
            source.send("sink", nearwire::Envelope("image").blob(image));
            source.send("sink", nearwire::Envelope("points").blob(points));
            const auto received = sink.recv().blob(0).array<std::uint8_t>();
            CHECK(received.shape()[2] == 64);
            CHECK(sink.recv().blob(0).array<Point>().size() == 100);
        }
    });
}

int main() {
    arrays_allocate_nothing();
    messages_allocate_nothing();
    handles_batches_and_publications_allocate_nothing();
    calls_and_replies_allocate_nothing();
}
