// The journal from C.
#define _GNU_SOURCE
#include <poll.h>

#include "journal_process.h"

struct order {
    double price;
    int64_t size;
};
NW_DESCRIBE(describe_order, "Order", struct order, NW_FIELD(price), NW_FIELD(size));

static char large[DISK_BYTES + 1];
static nw_journal *served;
static nw_worker *worker;
static pid_t running;
static const nw_entry *entry;

static void stop_serving(int number) {
    (void)number;
    nw_journal_stop(served);
}

static int serve(const char *folder) {
    const char *const groups[] = {"news"};
    nw_journal_options options = NW_OPTIONS(nw_journal_options);
    sigset_t terminate;
    options.groups = groups;
    options.group_count = 1;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    sigprocmask(SIG_BLOCK, &terminate, NULL);
    OK(nw_journal_start("orders", folder, &options, &served));
    signal(SIGTERM, stop_serving);
    sigprocmask(SIG_UNBLOCK, &terminate, NULL);
    OK(nw_journal_wait(served));
    return nw_journal_close(served);
}

static nw_writer *open_writer(const char *journal, const char *name) {
    nw_writer_options options = NW_OPTIONS(nw_writer_options);
    nw_writer *writer;
    options.name = name;
    OK(nw_writer_open(worker, journal, &options, LONG_NS, &writer));
    return writer;
}

static nw_reader *open_reader(nw_start start, uint64_t position, const char *cursor) {
    nw_reader_options options = NW_OPTIONS(nw_reader_options);
    nw_reader *reader;
    options.start = start;
    options.position = position;
    options.cursor = cursor;
    OK(nw_reader_open("orders", &options, LONG_NS, &reader));
    return reader;
}

static nw_appended append(nw_writer *writer, int64_t flag) {
    nw_send_options options = NW_OPTIONS(nw_send_options);
    nw_appended appended;
    options.flag = flag;
    OK(nw_writer_append(writer, "order", NULL, 0, &options, &appended));
    return appended;
}

static void expect(nw_reader *reader, int64_t flag) {
    OK(nw_reader_recv(reader, LONG_NS, &entry));
    CHECK(entry->flag == flag);
    OK(nw_entry_release(entry));
}

static uint64_t confirmed(nw_writer *writer) {
    uint64_t number;
    OK(nw_writer_confirmed(writer, &number));
    return number;
}

static uint64_t saved_position(nw_reader *reader) {
    const nw_journal_info *info;
    uint64_t position;
    OK(nw_reader_save_cursor(reader, LONG_NS));
    OK(nw_journal_get_info(NULL, "orders", LONG_NS, &info));
    CHECK(info->cursor_count == 1 && strcmp(info->cursors[0]->name, "risk") == 0);
    position = info->cursors[0]->position;
    OK(nw_journal_info_free(info));
    return position;
}

static void wait_until_readable(int descriptor) {
    struct pollfd readable = {descriptor, POLLIN, 0};
    CHECK(poll(&readable, 1, LONG_NS / 1000000) == 1);
}

static void an_entry_has_all_that_was_appended(void) {
    const struct order sent = {9.5, 100};
    struct order got;
    nw_writer *writer = open_writer("orders", NULL);
    nw_reader *reader = open_reader(NW_START_BEGINNING, 0, NULL);
    nw_send_options options = NW_OPTIONS(nw_send_options);
    nw_payload_type *type, *other;
    nw_pool *pool;
    nw_blob_mut *draft;
    nw_blob *blob;
    nw_reference *sender;
    const nw_reference *own;
    void *bytes;
    bool answer;
    OK(nw_payload_type_with_fields(describe_order(), &type));
    OK(nw_payload_type_new("Other", sizeof got, 8, &other));
    OK(nw_pool_open(worker, NULL, &pool));
    OK(nw_pool_allocate(pool, 3, &draft, &bytes));
    memcpy(bytes, "abc", 3);
    OK(nw_blob_mut_freeze(draft, 3, &blob));
    const nw_blob *blobs[] = {blob, blob};
    options.flag = -7;
    options.payload_type = type;
    options.blobs = blobs;
    options.blob_count = 2;
    FAILS(nw_reader_recv(reader, 0, &entry), NW_TIMED_OUT, "no entry");
    OK(nw_writer_append(writer, "buy", &sent, sizeof sent, &options, NULL));
    OK(nw_writer_close(writer, LONG_NS));

    OK(nw_reader_recv(reader, NW_FOREVER, &entry));
    CHECK(entry->position == 0 && entry->number == 1 && entry->flag == -7 && !entry->group);
    CHECK(strcmp(entry->action, "buy") == 0 && entry->action_bytes == 3 && entry->payload_type);
    CHECK(strcmp(entry->sender_name, "desk@local") == 0 && entry->sent_ns && entry->written_ns);
    CHECK(entry->blob_count == 2 && entry->blobs[1].size_bytes == 3);
    CHECK(memcmp(entry->blobs[1].bytes, "abc", 3) == 0 && entry->payload_bytes == sizeof sent);
    CHECK(!nw_entry_read(entry, type, &got, sizeof got) && got.price == 9.5 && got.size == 100);
    FAILS(nw_entry_read(entry, other, &got, sizeof got), NW_WRONG_TYPE, "Other");
    CHECK(!nw_entry_is(entry, type, &answer) && answer);
    CHECK(!nw_entry_sender(entry, &sender) && !nw_worker_reference(worker, &own));
    CHECK(!nw_reference_equal(sender, own, &answer) && answer);
    FAILS(nw_reader_recv(reader, 0, &entry), NW_MISUSE, "release it first");
    OK(nw_entry_release(entry));
    FAILS(nw_entry_release(entry), NW_MISUSE, "released");
    CHECK(!nw_payload_type_free(type) && !nw_payload_type_free(other) && !nw_pool_free(pool));
    CHECK(!nw_blob_free(blob) && !nw_reference_free(sender) && !nw_reader_close(reader));
}

