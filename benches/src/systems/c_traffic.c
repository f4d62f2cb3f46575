// One side of `nearwire-c` in the traffic cases: ../traffic/loops.rs, with the payloads of
// contents.rs and the checks of checker.rs, on the shared library.
//
// Arguments: its role, the rendezvous, and the script that ../traffic/c.rs has written.
#include "c_shared.h"

// The loops are compiled once for each `struct mode` that is measured most, as Rust's are.
#define INLINE static inline __attribute__((always_inline))

// As in ../traffic/script.rs and ../scenario/traffic.rs.
enum { STEPS = 1 << 16, MAX_ACTIONS = 1 << 16, SIZES = 8, MAX_SENDERS = 64, MAX_RECEIVERS = 128 };
enum { SIZE_SHIFT = 16, SENDER_SHIFT = 19, RECEIVER_SHIFT = 25, MAX_WORDS = 512 };

static const int64_t TIMEOUT_NS = INT64_C(60000000000);

static struct script {
    uint32_t senders, receivers, actions;
    uint32_t is_group, is_small, reserves, batches, uses_handles, has_round_trips, calls;
    uint32_t sizes[SIZES];
    uint32_t steps[STEPS];
} script;

// How messages are sent.
struct mode {
    bool is_small, is_group, reserves, uses_handles;
};

static char *texts[MAX_ACTIONS];
static nw_action *handles[MAX_ACTIONS];
static uint16_t fingerprints[MAX_ACTIONS];
static uint32_t sequences[MAX_RECEIVERS][MAX_SENDERS];
static nw_worker *workers[MAX_RECEIVERS];
static nw_reference *peers[MAX_RECEIVERS];
static nw_publisher *publishers[MAX_SENDERS];
static uint64_t buffer[MAX_WORDS] __attribute__((aligned(64)));

// How many last messages the follower has still to get.
static size_t pending_last_messages;

// When paced messages are due.
static int64_t start_ns, interval_ns;

static struct mode mode_of_script(void) {
    return (struct mode){script.is_small, script.is_group, script.reserves, script.uses_handles};
}

// A header is a payload's first word. From the lowest bit: whether it is the last, its number, and
// its step.
INLINE uint64_t header_of(uint64_t number) {
    return (uint64_t)script.steps[number % STEPS] << 32 | (uint32_t)(number << 1);
}
INLINE size_t action_of(uint64_t header) { return (header >> 32) % MAX_ACTIONS; }
INLINE size_t sender_of(uint64_t header) { return (header >> (32 + SENDER_SHIFT)) % MAX_SENDERS; }
INLINE size_t receiver_of(uint64_t header) { return header >> (32 + RECEIVER_SHIFT); }

INLINE uint16_t fingerprint(const char *action, size_t bytes) {
    return (uint16_t)((uint8_t)bytes | (uint8_t)action[0] << 8);
}

struct contents {
    uint64_t header;
    uint64_t seed;
    size_t bytes;
};

// Counts a message to `receiver`, and gives what it must hold.
INLINE struct contents next_contents(uint64_t header, size_t receiver, bool is_small) {
    const size_t size = (header >> (32 + SIZE_SHIFT)) % SIZES;
    return (struct contents){header, header + sequences[receiver][sender_of(header)]++,
                             is_small ? SMALL_WORDS * sizeof header : script.sizes[size]};
}

INLINE void fill(uint64_t *words, struct contents contents) {
    words[0] = contents.header;
#pragma GCC unroll 4
    for (size_t index = 1; index < contents.bytes / sizeof *words; index++) {
        words[index] = contents.seed + index * WORD_INCREMENT;
    }
}

INLINE void check(const nw_message *message, struct contents contents) {
    const uint64_t *words = message->payload;
    if (message->payload_bytes != contents.bytes) {
        fail("a message has the wrong size");
    }
    uint64_t difference = words[0] ^ contents.header;
#pragma GCC unroll 4
    for (size_t index = 1; index < contents.bytes / sizeof *words; index++) {
        difference |= words[index] ^ (contents.seed + index * WORD_INCREMENT);
    }
    if (difference != 0 || fingerprints[action_of(contents.header)] !=
                               fingerprint(message->action, message->action_bytes)) {
        fail("a message is missing or damaged, or has the wrong action");
    }
}

