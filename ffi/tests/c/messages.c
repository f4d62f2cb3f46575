// Workers, messages, blobs, groups and alarms from C.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

static nw_worker *source, *sink;
static const nw_message *message;

static void receive(const char *action) {
    OK(nw_recv(sink, LONG_NS, &message));
    CHECK(strcmp(message->action, action) == 0);
}

static void skip(const char *action) {
    receive(action);
    OK(nw_message_release(message));
}

static void a_message_has_all_its_parts(void) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    const nw_reference *own;
    nw_reference *parsed;
    char text[NW_TEXT_BYTES];
    bool is_equal;
    int64_t node;
    OK(nw_send(source, nw_to("sink"), "späť", NULL, 0, NULL));
    options.flag = -7;
    options.priority = NW_PRIORITY_URGENT;
    OK(nw_send(source, nw_to("sink@local"), "halt", "now", 3, &options));
    receive("halt");
    CHECK(message->flag == -7 && message->priority == NW_PRIORITY_URGENT && message->sequence == 1);
    CHECK(message->payload_bytes == 3 && memcmp(message->payload, "now", 3) == 0);
    CHECK(!message->caller && !message->group && message->blob_count == 0);
    OK(nw_message_node(message, &node));
    CHECK(node >= 0);
    OK(nw_reference_address(message->sender, text, sizeof text));
    CHECK(strcmp(text, "source@local") == 0);
    FAILS(nw_reference_address(message->sender, text, 12), NW_TOO_LARGE, "13 bytes");
    OK(nw_reference_format(message->sender, text, sizeof text));
    OK(nw_reference_parse(text, &parsed));
    OK(nw_worker_reference(source, &own));
    OK(nw_reference_equal(parsed, own, &is_equal));
    CHECK(is_equal);
    OK(nw_reference_free(parsed));
    FAILS(nw_recv(sink, 0, &message), NW_MISUSE, "release");
    OK(nw_message_release(message));
    FAILS(nw_message_release(message), NW_MISUSE, "released");
    skip("späť");
}

static void a_payload_is_written_in_place_or_not_sent(void) {
    void *place;
    OK(nw_reserve(source, nw_to("sink"), "never", 8, NULL, &place));
    FAILS(nw_send(source, nw_to("sink"), "", NULL, 0, NULL), NW_MISUSE, "reservation");
    OK(nw_cancel(source));
    FAILS(nw_commit(source, 0), NW_MISUSE, "no reservation");
    OK(nw_reserve(source, nw_to("sink"), "short", 200, NULL, &place));
    OK(nw_commit(source, 64));
    receive("short");
    CHECK((uintptr_t)message->payload % 64 == 0);
    OK(nw_message_release(message));
    // In the ring, and as a blob.
    for (size_t bytes = 64; bytes <= 1 << 20; bytes <<= 14) {
        OK(nw_reserve(source, nw_to("sink"), "frame", bytes, NULL, &place));
        CHECK((uintptr_t)place % 64 == 0);
        memset(place, 9, bytes);
        FAILS(nw_commit(source, bytes + 1), NW_INVALID, "more than was reserved");
        OK(nw_commit(source, bytes - 1));
        receive("frame");
        CHECK(message->payload_bytes == bytes - 1 &&
              ((const char *)message->payload)[bytes - 2] == 9);
        OK(nw_message_release(message));
    }
}

static void a_full_ring_fails_drops_or_times_out_and_an_end_tells_the_progress(void) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    uint64_t count = 0, sent, finished, dropped;
    options.when_full = NW_WHEN_FULL_FAIL;
    while (nw_send(source, nw_to("sink"), "", NULL, 0, &options) == NW_OK) {
        count++;
    }
    FAILS(nw_send(source, nw_to("sink"), "", NULL, 0, &options), NW_FULL, "sink");
    options.when_full = NW_WHEN_FULL_DROP;
    FAILS(nw_send(source, nw_to("sink"), "", NULL, 0, &options), NW_DROPPED, "dropped");
    options.when_full = NW_WHEN_FULL_WAIT;
    options.timeout_ns = 1000000;
    FAILS(nw_send(source, nw_to("sink"), "", NULL, 0, &options), NW_TIMED_OUT, "sink");
    skip("");
    OK(nw_progress(source, nw_to("sink"), NW_PRIORITY_NORMAL, &sent, &finished, &dropped));
    CHECK(sent == count && dropped == 1);
    OK(nw_worker_close(sink));
    sink = NULL;
    while (nw_send(source, nw_to("sink"), "", NULL, 0, NULL) == NW_OK) {
        count++;
    }
    OK(nw_last_progress(NW_PRIORITY_NORMAL, &sent, &finished));
    CHECK(sent == count && finished == 1);
}

