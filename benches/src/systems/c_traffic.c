// One side of `nearwire-c` in the traffic cases: ../traffic/passes.rs, with the payloads of
// contents.rs and the checks of checker.rs, on the shared library.
//
// Arguments: its role, the rendezvous, and the script that ../traffic/c.rs has written.
#include "c_shared.h"

// The loops are compiled once for each `struct way` that is measured most, as Rust's are.
#define INLINE static inline __attribute__((always_inline))

// As in ../traffic/script.rs and contents.rs.
enum { STEPS = 1 << 16, MAX_ACTIONS = 1 << 16, SIZES = 8, MAX_SENDERS = 64, MAX_RECEIVERS = 128 };
enum { SIZE_SHIFT = 16, SENDER_SHIFT = 19, RECEIVER_SHIFT = 25, MAX_WORDS = 512 };

static const int64_t PATIENCE_NS = INT64_C(60000000000);

static struct script {
    uint32_t senders, receivers, actions;
    uint32_t is_group, is_small, reserves, batches, uses_handles, has_round_trips, calls;
    uint32_t sizes[SIZES];
    uint32_t steps[STEPS];
} script;

// How messages are sent.
struct way {
    bool is_small, is_group, reserves, uses_handles;
};

static char *texts[MAX_ACTIONS];
static nw_action *handles[MAX_ACTIONS];
static uint16_t marks[MAX_ACTIONS];
static uint32_t sequences[MAX_RECEIVERS][MAX_SENDERS];
static nw_worker *workers[MAX_RECEIVERS];
static nw_reference *peers[MAX_RECEIVERS];
static nw_publisher *publishers[MAX_SENDERS];
static uint64_t buffer[MAX_WORDS] __attribute__((aligned(64)));

// How many last messages the follower has still to get.
static size_t awaited;

// When paced messages are due.
static int64_t start_ns, interval_ns;

static struct way way_of_script(void) {
    return (struct way){script.is_small, script.is_group, script.reserves, script.uses_handles};
}

// A head is a payload's first word. From the lowest bit: whether it is the last, its number, and
// its step.
INLINE uint64_t head_of(uint64_t number) {
    return (uint64_t)script.steps[number % STEPS] << 32 | (uint32_t)(number << 1);
}
INLINE size_t action_of(uint64_t head) { return (head >> 32) % MAX_ACTIONS; }
INLINE size_t sender_of(uint64_t head) { return (head >> (32 + SENDER_SHIFT)) % MAX_SENDERS; }
INLINE size_t receiver_of(uint64_t head) { return head >> (32 + RECEIVER_SHIFT); }

INLINE uint16_t mark(const char *action, size_t bytes) {
    return (uint16_t)((uint8_t)bytes | (uint8_t)action[0] << 8);
}

struct contents {
    uint64_t head;
    uint64_t seed;
    size_t bytes;
};

// Counts a message to `receiver`, and gives what it must hold.
INLINE struct contents next_contents(uint64_t head, size_t receiver, bool is_small) {
    const size_t size = (head >> (32 + SIZE_SHIFT)) % SIZES;
    return (struct contents){head, head + sequences[receiver][sender_of(head)]++,
                             is_small ? SMALL_WORDS * sizeof head : script.sizes[size]};
}

INLINE void fill(uint64_t *words, struct contents contents) {
    words[0] = contents.head;
#pragma GCC unroll 4
    for (size_t index = 1; index < contents.bytes / sizeof *words; index++) {
        words[index] = contents.seed + index * STEP;
    }
}

INLINE void check(const nw_message *message, struct contents contents) {
    const uint64_t *words = message->payload;
    if (message->payload_bytes != contents.bytes) {
        give_up("a message has the wrong size");
    }
    uint64_t difference = words[0] ^ contents.head;
#pragma GCC unroll 4
    for (size_t index = 1; index < contents.bytes / sizeof *words; index++) {
        difference |= words[index] ^ (contents.seed + index * STEP);
    }
    if (difference != 0 ||
        marks[action_of(contents.head)] != mark(message->action, message->action_bytes)) {
        give_up("a message is missing or damaged, or has the wrong action");
    }
}