INLINE void send_to(nw_worker *worker, const nw_reference *to, struct contents contents,
                    struct mode mode) {
    const size_t action = action_of(contents.header);
    const size_t bytes = contents.bytes;
    if (mode.reserves) {
        void *place = NULL;
        require_ok(
            mode.uses_handles
                ? nw_reserve_action(worker, to, handles[action], bytes, NULL, &place)
                : nw_reserve(worker, nw_to_reference(to), texts[action], bytes, NULL, &place));
        fill(place, contents);
        require_ok(nw_commit(worker, bytes));
        return;
    }
    fill(buffer, contents);
    require_ok(mode.uses_handles
                   ? nw_send_action(worker, to, handles[action], buffer, bytes, NULL)
                   : nw_send(worker, nw_to_reference(to), texts[action], buffer, bytes, NULL));
}

INLINE void publish(nw_publisher *publisher, struct contents contents, struct mode mode) {
    const size_t action = action_of(contents.header);
    const size_t bytes = contents.bytes;
    if (mode.reserves) {
        void *place = NULL;
        require_ok(
            mode.uses_handles
                ? nw_publisher_reserve_action(publisher, handles[action], bytes, NULL, &place)
                : nw_publisher_reserve(publisher, texts[action], bytes, NULL, &place));
        fill(place, contents);
        require_ok(nw_publisher_commit(publisher, bytes, NULL));
        return;
    }
    fill(buffer, contents);
    require_ok(mode.uses_handles
                   ? nw_publish_action(publisher, handles[action], buffer, bytes, NULL, NULL)
                   : nw_publish(publisher, texts[action], buffer, bytes, NULL, NULL));
}

INLINE void send_one(uint64_t header, struct mode mode) {
    const struct contents contents = next_contents(header, receiver_of(header), mode.is_small);
    if (mode.is_group) {
        publish(publishers[sender_of(header)], contents, mode);
    } else {
        send_to(workers[sender_of(header)], peers[receiver_of(header)], contents, mode);
    }
}

INLINE void round_trip(uint64_t header, struct mode mode) {
    const struct contents contents = next_contents(header, receiver_of(header), mode.is_small);
    nw_worker *worker = workers[sender_of(header)];
    const nw_reference *to = peers[receiver_of(header)];
    const nw_message *echo = NULL;
    if (script.calls) {
        fill(buffer, contents);
        require_ok(mode.uses_handles
                       ? nw_call_in_place_action(worker, to, handles[action_of(header)], buffer,
                                                 contents.bytes, NULL, TIMEOUT_NS, &echo)
                       : nw_call(worker, nw_to_reference(to), texts[action_of(header)], buffer,
                                 contents.bytes, NULL, TIMEOUT_NS, &echo));
    } else {
        send_to(worker, to, contents, mode);
        require_ok(nw_recv(worker, NW_FOREVER, &echo));
    }
    check(echo, contents);
    require_ok(nw_message_release(echo));
}

INLINE void timed_round_trip(uint64_t header, struct mode mode) {
    const int64_t start = now_ns();
    round_trip(header, mode);
    count_latency(now_ns() - start);
}

static void wait_for_follower(void) {
    const nw_message *message = NULL;
    require_ok(nw_recv(workers[0], NW_FOREVER, &message));
    require_ok(nw_message_release(message));
}

static void notify_lead(void) {
    require_ok(nw_send(workers[0], nw_to_reference(peers[0]), "signal", NULL, 0, NULL));
}

// Ends a pass with a last message for each sender and destination, and gives how many that is.
static uint64_t finish(void) {
    const uint64_t destinations = script.is_group ? 1 : script.receivers;
    for (uint64_t sender = 0; sender < script.senders; sender++) {
        for (uint64_t receiver = 0; receiver < destinations; receiver++) {
            const uint64_t header = (receiver << RECEIVER_SHIFT | sender << SENDER_SHIFT) << 32 | 1;
            if (script.has_round_trips) {
                round_trip(header, mode_of_script());
            } else {
                send_one(header, mode_of_script());
            }
        }
    }
    if (!script.has_round_trips) {
        wait_for_follower();
    }
    return script.senders * destinations;
}

