// Handles for actions, batches, publishing in place and replies in place, from C.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>

#include "check.h"

static nw_worker *source, *sink;
static const nw_reference *to;
static nw_action *action;
static const nw_message *message;

static void expect(const char *text, const char *payload, int64_t flag) {
    OK(nw_recv(sink, LONG_NS, &message));
    CHECK(strcmp(message->action, text) == 0 && message->action_bytes == strlen(text));
    CHECK(message->payload_bytes == strlen(payload) && message->flag == flag);
    CHECK(memcmp(message->payload, payload, message->payload_bytes) == 0);
    OK(nw_message_release(message));
}

// Leaves the sink as if asleep, so that only a call for its attention makes its descriptor
// readable.
static void expect_nothing(void) { FAILS(nw_recv(sink, 0, &message), NW_TIMED_OUT, "no message"); }

static bool is_woken(int descriptor, int timeout_ms) {
    struct pollfd readable = {descriptor, POLLIN, 0};
    return poll(&readable, 1, timeout_ms) == 1;
}

static void a_handle_sends_as_its_text_does(void) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    void *place;
    options.flag = 7;
    OK(nw_send_action(source, to, action, "a", 1, NULL));
    OK(nw_send_action(source, to, action, "b", 1, &options));
    OK(nw_reserve_action(source, to, action, 8, &options, &place));
    memcpy(place, "cd", 2);
    FAILS(nw_send_action(source, to, action, NULL, 0, NULL), NW_MISUSE, "reservation");
    OK(nw_commit(source, 2));
    expect("price", "a", 0);
    expect("price", "b", 7);
    expect("price", "cd", 7);
    FAILS(nw_send_action(source, NULL, action, NULL, 0, NULL), NW_INVALID, "`to` is null");
    FAILS(nw_send_action(source, to, NULL, NULL, 0, NULL), NW_INVALID, "`action` is null");
    FAILS(nw_send_action(source, to, action, NULL, 1, NULL), NW_INVALID, "`payload` is null");
    expect_nothing();
}

static void a_bad_byte_anywhere_in_an_action_is_refused(void) {
    char text[257] = "";
    nw_action *made;
    for (size_t bytes = 1; bytes <= 80; bytes++) {
        memset(text, 'a', bytes);
        for (size_t at = 0; at < bytes; at++) {
            text[at] = (char)0xff;
            FAILS(nw_send(source, nw_to_reference(to), text, NULL, 0, NULL), NW_INVALID, "UTF-8");
            text[at] = 'a';
        }
        OK(nw_send(source, nw_to_reference(to), text, NULL, 0, NULL));
        expect(text, "", 0);
    }
    memset(text, 'a', 256);
    FAILS(nw_action_new(text, &made), NW_TOO_LARGE, "action");
}

static void a_batch_wakes_its_receiver_when_it_ends(void) {
    int descriptor;
    void *place;
    OK(nw_worker_descriptor(sink, &descriptor));
    OK(nw_send_action(source, to, action, NULL, 0, NULL));
    expect("price", "", 0);
    expect_nothing();
    OK(nw_batch_end(source));
    OK(nw_batch_begin(source, nw_to("sink")));
    FAILS(nw_batch_begin(source, nw_to("sink")), NW_MISUSE, "end it first");
    OK(nw_send_action(source, to, action, "a", 1, NULL));
    OK(nw_send(source, nw_to("sink"), "text", "b", 1, NULL));
    // Another receiver is not held up.
    OK(nw_send(source, nw_to("source"), "own", NULL, 0, NULL));
    OK(nw_recv(source, LONG_NS, &message));
    OK(nw_message_release(message));
    OK(nw_reserve_action(source, to, action, 0, NULL, &place));
    FAILS(nw_batch_end(source), NW_MISUSE, "reservation");
    OK(nw_commit(source, 0));
    OK(nw_batch_end(source));
    CHECK(is_woken(descriptor, 60000));
    expect("price", "a", 0);
    expect("text", "b", 0);
    expect("price", "", 0);

    OK(nw_batch_begin(source, nw_to_reference(to)));
    OK(nw_send_action(source, to, action, "last", 4, NULL));
    OK(nw_reserve_action(source, to, action, 0, NULL, &place));
    OK(nw_worker_close(source));
    source = NULL;
    expect("price", "last", 0);
}