INLINE void send_to(nw_worker *worker, const nw_reference *to, struct contents contents,
                    struct way way) {
    const size_t action = action_of(contents.head);
    const size_t bytes = contents.bytes;
    if (way.reserves) {
        void *place = NULL;
        must(way.uses_handles
                 ? nw_reserve_action(worker, to, handles[action], bytes, NULL, &place)
                 : nw_reserve(worker, nw_to_reference(to), texts[action], bytes, NULL, &place));
        fill(place, contents);
        must(nw_commit(worker, bytes));
        return;
    }
    fill(buffer, contents);
    must(way.uses_handles
             ? nw_send_action(worker, to, handles[action], buffer, bytes, NULL)
             : nw_send(worker, nw_to_reference(to), texts[action], buffer, bytes, NULL));
}

INLINE void publish(nw_publisher *publisher, struct contents contents, struct way way) {
    const size_t action = action_of(contents.head);
    const size_t bytes = contents.bytes;
    if (way.reserves) {
        void *place = NULL;
        must(way.uses_handles
                 ? nw_publisher_reserve_action(publisher, handles[action], bytes, NULL, &place)
                 : nw_publisher_reserve(publisher, texts[action], bytes, NULL, &place));
        fill(place, contents);
        must(nw_publisher_commit(publisher, bytes, NULL));
        return;
    }
    fill(buffer, contents);
    must(way.uses_handles ? nw_publish_action(publisher, handles[action], buffer, bytes, NULL, NULL)
                          : nw_publish(publisher, texts[action], buffer, bytes, NULL, NULL));
}

INLINE void send_one(uint64_t head, struct way way) {
    const struct contents contents = next_contents(head, receiver_of(head), way.is_small);
    if (way.is_group) {
        publish(publishers[sender_of(head)], contents, way);
    } else {
        send_to(workers[sender_of(head)], peers[receiver_of(head)], contents, way);
    }
}

INLINE void round_trip(uint64_t head, struct way way) {
    const struct contents contents = next_contents(head, receiver_of(head), way.is_small);
    nw_worker *worker = workers[sender_of(head)];
    const nw_reference *to = peers[receiver_of(head)];
    const nw_message *echo = NULL;
    if (script.calls) {
        fill(buffer, contents);
        must(way.uses_handles
                 ? nw_call_in_place_action(worker, to, handles[action_of(head)], buffer,
                                           contents.bytes, NULL, PATIENCE_NS, &echo)
                 : nw_call(worker, nw_to_reference(to), texts[action_of(head)], buffer,
                           contents.bytes, NULL, PATIENCE_NS, &echo));
    } else {
        send_to(worker, to, contents, way);
        must(nw_recv(worker, NW_FOREVER, &echo));
    }
    check(echo, contents);
    must(nw_message_release(echo));
}

INLINE void timed_round_trip(uint64_t head, struct way way) {
    const int64_t start = now_ns();
    round_trip(head, way);
    count_latency(now_ns() - start);
}

static void wait_for_signal(void) {
    const nw_message *message = NULL;
    must(nw_recv(workers[0], NW_FOREVER, &message));
    must(nw_message_release(message));
}

static void give_signal(void) {
    must(nw_send(workers[0], nw_to_reference(peers[0]), "signal", NULL, 0, NULL));
}

// Ends a pass with a last message for each sender and destination, and gives how many that is.
static uint64_t finish(void) {
    const uint64_t destinations = script.is_group ? 1 : script.receivers;
    for (uint64_t sender = 0; sender < script.senders; sender++) {
        for (uint64_t receiver = 0; receiver < destinations; receiver++) {
            const uint64_t head = (receiver << RECEIVER_SHIFT | sender << SENDER_SHIFT) << 32 | 1;
            if (script.has_round_trips) {
                round_trip(head, way_of_script());
            } else {
                send_one(head, way_of_script());
            }
        }
    }
    if (!script.has_round_trips) {
        wait_for_signal();
    }
    return script.senders * destinations;
}

// Repeats `step` until the alarm rings, and at least once. Gives how often.
INLINE uint64_t repeat(void (*step)(uint64_t, struct way), struct way way) {
    uint64_t number = 0;
    do {
        step(head_of(number++), way);
    } while (!has_rung);
    return number;
}