static void stop_sink(int signal) {
    (void)signal;
    nw_worker_stop(sink);
}

static void a_wait_ends_at_a_deadline_or_from_a_signal_handler(void) {
    struct timespec now;
    int64_t deadline;
    clock_gettime(CLOCK_MONOTONIC, &now);
    deadline = now.tv_sec * INT64_C(1000000000) + now.tv_nsec + 20000000;
    FAILS(nw_recv_until(sink, deadline, &message), NW_TIMED_OUT, "sink");
    clock_gettime(CLOCK_MONOTONIC, &now);
    CHECK(now.tv_sec * INT64_C(1000000000) + now.tv_nsec >= deadline);
    signal(SIGALRM, stop_sink);
    ualarm(20000, 0);
    FAILS(nw_recv(sink, NW_FOREVER, &message), NW_STOPPED, "stopped");
    OK(nw_worker_resume(sink));
    FAILS(nw_recv(sink, 1, &message), NW_TIMED_OUT, "sink");
}

static void the_descriptor_is_readable_while_there_is_a_message(void) {
    struct pollfd watched = {-1, POLLIN, 0};
    OK(nw_worker_descriptor(sink, &watched.fd));
    CHECK(nw_recv(sink, 0, &message) == NW_TIMED_OUT && poll(&watched, 1, 0) == 0);
    OK(nw_send(source, nw_to("sink"), "wake", NULL, 0, NULL));
    CHECK(poll(&watched, 1, 60000) == 1);
    skip("wake");
}

static void *answer_two_calls(void *unused) {
    nw_caller *caller;
    receive("first");
    OK(nw_caller_clone(message->caller, &caller));
    OK(nw_message_release(message));
    OK(nw_reply(sink, caller, "late", (char[64]){5}, 64, NULL));
    OK(nw_caller_free(caller));
    receive("second");
    OK(nw_refuse(sink, message->caller, "not today"));
    OK(nw_message_release(message));
    return unused;
}

static void a_call_is_answered_or_refused(void) {
    pthread_t thread;
    const nw_message *reply;
    CHECK(pthread_create(&thread, NULL, answer_two_calls, NULL) == 0);
    OK(nw_call(source, nw_to("sink"), "first", NULL, 0, NULL, NW_FOREVER, &reply));
    CHECK(strcmp(reply->action, "late") == 0 && (uintptr_t)reply->payload % 64 == 0 &&
          *(const char *)reply->payload == 5);
    OK(nw_message_release(reply));
    FAILS(nw_call(source, nw_to("sink"), "second", NULL, 0, NULL, LONG_NS, &reply), NW_REFUSED,
          "not today");
    CHECK(pthread_join(thread, NULL) == 0);
}

static void *send_many_to_source(void *unused) {
    for (int count = 0; count < 20000; count++) {
        OK(nw_send(source, nw_to("source"), "", &count, sizeof count, NULL));
    }
    return unused;
}

static void the_two_halves_work_at_once(void) {
    nw_worker_options options = NW_OPTIONS(nw_worker_options);
    pthread_t thread;
    // A worker never waits on its own ring, so it must hold them all.
    options.ring_bytes = 4 << 20;
    OK(nw_worker_close(source));
    OK(nw_worker_open("source", &options, &source));
    CHECK(pthread_create(&thread, NULL, send_many_to_source, NULL) == 0);
    for (int count = 0; count < 20000; count++) {
        OK(nw_recv(source, LONG_NS, &message));
        CHECK(*(const int *)message->payload == count);
        OK(nw_message_release(message));
    }
    CHECK(pthread_join(thread, NULL) == 0);
}

static void note_release(void *pipe_end, bool is_tainted) {
    CHECK(write(*(int *)pipe_end, &is_tainted, 1) == 1);
}

