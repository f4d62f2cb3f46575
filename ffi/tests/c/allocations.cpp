// Once a link is made, a message costs no allocation, in the library or in nearwire.hpp. This
// replaces malloc, so it runs without the sanitizers.
#include <nearwire.hpp>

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

int main() {
    nearwire::Worker source("source"), sink("sink");
    const nearwire::Pool pool = source.pool();
    nearwire::Publisher publisher = source.publisher("prices");
    sink.subscribe("prices", {"", 4});
    const auto exercise = [&] {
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
    };
    exercise();
    CHECK(allocations > 0);
    // What messages cost shows in every round. The library's housekeeping disturbs only some.
    for (int round = 0; round < 20 && allocations > 0; ++round) {
        allocations = 0;
        exercise();
    }
    CHECK(allocations == 0);
}
