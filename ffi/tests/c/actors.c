// Actors, supervisors and shared state from C.
#include "check.h"

#include <sys/resource.h>

static nw_system *pool;
static nw_worker *watcher;

struct history {
    int starts, terminations, destructions;
};

static nw_status start_counter(void **state, nw_context *context) {
    (void)context;
    ((struct history *)*state)->starts++;
    return NW_OK;
}

static nw_status serve(void *state, nw_context *context, const nw_message *message) {
    FAILS(nw_message_release(message), NW_MISUSE, "callback");
    if (strcmp(message->action, "starts") == 0) {
        return nw_context_reply(context, message->caller, "", &((struct history *)state)->starts,
                                sizeof(int), NULL);
    }
    if (strcmp(message->action, "fail") == 0) {
        return nw_fail("as\nasked");
    }
    return strcmp(message->action, "odd") == 0 ? 77 : NW_OK;
}

static void terminate(void *state, nw_context *context, nw_reason reason, const char *text) {
    (void)context, (void)reason, (void)text;
    ((struct history *)state)->terminations++;
}

static void destroy(void *state) { ((struct history *)state)->destructions++; }

static const nw_actor_callbacks counter = {sizeof counter, start_counter, serve, NULL,
                                           terminate,      destroy,       NULL};

static void ends_for(const char *action, const char *text) {
    const nw_message *message;
    const nw_ending *ending;
    nw_reference *actor;
    OK(nw_wait_for(watcher, nw_to("counter"), LONG_NS, &actor));
    OK(nw_monitor(watcher, nw_to_reference(actor), NULL));
    OK(nw_send(watcher, nw_to_reference(actor), action, NULL, 0, NULL));
    CHECK(nw_recv(watcher, LONG_NS, &message) == NW_ENDING);
    OK(nw_last_ending(watcher, &ending));
    CHECK(ending->reason == NW_REASON_FAILED && strcmp(ending->text, text) == 0);
    OK(nw_reference_free(actor));
}

static void a_supervisor_restarts_an_actor_whose_callback_fails(struct history *history) {
    nw_actor_options named = NW_OPTIONS(nw_actor_options);
    nw_child_options child = NW_OPTIONS(nw_child_options);
    const nw_child_options *children[] = {&child};
    struct history unused = {0, 0, 0};
    const nw_message *reply;
    uint64_t handled;
    named.name = "counter";
    child.callbacks = &counter;
    child.state = history;
    child.actor = &named;
    OK(nw_supervisor_spawn(pool, children, 1, NULL, NULL));
    ends_for("fail", "as asked");
    ends_for("odd", "a callback returned 77");
    OK(nw_wait_for(watcher, nw_to("counter"), LONG_NS, NULL));
    OK(nw_system_call(pool, nw_to("counter"), "starts", NULL, 0, NULL, LONG_NS, &reply));
    CHECK(*(const int *)reply->payload == 3);
    OK(nw_message_release(reply));
    FAILS(nw_call(watcher, nw_to("counter"), "", NULL, 0, NULL, LONG_NS, &reply), NW_REFUSED,
          "without a reply");
    OK(nw_actor_info(pool, nw_to("counter"), NULL, &handled, NULL, NULL));
    CHECK(handled >= 1);
    FAILS(nw_actor_spawn(pool, &counter, &unused, &named, NULL), NW_NAME_TAKEN, "counter");
    CHECK(unused.starts + unused.terminations + unused.destructions == 0);
}

static void a_child_process_that_keeps_failing_ends_its_supervisor(void) {
    const char *const arguments[] = {"sh", "-c", "sleep 0.1; exit 3"};
    nw_supervisor_options options = NW_OPTIONS(nw_supervisor_options);
    nw_child_options child = NW_OPTIONS(nw_child_options);
    const nw_child_options *children[] = {&child};
    const nw_message *message;
    nw_reference *supervisor;
    FAILS(nw_supervisor_spawn(pool, children, 1, NULL, NULL), NW_INVALID, "neither");
    child.arguments = arguments;
    child.argument_count = 3;
    options.restart_limit = 1;
    options.restart_window_ns = LONG_NS;
    OK(nw_supervisor_spawn(pool, children, 1, &options, &supervisor));
    OK(nw_monitor(watcher, nw_to_reference(supervisor), NULL));
    FAILS(nw_recv(watcher, LONG_NS, &message), NW_ENDING, "restart");
    OK(nw_reference_free(supervisor));
}

static const nw_event *next_write(nw_state *client) {
    for (;;) {
        const nw_event *event;
        OK(nw_state_recv(client, NW_FOREVER, &event));
        if (event->topic) {
            return event;
        }
        OK(nw_event_free(event));
    }
}

static void a_late_client_gets_a_snapshot_and_then_updates(void) {
    nw_state_options options = NW_OPTIONS(nw_state_options);
    nw_state *writer, *reader;
    const nw_event *event;
    uint8_t uuid[16];
    uint64_t sequence;
    OK(nw_broker_spawn(pool, NULL, NULL));
    OK(nw_state_open(NULL, &writer));
    OK(nw_state_uuid(writer, uuid));
    OK(nw_state_set(writer, "speed", "9", 1, NULL, LONG_NS));
    options.all_topics = 1;
    OK(nw_state_open(&options, &reader));
    event = next_write(reader);
    CHECK(event->event_type == NW_EVENT_SYNC_ELEMENT && strcmp(event->topic, "speed") == 0);
    CHECK(*(const char *)event->payload == '9' && memcmp(event->writer, uuid, 16) == 0);
    OK(nw_event_free(event));
    OK(nw_state_dispatch(writer, NW_KIND_EVENT, "beep", NULL, 0, NULL, &sequence));
    event = next_write(reader);
    CHECK(event->event_type == NW_EVENT_UPDATE && event->kind == NW_KIND_EVENT &&
          event->sequence == sequence);
    OK(nw_event_free(event));
    OK(nw_state_delete(writer, "speed", NW_FOREVER));
    FAILS(nw_state_get(reader, "speed", LONG_NS, &event), NW_NO_VALUE, "speed");
    CHECK(!nw_state_close(writer) && !nw_state_close(reader));
}