static void blobs_of_a_pool_and_a_descriptor_outlive_their_message(void) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    int released[2], file = memfd_create("", MFD_ALLOW_SEALING);
    nw_pool *pool;
    nw_blob_mut *written;
    nw_backing *backing;
    nw_blob *blobs[2], *kept[2];
    const nw_blob *lent;
    const void *bytes;
    void *place;
    size_t size;
    bool is_tainted;
    CHECK(pipe(released) == 0 && write(file, "a file", 6) == 6 &&
          fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    OK(nw_pool_open(source, NULL, &pool));
    FAILS(nw_pool_allocate(pool, (size_t)1 << 50, &written, &place), NW_OVER_BUDGET, "budget");
    OK(nw_pool_allocate(pool, 100, &written, &place));
    memcpy(place, "a pool", 6);
    FAILS(nw_blob_mut_freeze(written, 101, &blobs[0]), NW_INVALID, "more than");
    OK(nw_blob_mut_freeze(written, 6, &blobs[0]));
    OK(nw_backing_descriptor(file, &backing));
    OK(nw_backing_blob(backing, note_release, &released[1], &blobs[1]));
    options.blobs = (const nw_blob *const *)blobs;
    options.blob_count = 2;
    OK(nw_send(source, nw_to("sink"), "two", NULL, 0, &options));
    CHECK(!nw_blob_free(blobs[0]) && !nw_blob_free(blobs[1]) && !nw_pool_free(pool) &&
          !nw_backing_free(backing) && !close(file));
    receive("two");
    FAILS(nw_message_blob(message, 2, &lent), NW_INVALID, "there are 2");
    for (size_t index = 0; index < 2; index++) {
        OK(nw_message_blob(message, index, &lent));
        FAILS(nw_blob_slice(lent, 2, SIZE_MAX, &kept[index]), NW_INVALID, "blob");
        OK(nw_blob_slice(lent, 2, 4, &kept[index]));
    }
    OK(nw_message_release(message));
    for (size_t index = 0; index < 2; index++) {
        OK(nw_blob_bytes(kept[index], &bytes, &size));
        CHECK(size == 4 && memcmp(bytes, index ? "file" : "pool", 4) == 0);
        OK(nw_blob_free(kept[index]));
    }
    CHECK(read(released[0], &is_tainted, 1) == 1 && !is_tainted);
}

static void a_link_carries_a_failure_unless_it_is_trapped(void) {
    const nw_ending *ending;
    OK(nw_link(sink, nw_to("source"), NULL));
    OK(nw_trap_exits(sink, true));
    OK(nw_exit(source, nw_to("sink"), NW_REASON_SHUTDOWN, NULL));
    CHECK(nw_recv(sink, LONG_NS, &message) == NW_ENDING);
    OK(nw_last_ending(sink, &ending));
    CHECK(ending->via == NW_VIA_REQUEST && ending->reason == NW_REASON_SHUTDOWN);
    OK(nw_trap_exits(sink, false));
    OK(nw_set_reason(source, NW_REASON_FAILED, "on fire"));
    OK(nw_worker_close(source));
    source = NULL;
    FAILS(nw_recv(sink, LONG_NS, &message), NW_EXITED, "on fire");
    OK(nw_last_ending(sink, &ending));
    CHECK(ending->via == NW_VIA_LINK && ending->reason == NW_REASON_FAILED &&
          strcmp(ending->text, "on fire") == 0);
}

static void a_lossy_subscriber_gets_the_latest_match_and_its_loss(void) {
    nw_subscribe_options options = NW_OPTIONS(nw_subscribe_options);
    nw_publisher *publisher;
    size_t count;
    options.filter = "(";
    FAILS(nw_subscribe(sink, "news", &options), NW_INVALID, "filter");
    options.filter = "^sport";
    options.lossy_depth = 1;
    OK(nw_subscribe(sink, "news", &options));
    OK(nw_publisher_open(source, "news", NULL, &publisher));
    OK(nw_publisher_wait(publisher, 1, LONG_NS, NULL));
    OK(nw_publish(publisher, "sport 1", NULL, 0, NULL, NULL));
    OK(nw_publish(publisher, "sport 2", NULL, 0, NULL, &count));
    CHECK(count == 1);
    OK(nw_publish(publisher, "weather", NULL, 0, NULL, &count));
    CHECK(count == 0);
    receive("sport 2");
    CHECK(message->missed == 1 && strcmp(message->group, "news@local") == 0);
    OK(nw_message_release(message));
    OK(nw_unsubscribe(sink, "news"));
    OK(nw_publisher_close(publisher));
}