static void a_reader_starts_at_a_position_or_a_time(void) {
    nw_writer *writer = open_writer("orders", NULL);
    nw_reader_options options = NW_OPTIONS(nw_reader_options);
    nw_reader *reader;
    uint64_t position;
    for (int64_t flag = 1; flag < 5; flag++) {
        OK(nw_writer_wait(writer, append(writer, flag), LONG_NS));
    }
    reader = open_reader(NW_START_POSITION, 3, NULL);
    CHECK(!nw_reader_position(reader, &position) && position == 3);
    CHECK(!nw_reader_end_at_opening(reader, &position) && position == 5);
    OK(nw_reader_recv(reader, LONG_NS, &entry));
    options.time_ns = entry->written_ns;
    OK(nw_reader_close(reader));
    FAILS(nw_reader_open("orders", &options, LONG_NS, &reader), NW_INVALID, "NW_START_TIME");
    options.start = NW_START_TIME;
    OK(nw_reader_open("orders", &options, LONG_NS, &reader));
    expect(reader, 3);
    CHECK(!nw_reader_close(reader) && !nw_writer_close(writer, 0));
    FAILS(nw_reader_open("nobody", NULL, 0, &reader), NW_NOT_FOUND, "nobody");
}

static void a_cursor_passes_only_what_is_finished(void) {
    nw_reader *reader = open_reader(NW_START_POSITION, 1, "risk");
    bool was_there;
    OK(nw_reader_recv(reader, LONG_NS, &entry));
    CHECK(!nw_entry_hold(entry) && !nw_entry_release(entry));
    expect(reader, 2);
    CHECK(saved_position(reader) == 1);
    CHECK(!nw_reader_finish_before(reader, 2) && saved_position(reader) == 2);
    CHECK(!nw_reader_finish_held(reader) && saved_position(reader) == 3);
    OK(nw_reader_recv(reader, LONG_NS, &entry));
    OK(nw_reader_close(reader));
    reader = open_reader(NW_START_END, 0, "risk");
    expect(reader, 3);
    CHECK(saved_position(reader) == 4);
    OK(nw_reader_close(reader));
    CHECK(!nw_journal_remove_cursor(NULL, "orders", "risk", LONG_NS, &was_there) && was_there);
}

static void descriptors_tell_of_confirmations_and_entries(void) {
    nw_writer *writer = open_writer("orders", NULL);
    nw_reader *reader = open_reader(NW_START_END, 0, NULL);
    nw_appended appended;
    int of_writer, of_reader;
    bool is_confirmed;
    CHECK(!nw_writer_descriptor(writer, &of_writer) && !nw_reader_descriptor(reader, &of_reader));
    signal_journal(running, SIGSTOP);
    OK(nw_writer_try_append(writer, "", NULL, 0, NULL, &appended));
    CHECK(!nw_writer_is_confirmed(writer, appended, &is_confirmed) && !is_confirmed);
    FAILS(nw_writer_wait(writer, appended, 1000), NW_TIMED_OUT, "confirmation");
    CHECK(!nw_writer_stop(writer) && nw_writer_flush(writer, LONG_NS) == NW_STOPPED);
    CHECK(!nw_reader_stop(reader) && nw_reader_recv(reader, LONG_NS, &entry) == NW_STOPPED);
    CHECK(!nw_writer_resume(writer) && !nw_reader_resume(reader) && kill(running, SIGCONT) == 0);
    while (confirmed(writer) < appended.number) {
        wait_until_readable(of_writer);
    }
    CHECK(!nw_writer_is_confirmed(writer, appended, &is_confirmed) && is_confirmed);
    while (nw_reader_recv(reader, 0, &entry) == NW_TIMED_OUT) {
        wait_until_readable(of_reader);
    }
    CHECK(entry->position == 5 && !nw_reader_close(reader) && !nw_writer_close(writer, LONG_NS));
}