static void a_publication_is_written_in_place_or_not_published(void) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    nw_publisher *publisher;
    size_t reached;
    void *place;
    OK(nw_publisher_open(source, "prices", NULL, &publisher));
    OK(nw_publisher_reserve(publisher, "unheard", 8, NULL, &place));
    OK(nw_publisher_commit(publisher, 0, &reached));
    CHECK(reached == 0);
    OK(nw_subscribe(sink, "prices", NULL));
    OK(nw_publisher_prepare(publisher, NW_PRIORITY_NORMAL));
    FAILS(nw_publisher_prepare(publisher, 9), NW_INVALID, "nw_priority");
    OK(nw_publisher_reserve(publisher, "never", 8, NULL, &place));
    FAILS(nw_publish(publisher, "early", NULL, 0, NULL, NULL), NW_MISUSE, "reservation");
    OK(nw_publisher_cancel(publisher));
    FAILS(nw_publisher_commit(publisher, 0, NULL), NW_MISUSE, "no reservation");

    OK(nw_publisher_batch_begin(publisher));
    FAILS(nw_publisher_batch_begin(publisher), NW_MISUSE, "end it first");
    OK(nw_publish_action(publisher, action, "a", 1, NULL, &reached));
    CHECK(reached == 1);
    options.flag = 7;
    OK(nw_publisher_reserve_action(publisher, action, 64, &options, &place));
    CHECK((uintptr_t)place % 64 == 0);
    memcpy(place, "bc", 2);
    FAILS(nw_publisher_batch_end(publisher), NW_MISUSE, "reservation");
    FAILS(nw_publisher_commit(publisher, 65, NULL), NW_INVALID, "more than was reserved");
    OK(nw_publisher_commit(publisher, 2, &reached));
    CHECK(reached == 1);
    OK(nw_publisher_batch_end(publisher));
    expect("price", "a", 0);
    expect("price", "bc", 7);

    options.when_full = NW_WHEN_FULL_FAIL;
    FAILS(nw_publisher_reserve(publisher, "", 8, &options, &place), NW_INVALID, "when_full");
    OK(nw_publisher_batch_begin(publisher));
    OK(nw_publish_action(publisher, action, "last", 4, NULL, NULL));
    OK(nw_publisher_reserve(publisher, "never", 8, NULL, &place));
    OK(nw_publisher_close(publisher));
    expect("price", "last", 0);
    expect_nothing();
}

// Echoes calls, until a message that is none.
static void *echo(void *unused) {
    for (bool is_call = true; is_call;) {
        OK(nw_recv(sink, LONG_NS, &message));
        is_call = message->caller != NULL;
        if (is_call) {
            OK(nw_reply_action(sink, message->caller, action, message->payload,
                               message->payload_bytes, NULL));
        }
        OK(nw_message_release(message));
    }
    return unused;
}

static bool is_echo(const nw_message *reply, const char *payload) {
    return strcmp(reply->action, "price") == 0 && !reply->sender && !reply->caller &&
           reply->payload_bytes == strlen(payload) &&
           memcmp(reply->payload, payload, reply->payload_bytes) == 0;
}

static void a_reply_is_lent_in_place_or_owned(void) {
    const nw_message *first, *second;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, echo, NULL) == 0);
    OK(nw_call_in_place_action(source, to, action, "one", 3, NULL, LONG_NS, &first));
    FAILS(nw_send_action(source, to, action, NULL, 0, NULL), NW_MISUSE, "lent a reply");
    FAILS(nw_call(source, nw_to("sink"), "", NULL, 0, NULL, 0, &second), NW_MISUSE, "lent a reply");
    CHECK(is_echo(first, "one"));
    OK(nw_message_release(first));
    FAILS(nw_message_release(first), NW_MISUSE, "released");
    for (int round = 0; round < 2; round++) {
        OK(nw_call(source, nw_to("sink"), "ask", "longer", 6, NULL, LONG_NS, &first));
        OK(nw_call(source, nw_to("sink"), "ask", "two", 3, NULL, LONG_NS, &second));
        CHECK(is_echo(first, "longer") && is_echo(second, "two"));
        OK(nw_message_release(first));
        OK(nw_message_release(second));
    }
    OK(nw_call(source, nw_to("sink"), "ask", "kept", 4, NULL, LONG_NS, &first));
    // Closing releases this one, and leaves the other.
    OK(nw_call_in_place(source, nw_to("sink"), "ask", "lent", 4, NULL, LONG_NS, &second));
    CHECK(is_echo(second, "lent"));
    OK(nw_worker_close(source));
    CHECK(is_echo(first, "kept"));
    OK(nw_message_release(first));
    OK(nw_worker_open("source", NULL, &source));
    OK(nw_send_action(source, to, action, NULL, 0, NULL));
    CHECK(pthread_join(thread, NULL) == 0);
    FAILS(nw_call_in_place_action(source, to, action, NULL, 0, NULL, 1000, &first), NW_TIMED_OUT,
          "sink");
    OK(nw_send_action(source, to, action, NULL, 0, NULL));
}