// Repeats `operation` until the timer expires, and at least once. Gives how often.
INLINE uint64_t repeat(void (*operation)(uint64_t, struct mode), struct mode mode) {
    uint64_t number = 0;
    do {
        operation(header_of(number++), mode);
    } while (!has_expired);
    return number;
}

INLINE uint64_t repeat_for_size(void (*operation)(uint64_t, struct mode), struct mode mode) {
    if (mode.is_small) {
        return repeat(operation,
                      (struct mode){true, mode.is_group, mode.reserves, mode.uses_handles});
    }
    return repeat(operation, (struct mode){false, mode.is_group, mode.reserves, mode.uses_handles});
}

// Picks a copy of the loop in which as much of `mode` as possible is constant.
static uint64_t stream(struct mode mode) {
    if (!mode.uses_handles || (mode.is_group && mode.reserves)) {
        return repeat_for_size(send_one, mode);
    }
    if (mode.is_group) {
        return repeat_for_size(send_one, (struct mode){mode.is_small, true, false, true});
    }
    if (mode.reserves) {
        return repeat_for_size(send_one, (struct mode){mode.is_small, false, true, true});
    }
    return repeat_for_size(send_one, (struct mode){mode.is_small, false, false, true});
}

static int64_t time_after(const char *request, const char *key) {
    const char *time = strstr(request, key);
    return number_after(time, "\"secs\":") * INT64_C(1000000000) + number_after(time, "\"nanos\":");
}

static void read_timetable(const char *request) {
    start_ns = time_after(request, "\"start\":");
    interval_ns = time_after(request, "\"interval\":");
}

// A message that is late goes at once, and those after it are still due when they were.
static void pace(const char *request) {
    const struct mode mode = mode_of_script();
    const int64_t count = number_after(request, "\"count\":");
    int64_t now = 0;
    read_timetable(request);
    for (int64_t number = 0; number < count; number++) {
        const uint64_t header = header_of(number);
        while (now < start_ns + number * interval_ns) {
            now = now_ns();
        }
        send_one(header, mode);
    }
}

static double lead(const char *request) {
    uint64_t count = 0;
    wait_for_follower();
    if (strstr(request, "\"Pace\"")) {
        pace(request);
        finish();
        return 0;
    }
    start_timer(request);
    const int64_t start = now_ns();
    if (strstr(request, "\"Stream\"")) {
        count = stream(mode_of_script());
    } else if (strstr(request, "\"Ping\"")) {
        count = repeat_for_size(round_trip, mode_of_script());
    } else {
        count = repeat_for_size(timed_round_trip, mode_of_script());
    }
    count += finish();
    return (double)(now_ns() - start) / (double)count;
}

// Checks a message to the worker that `data` points at.
INLINE struct contents check_received(void *data, const nw_message *message, bool is_small) {
    if (message->payload_bytes < sizeof(uint64_t)) {
        fail("a message is short");
    }
    const uint64_t header = *(const uint64_t *)message->payload;
    const struct contents contents = next_contents(header, (nw_worker **)data - workers, is_small);
    check(message, contents);
    if (header & 1) {
        pending_last_messages--;
    }
    return contents;
}

static void check_small(void *data, const nw_message *message) {
    check_received(data, message, true);
}
static void check_any(void *data, const nw_message *message) {
    check_received(data, message, false);
}

static void check_and_time(void *data, const nw_message *message) {
    const uint64_t header = check_received(data, message, script.is_small).header;
    if (!(header & 1)) {
        const int64_t delay = now_ns() - (start_ns + interval_ns * ((uint32_t)header >> 1));
        count_latency(delay > 0 ? delay : 0);
    }
}

// Answers a message in the way that it came, with its contents written afresh.
INLINE void echo(void *data, const nw_message *message, bool is_small) {
    nw_worker *worker = *(nw_worker **)data;
    const struct contents contents = check_received(data, message, is_small);
    if (!script.calls) {
        send_to(worker, message->sender, contents, mode_of_script());
        return;
    }
    const size_t action = action_of(contents.header);
    fill(buffer, contents);
    require_ok(script.uses_handles ? nw_reply_action(worker, message->caller, handles[action],
                                                     buffer, contents.bytes, NULL)
                                   : nw_reply(worker, message->caller, texts[action], buffer,
                                              contents.bytes, NULL));
}