static void a_full_disk_gives_the_first_number_that_was_refused(void) {
    nw_writer *writer = open_writer("orders", NULL);
    nw_appended refused;
    uint64_t first;
    OK(nw_writer_wait(writer, append(writer, 0), LONG_NS));
    OK(nw_writer_append(writer, "", large, sizeof large, NULL, &refused));
    CHECK(nw_writer_flush(writer, LONG_NS) == NW_NOT_APPENDED);
    CHECK(!nw_last_not_appended(&first) && first == 2);
    CHECK(append(writer, 0).number == 2 && !nw_writer_flush(writer, LONG_NS));
    FAILS(nw_writer_wait(writer, refused, LONG_NS), NW_NOT_APPENDED, "too large");
    OK(nw_writer_close(writer, LONG_NS));
}

static void a_killed_journal_loses_and_repeats_nothing(void) {
    nw_writer *writer = open_writer("orders", "desk"), *heir;
    nw_reader *reader = open_reader(NW_START_END, 0, NULL);
    const nw_gap *gap;
    int gaps = 0;
    for (int64_t flag = 0; flag < 3000; flag++) {
        const nw_appended appended = append(writer, flag);
        if (flag == 1000) {
            OK(nw_writer_wait(writer, appended, LONG_NS));
        } else if (flag == 2000) {
            signal_journal(running, SIGKILL);
        }
    }
    running = spawn_journal(folder_of("orders"));
    OK(nw_writer_flush(writer, LONG_NS));
    for (int64_t flag = 0; flag < 3000;) {
        const nw_status status = nw_reader_recv(reader, LONG_NS, &entry);
        if (status == NW_GAP) {
            CHECK(!nw_last_gap(reader, &gap) && strstr(gap->group, "news"));
            CHECK(gap->from_ns <= gap->to_ns && ++gaps == 1);
        } else {
            CHECK(status == NW_OK && entry->flag == flag++ && !nw_entry_release(entry));
        }
    }
    CHECK(gaps == 1 && nw_reader_recv(reader, 0, &entry) == NW_TIMED_OUT);
    heir = open_writer("orders", "desk");
    CHECK(confirmed(heir) == 3000 && append(heir, 0).number == 3001);
    CHECK(!nw_writer_close(heir, LONG_NS) && !nw_writer_close(writer, LONG_NS));
    OK(nw_reader_close(reader));
}

static void a_reader_is_told_what_was_removed(void) {
    nw_journal_options options = NW_OPTIONS(nw_journal_options);
    nw_reader_options from_zero = NW_OPTIONS(nw_reader_options);
    nw_journal *journal;
    nw_writer *writer;
    nw_reader *reader;
    uint64_t first, next;
    options.max_bytes = 32 << 10;
    options.sync_interval_ns = LONG_NS;
    OK(nw_journal_start("short", folder_of("short"), &options, &journal));
    writer = open_writer("short", NULL);
    for (int round = 0; round < 8; round++) {
        OK(nw_writer_append(writer, "", large, 16 << 10, NULL, NULL));
        OK(nw_writer_flush(writer, LONG_NS));
    }
    from_zero.start = NW_START_POSITION;
    OK(nw_reader_open("short", &from_zero, LONG_NS, &reader));
    FAILS(nw_last_removed(reader, &first, &next), NW_MISUSE, "NW_REMOVED");
    FAILS(nw_reader_recv(reader, LONG_NS, &entry), NW_REMOVED, "removed");
    CHECK(!nw_last_removed(reader, &first, &next) && first == 0 && next > 0 && next < 8);
    CHECK(!nw_reader_close(reader) && !nw_writer_close(writer, 0) && !nw_journal_close(journal));
}

static void a_folder_has_one_journal_and_is_sound_after_its_stop(void) {
    nw_journal *second;
    const nw_journal_info *info;
    FAILS(nw_journal_start("second", folder_of("orders"), NULL, &second), NW_JOURNAL, "another");
    CHECK(signal_journal(running, SIGTERM) == 0);
    OK(nw_journal_check(folder_of("orders"), &info));
    CHECK(info->first == 0 && info->next == 3009 && info->bytes > 0 && info->cursor_count == 0);
    OK(nw_journal_info_free(info));
    FAILS(nw_journal_check(folder_of("missing"), NULL), NW_JOURNAL, "missing");
}

int main(int count, char **arguments) {
    if (count == 2) {
        return serve(arguments[1]);
    }
    running = spawn_journal(folder_of("orders"));
    OK(nw_worker_open("desk", NULL, &worker));
    an_entry_has_all_that_was_appended();
    a_reader_starts_at_a_position_or_a_time();
    a_cursor_passes_only_what_is_finished();
    descriptors_tell_of_confirmations_and_entries();
    a_full_disk_gives_the_first_number_that_was_refused();
    a_killed_journal_loses_and_repeats_nothing();
    a_reader_is_told_what_was_removed();
    a_folder_has_one_journal_and_is_sound_after_its_stop();
    return nw_worker_close(worker);
}