static const char *const texts[] = {"a", "twelve bytes", "an action that is longer than a head",
                                    ""};

// Each third message is published, and each seventh has a type.
static void check_in_batch(void *data, const nw_message *lent) {
    const int64_t number = (*(int64_t *)data)++;
    const char *text = texts[lent->flag % 4];
    CHECK(strcmp(lent->action, text) == 0 && lent->action_bytes == strlen(text));
    CHECK(lent->payload_bytes == (size_t)(lent->flag % 7 == 0 ? 8 : lent->flag % 90));
    CHECK((lent->group != NULL) == (lent->flag % 3 == 0) && lent->caller == NULL);
    CHECK(lent->sequence ==
          (uint64_t)(lent->group ? lent->flag / 3 + 1 : lent->flag - lent->flag / 3));
    if (number % 50 == 0) {
        FAILS(nw_message_release(lent), NW_MISUSE, "released for it");
    }
}

static void each_message_of_a_received_batch_shows_its_own_parts(void) {
    const char payload[90] = "";
    nw_publisher *publisher;
    nw_payload_type *type;
    int64_t count = 0;
    OK(nw_subscribe(sink, "news", NULL));
    OK(nw_publisher_open(source, "news", NULL, &publisher));
    OK(nw_payload_type_new("Price", 8, 8, &type));
    for (int64_t number = 0; number < 300; number++) {
        nw_send_options options = NW_OPTIONS(nw_send_options);
        const size_t bytes = (size_t)(number % 7 == 0 ? 8 : number % 90);
        options.flag = number;
        options.payload_type = number % 7 == 0 ? type : NULL;
        if (number % 3 == 0) {
            OK(nw_publish(publisher, texts[number % 4], payload, bytes, &options, NULL));
        } else {
            OK(nw_send(source, nw_to_reference(to), texts[number % 4], payload, bytes, &options));
        }
    }
    while (count < 300) {
        OK(nw_recv_batch(sink, LONG_NS, 100, check_in_batch, &count, NULL));
    }
    expect_nothing();
    OK(nw_payload_type_free(type));
    OK(nw_publisher_close(publisher));
}

static void hold_in_batch(void *data, const nw_message *lent) {
    nw_receipt **receipts = data;
    OK(nw_message_hold(lent, &receipts[lent->sequence - 1]));
    FAILS(nw_recv(sink, 0, &message), NW_MISUSE, "lent a message");
}

static uint64_t finished(void) {
    uint64_t sent, count, dropped;
    OK(nw_progress(source, nw_to_reference(to), NW_PRIORITY_NORMAL, &sent, &count, &dropped));
    return count;
}

static void held_messages_are_finished_by_their_receipts(void) {
    nw_receipt *receipts[4];
    size_t held = 1, count;
    for (int index = 0; index < 4; index++) {
        OK(nw_send_action(source, to, action, NULL, 0, NULL));
    }
    OK(nw_recv(sink, LONG_NS, &message));
    OK(nw_message_hold(message, &receipts[0]));
    OK(nw_message_release(message));
    for (; held < 4; held += count) {
        OK(nw_recv_batch(sink, LONG_NS, 3, hold_in_batch, receipts, &count));
    }
    OK(nw_finish(sink, receipts[1]));
    CHECK(finished() == 0);
    OK(nw_finish(sink, receipts[0]));
    CHECK(finished() == 2);
    FAILS(nw_finish(source, receipts[2]), NW_INVALID, "another worker");
    OK(nw_receipt_free(receipts[3]));
    CHECK(finished() == 2);
}

int main(void) {
    void (*const tests[])(void) = {
        a_handle_sends_as_its_text_does,
        a_bad_byte_anywhere_in_an_action_is_refused,
        a_batch_wakes_its_receiver_when_it_ends,
        a_publication_is_written_in_place_or_not_published,
        a_reply_is_lent_in_place_or_owned,
        each_message_of_a_received_batch_shows_its_own_parts,
        held_messages_are_finished_by_their_receipts,
    };
    OK(nw_action_new("price", &action));
    for (size_t index = 0; index < sizeof tests / sizeof *tests; index++) {
        OK(nw_worker_open("source", NULL, &source));
        OK(nw_worker_open("sink", NULL, &sink));
        OK(nw_worker_reference(sink, &to));
        tests[index]();
        OK(nw_worker_close(source));
        OK(nw_worker_close(sink));
    }
    return nw_action_free(action);
}