static bool replaces(nw_state *client, const char *expected, const char *value) {
    bool is_written;
    OK(nw_state_compare_and_set(client, "arm/a", expected, expected ? strlen(expected) : 0, value,
                                strlen(value), NULL, NULL, LONG_NS, &is_written));
    return is_written;
}

static void state_is_compared_stored_and_matched(void) {
    const char *const brokers[] = {"stored"}, *const patterns[] = {"arm/*"};
    nw_broker_options stored = NW_OPTIONS(nw_broker_options);
    nw_state_options options = NW_OPTIONS(nw_state_options);
    nw_system *system;
    nw_state *client;
    const nw_event *event;
    char folder[4096];
    snprintf(folder, sizeof folder, "%s/store", getenv("TMPDIR"));
    stored.name = brokers[0];
    stored.store = folder;
    options.brokers = brokers;
    options.broker_count = 1;
    OK(nw_system_start(NULL, &system));
    OK(nw_broker_spawn(system, &stored, NULL));
    FAILS(nw_broker_spawn(system, &stored, NULL), NW_SYSTEM, "another broker");
    OK(nw_state_open(&options, &client));
    OK(nw_state_set(client, "leg/a", "1", 1, NULL, LONG_NS));
    CHECK(!replaces(client, "", "0") && replaces(client, NULL, "1"));
    CHECK(!replaces(client, NULL, "0") && replaces(client, "1", "2") &&
          !replaces(client, "1", "3"));
    CHECK(!nw_state_close(client) && !nw_system_close(system));

    OK(nw_system_start(NULL, &system));
    stored.max_topics = 1;
    FAILS(nw_broker_spawn(system, &stored, NULL), NW_SYSTEM, "limit of 1 topics");
    stored.max_topics = 0;
    OK(nw_broker_spawn(system, &stored, NULL));
    options.patterns = patterns;
    options.pattern_count = 1;
    OK(nw_state_open(&options, &client));
    event = next_write(client);
    CHECK(strcmp(event->topic, "arm/a") == 0 && *(const char *)event->payload == '2');
    OK(nw_event_free(event));
    OK(nw_state_set(client, "leg/b", "1", 1, NULL, LONG_NS));
    OK(nw_state_set(client, "arm/b", "1", 1, NULL, LONG_NS));
    event = next_write(client);
    CHECK(strcmp(event->topic, "arm/b") == 0);
    OK(nw_event_free(event));
    CHECK(!nw_state_close(client) && !nw_system_close(system));
}

static nw_status subscribe(void **state, nw_context *context) {
    (void)state;
    return nw_context_subscribe(context, "news", NULL);
}

static nw_status tell_misses(void *state, nw_context *context, const nw_message *message) {
    return nw_context_reply(context, message->caller, "", state, sizeof(uint64_t), NULL);
}

static nw_status count_misses(void *state, nw_context *context, uint64_t count, const char *text) {
    (void)context;
    CHECK(strstr(text, "ulimit -f") != NULL);
    *(uint64_t *)state += count;
    return NW_OK;
}

static void subscribers_are_told_of_a_ring_that_cannot_be_made(void) {
    static uint64_t missed;
    nw_actor_callbacks callbacks = NW_OPTIONS(nw_actor_callbacks);
    nw_reference *actor;
    nw_publisher *publisher;
    const nw_message *message;
    struct rlimit usual, tight;
    size_t reached;
    callbacks.init = subscribe;
    callbacks.receive = tell_misses;
    callbacks.missed = count_misses;
    OK(nw_actor_spawn(pool, &callbacks, &missed, NULL, &actor));
    OK(nw_subscribe(watcher, "news", NULL));
    OK(nw_publisher_open(watcher, "news", NULL, &publisher));
    OK(nw_publisher_wait(publisher, 2, LONG_NS, NULL));
    CHECK(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    tight = usual;
    tight.rlim_cur = 100000;
    CHECK(setrlimit(RLIMIT_FSIZE, &tight) == 0);
    OK(nw_publish(publisher, "", NULL, 0, NULL, &reached));
    CHECK(setrlimit(RLIMIT_FSIZE, &usual) == 0 && reached == 0);
    FAILS(nw_recv(watcher, LONG_NS, &message), NW_NOTICE, "ulimit -f");
    OK(nw_call(watcher, nw_to_reference(actor), "", NULL, 0, NULL, LONG_NS, &message));
    CHECK(*(const uint64_t *)message->payload == 1);
    OK(nw_message_release(message));
    OK(nw_publisher_close(publisher));
    OK(nw_reference_free(actor));
}

int main(void) {
    struct history history = {0, 0, 0};
    OK(nw_system_start(NULL, &pool));
    OK(nw_worker_open(NULL, NULL, &watcher));
    a_supervisor_restarts_an_actor_whose_callback_fails(&history);
    a_child_process_that_keeps_failing_ends_its_supervisor();
    a_late_client_gets_a_snapshot_and_then_updates();
    state_is_compared_stored_and_matched();
    subscribers_are_told_of_a_ring_that_cannot_be_made();
    CHECK(nw_system_wait(pool, 0) == NW_TIMED_OUT && history.destructions == 0);
    OK(nw_system_close(pool));
    CHECK(history.starts == 3 && history.terminations == 3 && history.destructions == 1);
    return nw_worker_close(watcher);
}