static void echo_small(void *data, const nw_message *message) { echo(data, message, true); }
static void echo_any(void *data, const nw_message *message) { echo(data, message, false); }

// A worker that is alone waits for a message. Several share a thread, so none of them may.
INLINE void receive_on_each(nw_message_fn handle) {
    const int64_t timeout_ns = script.receivers == 1 ? NW_FOREVER : 0;
    for (nw_worker **worker = workers; worker < workers + script.receivers; worker++) {
        const nw_message *message = NULL;
        const nw_status status =
            script.batches ? nw_recv_batch(*worker, timeout_ns, MAX_BATCH, handle, worker, NULL)
                           : nw_recv(*worker, timeout_ns, &message);
        if (status != NW_TIMED_OUT) {
            require_ok(status);
        }
        if (message != NULL) {
            handle(worker, message);
            require_ok(nw_message_release(message));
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
    return (double)(bucket < FINE_BUCKETS ? bucket : (bucket - FINE_BUCKETS) << COARSE_SHIFT);
}

static double follow(const char *request) {
    const bool echoes = strstr(request, "\"Echo\"");
    nw_message_fn handle = script.is_small ? check_small : check_any;
    if (echoes) {
        handle = script.is_small ? echo_small : echo_any;
    } else if (strstr(request, "\"TimePaced\"")) {
        read_timetable(request);
        handle = check_and_time;
    }
    pending_last_messages = (size_t)script.senders * script.receivers;
    notify_lead();
    while (pending_last_messages > 0) {
        receive_on_each(handle);
    }
    if (!echoes) {
        notify_lead();
    }
    return handle == check_and_time ? median_latency() : 0;
}

static void read_script(const char *path) {
    FILE *file = fopen(path, "rb");
    if (file == NULL || fread(&script, sizeof script, 1, file) != 1) {
        fail("the script cannot be read");
    }
    for (size_t action = 0; action < script.actions; action++) {
        char text[256];
        if (fscanf(file, "%255s", text) != 1) {
            fail("the script lacks an action");
        }
        texts[action] = strdup(text);
        fingerprints[action] = fingerprint(text, strlen(text));
        require_ok(nw_action_new(text, &handles[action]));
    }
    (void)fclose(file);
}

// A worker's name, which is valid until the next call.
static const char *name(const char *role, uint32_t number) {
    static char text[32];
    (void)snprintf(text, sizeof text, "%s-%" PRIu32, role, number);
    return text;
}

static void open_workers(const char *role, const char *rendezvous, bool is_lead) {
    nw_worker_options options = NW_OPTIONS(nw_worker_options);
    nw_domain *domain = NULL;
    require_ok(nw_domain_join(NULL, rendezvous, &domain));
    options.domain = domain;
    options.wait = NW_WAIT_SPIN;
    for (uint32_t number = 0; number < (is_lead ? script.senders : script.receivers); number++) {
        require_ok(nw_worker_open(name(role, number), &options, &workers[number]));
        if (script.is_group && !is_lead) {
            require_ok(nw_subscribe(workers[number], "traffic", NULL));
        }
    }
}

static void find_peers(bool is_lead) {
    for (uint32_t number = 0; number < (is_lead ? script.receivers : 1); number++) {
        const nw_target peer = nw_to(name(is_lead ? "follower" : "lead", number));
        require_ok(nw_wait_for(workers[0], peer, TIMEOUT_NS, &peers[number]));
    }
    for (uint32_t number = 0; is_lead && script.is_group && number < script.senders; number++) {
        require_ok(nw_publisher_open(workers[number], "traffic", NULL, &publishers[number]));
        require_ok(nw_publisher_wait(publishers[number], script.receivers, TIMEOUT_NS, NULL));
    }
}

int main(int count, char **arguments) {
    char request[256];
    if (count != 4) {
        fail("nearwire-bench starts this program");
    }
    const bool is_lead = strcmp(arguments[1], "lead") == 0;
    read_script(arguments[3]);
    open_workers(arguments[1], arguments[2], is_lead);
    respond(0);
    while (fgets(request, sizeof request, stdin)) {
        if (strstr(request, "\"Connect\"")) {
            find_peers(is_lead);
            respond(0);
        } else {
            respond(is_lead ? lead(request) : follow(request));
        }
    }
    return 0;
}
