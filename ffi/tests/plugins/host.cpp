// host ONE OTHER: loads two plugins that each have a copy of the library, has them talk, and
// unloads them.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <thread>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);                        \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

class Plugin {
public:
    explicit Plugin(const char *path) : handle_(dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
        CHECK(handle_);
    }
    Plugin(const Plugin &) = delete;
    ~Plugin() { CHECK(dlclose(handle_) == 0); }

    template <typename... Arguments> void call(const char *name, Arguments... arguments) {
        reinterpret_cast<void (*)(Arguments...)>(dlsym(handle_, name))(arguments...);
    }

private:
    void *handle_;
};

// A thread that has been joined may be listed a moment longer, but none of its code runs.
static bool has_threads(long count) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}) != count) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        std::this_thread::yield();
    }
    return true;
}

static void talk(Plugin &one, Plugin &other) {
    one.call("plugin_open", "one");
    other.call("plugin_open", "other");
    one.call("plugin_send", "other");
    other.call("plugin_send", "one");
    one.call("plugin_expect", 1, 2);
    other.call("plugin_expect", 1, 2);
    one.call("plugin_run_actors");
    one.call("plugin_close");
    other.call("plugin_close");
}

static void load_open_and_unload(const char *path) {
    Plugin plugin(path);
    plugin.call("plugin_open", "brief");
    plugin.call("plugin_close");
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    for (int round = 0; round < 30; ++round) {
        {
            // The C library keeps a plugin loaded while a live thread has thread-locals of it.
            Plugin one(arguments[1]), other(arguments[2]);
            std::thread(talk, std::ref(one), std::ref(other)).join();
        }
        CHECK(!dlopen(arguments[1], RTLD_NOW | RTLD_NOLOAD) && has_threads(1));
    }
    for (int round = 0; round < 100; ++round) {
        // This thread ends after the plugin has been unloaded.
        std::thread(load_open_and_unload, arguments[1]).join();
    }
    for (int round = 0; round < 100; ++round) {
        load_open_and_unload(arguments[1]);
    }
    CHECK(has_threads(1));
}
