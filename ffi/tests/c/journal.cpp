// What nearwire.hpp adds to the C functions of the journal.

#include <nearwire.hpp>

#include "journal_process.h"

using namespace nearwire;
using namespace nearwire::journal;
using namespace std::chrono_literals;

struct Order {
    double price;
};
NEARWIRE_TYPE(Order, "Order", price);

static pid_t running;

// Gives what `work` throws.
template <class Thrown, class Work> static Thrown caught(Work work) {
    try {
        work();
    } catch (const Thrown &thrown) {
        return thrown;
    }
    abort();
}

static void an_entry_has_all_that_was_appended_or_published(Worker &worker) {
    Writer writer(worker, "orders", 60s);
    BlobMut draft = worker.pool().allocate(1);
    *draft.data() = 'b';
    const Appended appended = writer.append(Envelope("buy").flag(7).blob(draft.freeze()), Order{2});
    writer.wait(appended, 60s);
    CHECK(writer.is_confirmed(appended) && writer.confirmed() == 1);
    Reader reader("orders", 60s, {"", Start::at(std::chrono::system_clock::now() - 1h)});
    {
        const Entry entry = reader.recv();
        CHECK(entry.position() == 0 && entry.action() == "buy" && entry.flag() == 7);
        CHECK(entry.is<Order>() && entry.as<Order>().price == 2 && entry.blob(0) == "b");
        CHECK(entry.sender() == worker.reference() && entry.group().empty());
        THROWS(entry.blob(1), NW_INVALID, "index");
    }
    CHECK(!reader.try_recv() && reader.position() == reader.end_at_opening());
    Publisher publisher = worker.publisher("news/world");
    publisher.publish("headline", "text");
    const Entry entry = reader.recv(60s);
    CHECK(entry.group() == "news/world@local" && entry.payload() == "text" && !entry.is<Order>());
}

static void an_exception_leaves_its_entry_unfinished() {
    Reader reader("orders", 60s, {"risk"});
    CHECK(reader.recv().position() == 0);
    caught<int>([&] {
        const Entry entry = reader.recv();
        throw 1;
    });
    reader.save_cursor(60s);
    CHECK(info("orders", 60s).cursors.at("risk") == 1);
    reader.finish_held();
    reader.save_cursor(60s);
    CHECK(check(folder_of("orders")).cursors.at("risk") == 2);
}

static void a_refusal_has_its_first_number(Worker &worker) {
    Writer writer(worker, "orders", 60s);
    writer.wait(writer.append("small"), 60s);
    writer.append("large", std::string(DISK_BYTES + 1, 'x'));
    const auto refusal = caught<NotAppended>([&] { writer.close(60s); });
    CHECK(refusal.first() == 2 && strstr(refusal.what(), "too large") && writer.get() == nullptr);
}

static void a_writer_and_a_reader_outlive_their_journal(Worker &worker) {
    Writer writer(worker, "orders", 60s, {"desk"});
    Reader reader("orders", 60s, {"", Start::end()});
    writer.wait(writer.append("before"), 60s);
    signal_journal(running, SIGKILL);
    writer.append("meanwhile");
    running = spawn_journal(folder_of("orders"));
    writer.close(60s);
    CHECK(reader.recv(60s).action() == "before");
    const auto gap = caught<Gap>([&] { reader.recv(60s); });
    CHECK(gap.group().rfind("news/*", 0) == 0 && gap.count() == 0 && gap.to_ns() > 0);
    CHECK(reader.recv(60s).action() == "meanwhile");
    CHECK(!reader.try_recv(1ms));
    CHECK(Writer(worker, "orders", 60s, {"desk"}).confirmed() == 2);
}

static void appends_to_a_journal_that_is_away_run_out_of_room(Worker &worker) {
    Writer writer(worker, "orders", 60s, {"", 1ms});
    signal_journal(running, SIGKILL);
    const Blob blob = worker.pool().allocate(16 << 20).freeze();
    int count = 0;
    while (writer.try_append(Envelope("").blob(blob))) {
        ++count;
    }
    CHECK(count == 4);
    THROWS(writer.append(""), NW_NOT_FOUND, "orders");
}

static void a_held_reader_does_not_pass_what_was_removed(Worker &worker) {
    JournalOptions options;
    options.max_bytes = 32 << 10;
    Journal journal("short", folder_of("short"), options);
    Writer writer(worker, "short", 60s);
    for (int round = 0; round < 8; ++round) {
        writer.wait(writer.append("", std::string(16 << 10, 'x')), 60s);
    }
    {
        Reader reader("short", 60s, {"late", Start::at(0), true});
        const auto removed = caught<Removed>([&] { reader.recv(60s); });
        CHECK(removed.first() == 0 && removed.next() == reader.position());
        reader.save_cursor(60s);
        CHECK(info("short", 60s).cursors.at("late") == 0);
    }
    CHECK(remove_cursor("short", "late", 60s) && journal.reference().address() == "short@local");
    journal.stop();
    journal.wait();
    journal.close();
}

int main(int count, char **arguments) {
    if (count == 2) {
        JournalOptions options;
        options.patterns = {"news/*"};
        Journal("orders", arguments[1], options).wait();
        return 1;
    }
    running = spawn_journal(folder_of("orders"));
    Worker worker = Worker::unnamed();
    an_entry_has_all_that_was_appended_or_published(worker);
    an_exception_leaves_its_entry_unfinished();
    a_refusal_has_its_first_number(worker);
    a_writer_and_a_reader_outlive_their_journal(worker);
    appends_to_a_journal_that_is_away_run_out_of_room(worker);
    a_held_reader_does_not_pass_what_was_removed(worker);
}
