// As peer.rs.
#include <signal.h>

#include "../c/check.h"

enum { BLOB_BYTES = 1 << 20 };

struct level {
    float price;
    int16_t size;
};
NW_DESCRIBE(describe_level, "Level", struct level, NW_FIELD(price), NW_FIELD(size));

struct quote {
    double bid, ask;
    struct level best, levels[2];
    uint16_t cells[2][3];
    char symbol[3];
    bool is_open;
};
NW_DESCRIBE(describe_quote, "market.Quote", struct quote, NW_FIELD(bid), NW_FIELD(ask),
            NW_STRUCT(best, describe_level), NW_STRUCT_ARRAY(levels, describe_level),
            NW_ARRAYS(cells, [0][0]), NW_ARRAY(symbol), NW_FIELD(is_open));

static nw_worker *worker;
static nw_payload_type *quote_type;
static nw_send_options options = NW_OPTIONS(nw_send_options);

static nw_blob *filled(int byte) {
    nw_pool *pool;
    nw_blob_mut *written;
    nw_blob *blob;
    void *place;
    OK(nw_pool_open(worker, NULL, &pool));
    OK(nw_pool_allocate(pool, BLOB_BYTES, &written, &place));
    memset(place, byte, BLOB_BYTES);
    OK(nw_blob_mut_freeze(written, BLOB_BYTES, &blob));
    OK(nw_pool_free(pool));
    return blob;
}

// The byte that fills the message's blob.
static int filling(const nw_message *message) {
    const nw_blob *blob;
    const void *bytes;
    size_t size;
    OK(nw_message_blob(message, 0, &blob));
    OK(nw_blob_bytes(blob, &bytes, &size));
    CHECK(size == BLOB_BYTES && memcmp(bytes, (const char *)bytes + 1, size - 1) == 0);
    return *(const char *)bytes;
}

static void serve(void) {
    for (;;) {
        const nw_message *message;
        OK(nw_recv(worker, LONG_NS, &message));
        if (!message->caller) {
            raise(SIGKILL);
        } else if (nw_message_check(message, quote_type) != NW_OK) {
            OK(nw_refuse(worker, message->caller, nw_last_error()));
        } else {
            const struct quote *quote = message->payload,
                               turned = {.bid = quote->ask, .ask = quote->bid};
            nw_blob *blob = filled(filling(message) + 1);
            options.blobs = (const nw_blob *const *)&blob;
            OK(nw_reply(worker, message->caller, "quote", &turned, sizeof turned, &options));
            OK(nw_blob_free(blob));
        }
        OK(nw_message_release(message));
    }
}

static void drive(void) {
    const struct quote quote = {.bid = 1, .ask = 2};
    const nw_message *reply, *none;
    const nw_ending *ending;
    nw_payload_type *trade_type;
    nw_reference *server;
    nw_blob *blob = filled(7);
    nw_status status;
    OK(nw_wait_for(worker, nw_to("server"), LONG_NS, &server));
    OK(nw_monitor(worker, nw_to_reference(server), NULL));
    options.blobs = (const nw_blob *const *)&blob;
    OK(nw_call(worker, nw_to_reference(server), "quote", &quote, sizeof quote, &options, LONG_NS,
               &reply));
    OK(nw_message_check(reply, quote_type));
    CHECK(((const struct quote *)reply->payload)->bid == 2);

    OK(nw_payload_type_new("market.Trade", sizeof quote, sizeof(double), &trade_type));
    options.payload_type = trade_type;
    FAILS(nw_call(worker, nw_to_reference(server), "", &quote, sizeof quote, &options, LONG_NS,
                  &none),
          NW_REFUSED, "market.Trade");
    CHECK(strstr(nw_last_error(), "market.Quote"));

    // Each priority's first message goes by way of the socket, which would raise SIGPIPE.
    OK(nw_send(worker, nw_to_reference(server), "die", NULL, 0, NULL));
    do {
        options.priority =
            options.priority == NW_PRIORITY_LOW ? NW_PRIORITY_URGENT : options.priority + 1;
        status = nw_send(worker, nw_to_reference(server), "", &quote, sizeof quote, &options);
    } while (status == NW_OK);
    CHECK(status == NW_ENDED && nw_recv(worker, LONG_NS, &none) == NW_ENDING);
    OK(nw_last_ending(worker, &ending));
    CHECK(ending->reason == NW_REASON_DIED && filling(reply) == 8);
    CHECK(!nw_message_release(reply) && !nw_blob_free(blob) && !nw_reference_free(server) &&
          !nw_payload_type_free(trade_type));
}

int main(int count, char **arguments) {
    const bool serves = count > 1 && strcmp(arguments[1], "serve") == 0;
    signal(SIGPIPE, SIG_DFL);
    OK(nw_worker_open(serves ? "server" : NULL, NULL, &worker));
    OK(nw_payload_type_with_fields(describe_quote(), &quote_type));
    options.payload_type = quote_type;
    options.blob_count = 1;
    (serves ? serve : drive)();
    CHECK(signal(SIGPIPE, SIG_DFL) == SIG_DFL);
    return nw_payload_type_free(quote_type) || nw_worker_close(worker);
}
