// A global and an atexit handler send, warn and close after main, when thread-locals are gone.
#include <sys/wait.h>
#include <unistd.h>

#include <nearwire.hpp>

#include "check.h"
#include "warning.hpp"

using namespace nearwire;
using namespace std::chrono_literals;

static int warnings;

static void say(Worker &worker, const char *action) {
    const int before = warnings;
    provoke_a_warning();
    CHECK(warnings > before);
    FAILS(nw_send(worker.get(), nw_to("nobody"), "", nullptr, 0, nullptr), NW_NOT_FOUND, "nobody");
    worker.send("parent", Envelope(action).blob(worker.pool().copy(action)));
}

static struct Global {
    std::optional<Worker> worker;
    std::optional<System> system;
    ~Global() {
        if (worker) {
            say(*worker, "global");
            CHECK(system->call("echo", "still", {}, 60s).action() == "still");
        }
    }
} global;

int main(int count, char **arguments) {
    if (count > 1) {
        set_log([](std::string_view) { ++warnings; });
        global.system.emplace().spawn(
            [](MessageView message, Context &context) { context.reply(message.action()); },
            {"echo"});
        say(global.worker.emplace("child"), "main");
        return atexit([] {
            Worker late = Worker::unnamed();
            say(late, "atexit");
        });
    }
    Worker parent("parent");
    const pid_t child = fork();
    if (child == 0) {
        execl(arguments[0], arguments[0], "child", nullptr);
        _exit(1);
    }
    int status = 1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    std::size_t letters = 0;
    for (int received = 0; received < 3; ++received) {
        const Message message = parent.recv(60s);
        CHECK(message.blob(0).bytes() == message.action());
        letters += message.action().size();
    }
    CHECK(letters == strlen("main"
                            "atexit"
                            "global"));
}