INLINE uint64_t repeat_for_size(void (*step)(uint64_t, struct way), struct way way) {
    if (way.is_small) {
        return repeat(step, (struct way){true, way.is_group, way.reserves, way.uses_handles});
    }
    return repeat(step, (struct way){false, way.is_group, way.reserves, way.uses_handles});
}

static uint64_t stream(struct way way) {
    if (!way.uses_handles || (way.is_group && way.reserves)) {
        return repeat_for_size(send_one, way);
    }
    if (way.is_group) {
        return repeat_for_size(send_one, (struct way){way.is_small, true, false, true});
    }
    if (way.reserves) {
        return repeat_for_size(send_one, (struct way){way.is_small, false, true, true});
    }
    return repeat_for_size(send_one, (struct way){way.is_small, false, false, true});
}

static int64_t time_after(const char *order, const char *key) {
    const char *time = strstr(order, key);
    return number_after(time, "\"secs\":") * INT64_C(1000000000) + number_after(time, "\"nanos\":");
}

static void read_timetable(const char *order) {
    start_ns = time_after(order, "\"start\":");
    interval_ns = time_after(order, "\"interval\":");
}

// A message that is late goes at once, and those after it are still due when they were.
static void pace(const char *order) {
    const struct way way = way_of_script();
    const int64_t count = number_after(order, "\"count\":");
    int64_t now = 0;
    read_timetable(order);
    for (int64_t number = 0; number < count; number++) {
        const uint64_t head = head_of(number);
        while (now < start_ns + number * interval_ns) {
            now = now_ns();
        }
        send_one(head, way);
    }
}

static double lead(const char *order) {
    uint64_t count = 0;
    wait_for_signal();
    if (strstr(order, "\"Pace\"")) {
        pace(order);
        finish();
        return 0;
    }
    set_alarm(order);
    const int64_t start = now_ns();
    if (strstr(order, "\"Stream\"")) {
        count = stream(way_of_script());
    } else if (strstr(order, "\"Ping\"")) {
        count = repeat_for_size(round_trip, way_of_script());
    } else {
        count = repeat_for_size(timed_round_trip, way_of_script());
    }
    count += finish();
    return (double)(now_ns() - start) / (double)count;
}

// Checks a message to the worker that `data` points at.
INLINE struct contents take(void *data, const nw_message *message, bool is_small) {
    if (message->payload_bytes < sizeof(uint64_t)) {
        give_up("a message is short");
    }
    const uint64_t head = *(const uint64_t *)message->payload;
    const struct contents contents = next_contents(head, (nw_worker **)data - workers, is_small);
    check(message, contents);
    if (head & 1) {
        awaited--;
    }
    return contents;
}

static void take_small(void *data, const nw_message *message) { take(data, message, true); }
static void take_any(void *data, const nw_message *message) { take(data, message, false); }

static void take_timed(void *data, const nw_message *message) {
    const uint64_t head = take(data, message, script.is_small).head;
    if (!(head & 1)) {
        const int64_t delay = now_ns() - (start_ns + interval_ns * ((uint32_t)head >> 1));
        count_latency(delay > 0 ? delay : 0);
    }
}

// Answers a message in the way that it came, with its contents written afresh.
INLINE void echo(void *data, const nw_message *message, bool is_small) {
    nw_worker *worker = *(nw_worker **)data;
    const struct contents contents = take(data, message, is_small);
    if (!script.calls) {
        send_to(worker, message->sender, contents, way_of_script());
        return;
    }
    const size_t action = action_of(contents.head);
    fill(buffer, contents);
    must(script.uses_handles
             ? nw_reply_action(worker, message->caller, handles[action], buffer, contents.bytes,
                               NULL)
             : nw_reply(worker, message->caller, texts[action], buffer, contents.bytes, NULL));
}

static void echo_small(void *data, const nw_message *message) { echo(data, message, true); }
static void echo_any(void *data, const nw_message *message) { echo(data, message, false); }

