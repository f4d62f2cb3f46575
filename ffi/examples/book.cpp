// Run `book` for an actor that keeps the best bid, and `book feed` to send it quotes and ask.
#include <iostream>
#include <nearwire.hpp>

using namespace std::chrono_literals;

struct Quote {
    static constexpr const char *nearwire_name = "market.Quote";
    double bid;
    double ask;
};

static void keep_book() {
    nearwire::System system;
    const auto receive = [best = Quote{}](nearwire::MessageView message,
                                          nearwire::Context &context) mutable {
        if (message.action() == "close") {
            context.reply("best", best);
            context.stop();
        } else if (const auto &quote = message.as<Quote>(); quote.bid > best.bid) {
            best = quote;
        }
    };
    system.spawn(receive, {"book"});
    system.wait();
}

static void feed() {
    auto worker = nearwire::Worker::unnamed();
    const nearwire::Reference book = worker.wait_for("book", 10s);
    for (int tick = 0; tick < 10'000; ++tick) {
        const double bid = 100 + tick % 50;
        worker.send(book, "quote", Quote{bid, bid + 0.5});
    }
    std::cout << "the best bid was " << worker.call(book, "close", {}, 10s).as<Quote>().bid << '\n';
}

int main(int count, char ** /*arguments*/) {
    try {
        count > 1 ? feed() : keep_book();
    } catch (const std::exception &error) {
        std::cerr << "book: " << error.what() << '\n';
        return 1;
    }
}