static void a_pattern_covers_a_later_group_with_its_options(void) {
    nw_subscribe_options options = NW_OPTIONS(nw_subscribe_options);
    nw_publisher *publisher;
    size_t count;
    options.filter = "^frame";
    FAILS(nw_subscribe_matching(sink, "", &options), NW_INVALID, "pattern");
    OK(nw_subscribe_matching(sink, "camera/*", &options));
    OK(nw_publisher_open(source, "camera/left", NULL, &publisher));
    OK(nw_publish(publisher, "status", NULL, 0, NULL, NULL));
    OK(nw_publish(publisher, "frame", NULL, 0, NULL, NULL));
    receive("frame");
    CHECK(strcmp(message->group, "camera/left@local") == 0);
    OK(nw_message_release(message));
    OK(nw_unsubscribe_matching(sink, "camera/*"));
    OK(nw_publish(publisher, "frame", NULL, 0, NULL, &count));
    CHECK(count == 0);
    OK(nw_publisher_close(publisher));
}

static void alarms_are_listed_and_watched(void) {
    nw_domain *domain;
    nw_alarms *alarms;
    nw_alarm_watch *watch;
    const nw_alarm *alarm;
    size_t count;
    OK(nw_domain_join(NULL, NULL, &domain));
    OK(nw_raise_alarm(source, "hot", NW_SEVERITY_CRITICAL, "450 °C"));
    OK(nw_alarms_list(domain, &alarms, &count));
    OK(nw_alarms_get(alarms, 0, &alarm));
    CHECK(count == 1 && alarm->severity == NW_SEVERITY_CRITICAL &&
          strcmp(alarm->comment, "450 °C") == 0);
    OK(nw_alarm_watch_open(domain, &watch));
    OK(nw_alarm_watch_recv(watch, LONG_NS, &alarm));
    CHECK(alarm->is_raised && strcmp(alarm->name, "hot") == 0);
    OK(nw_lower_alarm(source, "hot"));
    OK(nw_alarm_watch_recv(watch, NW_FOREVER, &alarm));
    CHECK(!alarm->is_raised && nw_alarm_watch_recv(watch, 0, &alarm) == NW_TIMED_OUT);
    CHECK(!nw_alarm_watch_close(watch) && !nw_alarms_free(alarms) && !nw_domain_free(domain));
}

static void bad_arguments_are_named(void) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    nw_worker_options placed = NW_OPTIONS(nw_worker_options);
    const nw_blob *none[2] = {NULL, NULL};
    nw_worker *worker;
    char long_action[257] = {0};
    FAILS(nw_worker_open("sink", NULL, &worker), NW_NAME_TAKEN, "sink");
    FAILS(nw_worker_open("a\xff", NULL, &worker), NW_INVALID, "`name` is not UTF-8");
    FAILS(nw_send(source, nw_to("nobody"), "", NULL, 0, NULL), NW_NOT_FOUND, "nobody");
    FAILS(nw_send(source, nw_to("sink"), "\xc3", NULL, 0, NULL), NW_INVALID,
          "`action` is not UTF-8");
    FAILS(nw_send(source, nw_to("sink"), "", NULL, 1, NULL), NW_INVALID, "`payload` is null");
    FAILS(nw_send(source, nw_to("sink"), "", "", SIZE_MAX, NULL), NW_INVALID, "`payload`");
    FAILS(nw_send(source, nw_to("sink"), memset(long_action, 'a', 256), NULL, 0, NULL),
          NW_TOO_LARGE, "255");
    FAILS(nw_recv(sink, -2, &message), NW_INVALID, "`timeout_ns`");
    FAILS(nw_raise_alarm(source, "a", 4, NULL), NW_INVALID, "4 is not a value of nw_severity");
    FAILS(nw_set_reason(source, NW_REASON_DIED, NULL), NW_INVALID, "`reason`");
    FAILS(nw_pin_to_cpu(1 << 20), NW_PLACEMENT, "1048576");
    options.priority = 2;
    FAILS(nw_send(source, nw_to("sink"), "", NULL, 0, &options), NW_INVALID, "nw_priority");
    options.priority = 0;
    options.blobs = none;
    for (options.blob_count = 1; options.blob_count <= 2; options.blob_count++) {
        FAILS(nw_send(source, nw_to("sink"), "", NULL, 0, &options), NW_INVALID, "holds a null");
    }
    placed.placement = NW_PLACEMENT_STRICT;
    placed.node = 999;
    FAILS(nw_worker_open(NULL, &placed, &worker), NW_PLACEMENT, "999");
    CHECK(nw_recv(sink, 0, &message) == NW_TIMED_OUT);
}

