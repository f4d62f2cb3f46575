// One side of `nearwire-c`: the loops of ../side/passes.rs, on the shared library.
//
// Arguments: its name, the other side's, the rendezvous, and the size of the blobs that it sends,
// or 0. Orders come on descriptor 0, as ../protocol.rs says, and answers go back there.
#include "c_shared.h"

static nw_worker *worker;
static nw_reference *peer;
static nw_action *action;
static nw_pool *pool;
static size_t blob_bytes;

// A stamp is a payload's first word: its sequence number, and then whether it is the last.
static inline void fill(uint64_t *words, size_t count, uint64_t stamp) {
    for (size_t index = 0; index < count; index++) {
        words[index] = stamp + index * STEP;
    }
}

static void send_blob(uint64_t stamp) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    nw_blob_mut *written = NULL;
    nw_blob *blob = NULL;
    void *bytes = NULL;
    must(nw_pool_allocate(pool, blob_bytes, &written, &bytes));
    fill(bytes, LINE_WORDS, stamp);
    must(nw_blob_mut_freeze(written, blob_bytes, &blob));
    options.blobs = (const nw_blob *const *)&blob;
    options.blob_count = 1;
    must(nw_send_action(worker, peer, action, NULL, 0, &options));
    must(nw_blob_free(blob));
}

static inline void send_stamp(uint64_t stamp) {
    uint64_t words[SMALL_WORDS];
    if (blob_bytes > 0) {
        send_blob(stamp);
        return;
    }
    fill(words, SMALL_WORDS, stamp);
    must(nw_send_action(worker, peer, action, words, sizeof words, NULL));
}

static inline uint64_t check(const nw_message *message, uint64_t sequence) {
    const void *payload = message->payload;
    size_t bytes = message->payload_bytes;
    if (message->blob_count == 1) {
        const nw_blob *blob = NULL;
        must(nw_message_blob(message, 0, &blob));
        must(nw_blob_bytes(blob, &payload, &bytes));
    }
    if (bytes < SMALL_WORDS * sizeof(uint64_t)) {
        give_up("a message is short");
    }
    const uint64_t *words = payload;
    const uint64_t stamp = sequence << 1 | (words[0] & 1);
    uint64_t difference = 0;
    for (size_t index = 0; index < SMALL_WORDS; index++) {
        difference |= words[index] ^ (stamp + index * STEP);
    }
    if (difference != 0) {
        give_up("a message is damaged, or out of turn");
    }
    return stamp;
}

static inline uint64_t receive_stamp(uint64_t sequence) {
    const nw_message *message = NULL;
    must(nw_recv(worker, NW_FOREVER, &message));
    const uint64_t stamp = check(message, sequence);
    must(nw_message_release(message));
    return stamp;
}

static inline void round_trip(uint64_t stamp) {
    send_stamp(stamp);
    if (receive_stamp(stamp >> 1) != stamp) {
        give_up("a reply is not its message's echo");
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

// Repeats `step` for as long as the order says, and gives its mean cost.
static inline double lead(const char *order, void (*step)(uint64_t)) {
    set_alarm(order);
    round_trip(1);
    const int64_t start = now_ns();
    for (uint64_t sequence = 0;; sequence++) {
        const bool is_last = has_rung;
        step(sequence << 1 | is_last);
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
        must(nw_recv_batch(worker, NW_FOREVER, BATCH, check_next, &drained, NULL));
    }
    send_stamp(drained.stamp);
}

static double carry_out(const char *order) {
    if (strstr(order, "\"Ping\"")) {
        return lead(order, round_trip);
    }
    if (strstr(order, "\"TimedPing\"")) {
        return lead(order, timed_round_trip);
    }
    if (strstr(order, "\"Stream\"")) {
        return lead(order, stream);
    }
    echo();
    (strstr(order, "\"Echo\"") ? echo : drain)();
    return 0;
}

int main(int count, char **arguments) {
    nw_worker_options options = NW_OPTIONS(nw_worker_options);
    nw_domain *domain = NULL;
    char order[256];
    if (count != 5) {
        give_up("nearwire-bench starts this program");
    }
    blob_bytes = strtoul(arguments[4], NULL, 10);
    must(nw_domain_join(NULL, arguments[3], &domain));
    options.domain = domain;
    options.wait = NW_WAIT_SPIN;
    must(nw_worker_open(arguments[1], &options, &worker));
    must(nw_pool_open(worker, NULL, &pool));
    answer(0);
    while (fgets(order, sizeof order, stdin)) {
        if (strstr(order, "\"Connect\"")) {
            must(nw_wait_for(worker, nw_to(arguments[2]), NW_FOREVER, &peer));
            must(nw_action_new("measure", &action));
            must(nw_prepare(worker, nw_to_reference(peer), NW_PRIORITY_NORMAL));
            answer(0);
        } else {
            answer(carry_out(order));
        }
    }
    return 0;
}
