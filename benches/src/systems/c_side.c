// One side of `nearwire-c`: the loops of ../side/loops.rs, on the shared library.
//
// Arguments: its name, the other side's, the rendezvous, and the size of the blobs that it sends,
// or 0. Requests come on descriptor 0, as ../protocol.rs says, and responses go back there.
#include "c_shared.h"

static nw_worker *worker;
static nw_reference *peer;
static nw_action *action;
static nw_pool *pool;
static size_t blob_bytes;

// A stamp is a payload's first word: its sequence number, and then whether it is the last.
static inline void fill(uint64_t *words, size_t count, uint64_t stamp) {
    for (size_t index = 0; index < count; index++) {
        words[index] = stamp + index * WORD_INCREMENT;
    }
}

static void send_blob(uint64_t stamp) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    nw_blob_mut *written = NULL;
    nw_blob *blob = NULL;
    void *bytes = NULL;
    require_ok(nw_pool_allocate(pool, blob_bytes, &written, &bytes));
    fill(bytes, LINE_WORDS, stamp);
    require_ok(nw_blob_mut_freeze(written, blob_bytes, &blob));
    options.blobs = (const nw_blob *const *)&blob;
    options.blob_count = 1;
    require_ok(nw_send_action(worker, peer, action, NULL, 0, &options));
    require_ok(nw_blob_free(blob));
}

static inline void send_stamp(uint64_t stamp) {
    uint64_t words[SMALL_WORDS];
    if (blob_bytes > 0) {
        send_blob(stamp);
        return;
    }
    fill(words, SMALL_WORDS, stamp);
    require_ok(nw_send_action(worker, peer, action, words, sizeof words, NULL));
}

static inline uint64_t check(const nw_message *message, uint64_t sequence) {
    const void *payload = message->payload;
    size_t bytes = message->payload_bytes;
    if (message->blob_count == 1) {
        const nw_blob *blob = NULL;
        require_ok(nw_message_blob(message, 0, &blob));
        require_ok(nw_blob_bytes(blob, &payload, &bytes));
    }
    if (bytes < SMALL_WORDS * sizeof(uint64_t)) {
        fail("a message is short");
    }
    const uint64_t *words = payload;
    const uint64_t stamp = sequence << 1 | (words[0] & 1);
    uint64_t difference = 0;
    for (size_t index = 0; index < SMALL_WORDS; index++) {
        difference |= words[index] ^ (stamp + index * WORD_INCREMENT);
    }
    if (difference != 0) {
        fail("a message is damaged, or out of turn");
    }
    return stamp;
}

static inline uint64_t receive_stamp(uint64_t sequence) {
    const nw_message *message = NULL;
    require_ok(nw_recv(worker, NW_FOREVER, &message));
    const uint64_t stamp = check(message, sequence);
    require_ok(nw_message_release(message));
    return stamp;
}

static inline void round_trip(uint64_t stamp) {
    send_stamp(stamp);
    if (receive_stamp(stamp >> 1) != stamp) {
        fail("a reply is not its message's echo");
    }
}

static inline void timed_round_trip(uint64_t stamp) {
    const int64_t start = now_ns();
    round_trip(stamp);
    count_latency(now_ns() - start);
}

static inline void stream(uint64_t stamp) {
    send_stamp(stamp);
    if (stamp & 1) {
        receive_stamp(stamp >> 1);
    }
}

// Repeats `operation` for as long as the request says, and gives its mean cost.
static inline double time_repeatedly(const char *request, void (*operation)(uint64_t)) {
    start_timer(request);
    round_trip(1);
    const int64_t start = now_ns();
    for (uint64_t sequence = 0;; sequence++) {
        const bool is_last = has_expired;
        operation(sequence << 1 | is_last);
        if (is_last) {
            return (double)(now_ns() - start) / (double)(sequence + 1);
        }
    }
}

static void echo(void) {
    for (uint64_t sequence = 0, stamp = 0; !(stamp & 1); sequence++) {
        stamp = receive_stamp(sequence);
        send_stamp(stamp);
    }
}

struct drained {
    uint64_t count;
    uint64_t stamp;
};

static void check_next(void *data, const nw_message *message) {
    struct drained *drained = data;
    drained->stamp = check(message, drained->count++);
}

static void drain(void) {
    struct drained drained = {0, 0};
    while (!(drained.stamp & 1)) {
        require_ok(nw_recv_batch(worker, NW_FOREVER, MAX_BATCH, check_next, &drained, NULL));
    }
    send_stamp(drained.stamp);
}

static double handle_request(const char *request) {
    if (strstr(request, "\"Ping\"")) {
        return time_repeatedly(request, round_trip);
    }
    if (strstr(request, "\"TimedPing\"")) {
        return time_repeatedly(request, timed_round_trip);
    }
    if (strstr(request, "\"Stream\"")) {
        return time_repeatedly(request, stream);
    }
    // This answers the round trip that opens `time_repeatedly`.
    echo();
    (strstr(request, "\"Echo\"") ? echo : drain)();
    return 0;
}

int main(int count, char **arguments) {
    nw_worker_options options = NW_OPTIONS(nw_worker_options);
    nw_domain *domain = NULL;
    char request[256];
    if (count != 5) {
        fail("nearwire-bench starts this program");
    }
    blob_bytes = strtoul(arguments[4], NULL, 10);
    require_ok(nw_domain_join(NULL, arguments[3], &domain));
    options.domain = domain;
    options.wait = NW_WAIT_SPIN;
    require_ok(nw_worker_open(arguments[1], &options, &worker));
    require_ok(nw_pool_open(worker, NULL, &pool));
    respond(0);
    while (fgets(request, sizeof request, stdin)) {
        if (strstr(request, "\"Connect\"")) {
            require_ok(nw_wait_for(worker, nw_to(arguments[2]), NW_FOREVER, &peer));
            require_ok(nw_action_new("measure", &action));
            require_ok(nw_prepare(worker, nw_to_reference(peer), NW_PRIORITY_NORMAL));
            respond(0);
        } else {
            respond(handle_request(request));
        }
    }
    return 0;
}
