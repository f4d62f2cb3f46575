// A plugin with its own copy of the static library.
#include <nearwire.hpp>

#include "../c/check.h"

using namespace nearwire;
using namespace std::chrono_literals;

static std::optional<Worker> worker;

extern "C" void plugin_open(const char *name) { worker.emplace(name).subscribe("news"); }

extern "C" void plugin_send(const char *to) {
    worker->send(to, Envelope("direct").blob(worker->pool().copy("bytes")));
    worker->publisher("news").publish("published");
}

// Takes what `plugin_send` has sent to this plugin, in any order, since that came on two links.
extern "C" void plugin_expect(int direct, int published) {
    while (direct > 0 || published > 0) {
        const Message message = worker->recv(60s);
        if (message.action() == "direct") {
            CHECK(direct-- > 0 && message.blob(0).bytes() == "bytes");
        } else {
            CHECK(published-- > 0);
        }
    }
}

// Starts and ends each kind of thread that the library has.
extern "C" void plugin_run_actors() {
    System system;
    system.spawn([](MessageView message, Context &context) { context.reply(message.action()); },
                 {"echo"});
    CHECK(system.call("echo", "there", {}, 60s).action() == "there");
    system.spawn_broker();
    State().set("topic", "value", 60s);
}

extern "C" void plugin_close() { worker.reset(); }