static void options_of_earlier_and_later_versions_are_read(void) {
    // On the heap, so that AddressSanitizer's interceptors see a read past it.
    struct {
        size_t struct_size;
        int64_t flag;
    } *earlier = malloc(sizeof *earlier);
    struct {
        nw_send_options known;
        int64_t added;
    } later = {NW_OPTIONS(nw_send_options), 0};
    earlier->struct_size = sizeof *earlier;
    earlier->flag = 4;
    OK(nw_send(source, nw_to("sink"), "old", NULL, 0, (void *)earlier));
    free(earlier);
    receive("old");
    CHECK(message->flag == 4 && message->priority == NW_PRIORITY_NORMAL);
    OK(nw_message_release(message));
    later.known.struct_size = sizeof later;
    OK(nw_send(source, nw_to("sink"), "new", NULL, 0, &later.known));
    skip("new");
    later.added = 1;
    FAILS(nw_send(source, nw_to("sink"), "", NULL, 0, &later.known), NW_VERSION, "nw_send_options");
    later.known.struct_size = 0;
    FAILS(nw_send(source, nw_to("sink"), "", NULL, 0, &later.known), NW_INVALID, "NW_OPTIONS");
}

static void the_child_of_a_fork_is_told_so(void) {
    int status;
    nw_system *system;
    nw_state *state;
    const nw_event *event;
    OK(nw_system_start(NULL, &system));
    OK(nw_state_open(NULL, &state));
    nw_pool *pool;
    nw_blob_mut *written;
    nw_blob *blob;
    void *place;
    const void *bytes;
    size_t size;
    OK(nw_pool_open(source, NULL, &pool));
    OK(nw_pool_allocate(pool, 1, &written, &place));
    *(char *)place = 1;
    OK(nw_blob_mut_freeze(written, 1, &blob));
    const pid_t child = fork();
    if (child == 0) {
        CHECK(nw_blob_bytes(blob, &bytes, &size) == NW_FORKED && *(const char *)place == 0);
        CHECK(nw_system_wait(system, NW_FOREVER) == NW_FORKED &&
              nw_state_recv(state, NW_FOREVER, &event) == NW_FORKED);
        _exit(nw_send(source, nw_to("sink"), "", NULL, 0, NULL));
    }
    CHECK(!nw_blob_free(blob) && !nw_pool_free(pool));
    CHECK(!nw_state_close(state) && !nw_system_close(system));
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) &&
          WEXITSTATUS(status) == NW_FORKED);
}

static void the_topology_has_the_node_that_a_thread_is_pinned_to(void) {
    nw_topology *topology;
    const nw_node *node;
    size_t count, found = 0;
    uint32_t current, major, minor, patch;
    OK(nw_current_node(&current));
    OK(nw_pin_to_node(current));
    OK(nw_topology_read(&topology, &count));
    for (size_t index = 0; index < count; index++) {
        OK(nw_topology_node(topology, index, &node));
        found += node->id == current && node->cpu_count > 0 && node->distances[index] == 10;
    }
    CHECK(found == 1);
    OK(nw_topology_free(topology));
    OK(nw_version(&major, &minor, &patch));
    CHECK(major == NW_VERSION_MAJOR && minor == NW_VERSION_MINOR && patch == NW_VERSION_PATCH);
}

int main(void) {
    void (*const tests[])(void) = {
        a_message_has_all_its_parts,
        a_payload_is_written_in_place_or_not_sent,
        a_full_ring_fails_drops_or_times_out_and_an_end_tells_the_progress,
        a_wait_ends_at_a_deadline_or_from_a_signal_handler,
        the_descriptor_is_readable_while_there_is_a_message,
        a_call_is_answered_or_refused,
        the_two_halves_work_at_once,
        blobs_of_a_pool_and_a_descriptor_outlive_their_message,
        a_link_carries_a_failure_unless_it_is_trapped,
        a_lossy_subscriber_gets_the_latest_match_and_its_loss,
        a_pattern_covers_a_later_group_with_its_options,
        alarms_are_listed_and_watched,
        bad_arguments_are_named,
        options_of_earlier_and_later_versions_are_read,
        the_child_of_a_fork_is_told_so,
        the_topology_has_the_node_that_a_thread_is_pinned_to,
    };
    for (size_t index = 0; index < sizeof tests / sizeof *tests; index++) {
        OK(nw_worker_open("source", NULL, &source));
        OK(nw_worker_open("sink", NULL, &sink));
        tests[index]();
        OK(nw_worker_close(source));
        OK(nw_worker_close(sink));
    }
    return 0;
}
