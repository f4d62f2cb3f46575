// As peer.rs. It serves as an actor.
#include <csignal>
#include <nearwire.hpp>

#include "../c/check.h"

using namespace nearwire;
using namespace std::chrono_literals;

constexpr std::size_t blob_bytes = 1 << 20;

namespace market {
struct Level {
    float price;
    std::int16_t size;
};
NEARWIRE_TYPE(Level, "Level", price, size);

struct Quote {
    double bid, ask;
    Level best{};
    std::array<Level, 2> levels{};
    std::uint16_t cells[2][3]{};
    char symbol[3]{};
    enum class Open : std::uint8_t { no, yes } is_open{};
};
NEARWIRE_TYPE(Quote, "market.Quote", bid, ask, best, levels, cells, symbol, is_open);
} // namespace market

using market::Quote;

struct Trade {
    static constexpr const char *nearwire_name = "market.Trade";
    double price, volume;
};

static void serve() {
    const Pool pool = Worker::unnamed().pool();
    System system;
    const auto receive = [&](MessageView message, Context &context) {
        if (!message.caller()) {
            raise(SIGKILL);
        } else if (nw_message_check(message.get(), payload_type<Quote>()) != NW_OK) {
            context.refuse(message.caller(), nw_last_error());
        } else {
            std::string bytes(message.blob(0).bytes());
            for (char &byte : bytes) {
                ++byte;
            }
            context.reply(Envelope("quote").blob(pool.copy(bytes)),
                          Quote{message.as<Quote>().ask, message.as<Quote>().bid});
        }
    };
    system.spawn(receive, {"server"});
    system.wait(60s);
}

template <class Work> static std::string failure(nw_status status, Work work) {
    try {
        work();
    } catch (const Error &error) {
        CHECK(error.status() == status);
        return error.what();
    }
    abort();
}

static void drive() {
    Worker worker = Worker::unnamed();
    const Reference server = worker.monitor(worker.wait_for("server", 60s));
    const Message reply =
        worker.call(server, Envelope("quote").blob(worker.pool().copy(std::string(blob_bytes, 7))),
                    Quote{1, 2}, 60s);
    CHECK(reply.as<Quote>().bid == 2);

    const std::string refusal = failure(NW_REFUSED, [&] {
        worker.call(server, "", Trade{1, 2}, 60s);
    });
    CHECK(strstr(refusal.c_str(), "market.Trade") && strstr(refusal.c_str(), "market.Quote"));

    worker.send(server, "die");
    failure(NW_ENDING, [&] { worker.recv(60s); });
    CHECK(worker.last_ending().reason == NW_REASON_DIED);
    failure(NW_ENDED, [&] { worker.send(server, ""); });
    CHECK(reply.blob(0).bytes() == std::string(blob_bytes, 8));
}

int main(int count, char **arguments) {
    count > 1 && strcmp(arguments[1], "serve") == 0 ? serve() : drive();
}