// A worker that is alone waits for a message. Several share a thread, so none of them may.
INLINE void take_turns(nw_message_fn handle) {
    const int64_t timeout_ns = script.receivers == 1 ? NW_FOREVER : 0;
    for (nw_worker **worker = workers; worker < workers + script.receivers; worker++) {
        const nw_message *message = NULL;
        const nw_status status =
            script.batches ? nw_recv_batch(*worker, timeout_ns, BATCH, handle, worker, NULL)
                           : nw_recv(*worker, timeout_ns, &message);
        if (status != NW_TIMED_OUT) {
            must(status);
        }
        if (message != NULL) {
            handle(worker, message);
            must(nw_message_release(message));
        }
    }
}

static double median_latency(void) {
    uint64_t count = 0;
    int64_t bucket = 0;
    for (size_t index = 0; index < BUCKETS; index++) {
        count += latencies[index];
    }
    for (uint64_t below = latencies[0]; 2 * below < count; below += latencies[bucket]) {
        bucket++;
    }
    return (double)(bucket < FINE ? bucket : (bucket - FINE) << COARSE_SHIFT);
}

static double follow(const char *order) {
    const bool echoes = strstr(order, "\"Echo\"");
    nw_message_fn handle = script.is_small ? take_small : take_any;
    if (echoes) {
        handle = script.is_small ? echo_small : echo_any;
    } else if (strstr(order, "\"TimePaced\"")) {
        read_timetable(order);
        handle = take_timed;
    }
    awaited = (size_t)script.senders * script.receivers;
    give_signal();
    while (awaited > 0) {
        take_turns(handle);
    }
    if (!echoes) {
        give_signal();
    }
    return handle == take_timed ? median_latency() : 0;
}

static void read_script(const char *path) {
    FILE *file = fopen(path, "rb");
    if (file == NULL || fread(&script, sizeof script, 1, file) != 1) {
        give_up("the script cannot be read");
    }
    for (size_t action = 0; action < script.actions; action++) {
        char text[256];
        if (fscanf(file, "%255s", text) != 1) {
            give_up("the script lacks an action");
        }
        texts[action] = strdup(text);
        marks[action] = mark(text, strlen(text));
        must(nw_action_new(text, &handles[action]));
    }
    (void)fclose(file);
}

// It holds until the next call.
static const char *name(const char *role, uint32_t number) {
    static char text[32];
    (void)snprintf(text, sizeof text, "%s-%" PRIu32, role, number);
    return text;
}

static void open_workers(const char *role, const char *rendezvous, bool is_lead) {
    nw_worker_options options = NW_OPTIONS(nw_worker_options);
    nw_domain *domain = NULL;
    must(nw_domain_join(NULL, rendezvous, &domain));
    options.domain = domain;
    options.wait = NW_WAIT_SPIN;
    for (uint32_t number = 0; number < (is_lead ? script.senders : script.receivers); number++) {
        must(nw_worker_open(name(role, number), &options, &workers[number]));
        if (script.is_group && !is_lead) {
            must(nw_subscribe(workers[number], "traffic", NULL));
        }
    }
}

static void find_peers(bool is_lead) {
    for (uint32_t number = 0; number < (is_lead ? script.receivers : 1); number++) {
        const nw_target peer = nw_to(name(is_lead ? "follower" : "lead", number));
        must(nw_wait_for(workers[0], peer, PATIENCE_NS, &peers[number]));
    }
    for (uint32_t number = 0; is_lead && script.is_group && number < script.senders; number++) {
        must(nw_publisher_open(workers[number], "traffic", NULL, &publishers[number]));
        must(nw_publisher_wait(publishers[number], script.receivers, PATIENCE_NS, NULL));
    }
}

int main(int count, char **arguments) {
    char order[256];
    if (count != 4) {
        give_up("nearwire-bench starts this program");
    }
    const bool is_lead = strcmp(arguments[1], "lead") == 0;
    read_script(arguments[3]);
    open_workers(arguments[1], arguments[2], is_lead);
    answer(0);
    while (fgets(order, sizeof order, stdin)) {
        if (strstr(order, "\"Connect\"")) {
            find_peers(is_lead);
            answer(0);
        } else {
            answer(is_lead ? lead(order) : follow(order));
        }
    }
    return 0;
}
