// The journal: messages kept on disk in one order, and read from any position.
#pragma once

#include <exception>
#include <map>

#include "worker.hpp"

namespace nearwire::journal {

// NW_NOT_APPENDED. No append from the number `first` on is stored.
class NotAppended : public Error {
public:
    NotAppended(const char *text, std::uint64_t first)
        : Error(NW_NOT_APPENDED, text), first_(first) {}
    [[nodiscard]] std::uint64_t first() const noexcept { return first_; }

private:
    std::uint64_t first_;
};

// NW_REMOVED. The reader has missed the positions from `first` up to `next`, where it goes on.
class Removed : public Error {
public:
    Removed(const char *text, std::uint64_t first, std::uint64_t next)
        : Error(NW_REMOVED, text), first_(first), next_(next) {}
    [[nodiscard]] std::uint64_t first() const noexcept { return first_; }
    [[nodiscard]] std::uint64_t next() const noexcept { return next_; }

private:
    std::uint64_t first_;
    std::uint64_t next_;
};

// NW_GAP, with the fields of nw_gap. The reader goes on.
class Gap : public Error {
public:
    Gap(const char *text, const nw_gap &gap)
        : Error(NW_GAP, text), group_(std::make_shared<std::string>(gap.group)), count_(gap.count),
          from_ns_(gap.from_ns), to_ns_(gap.to_ns) {}
    [[nodiscard]] const std::string &group() const noexcept { return *group_; }
    [[nodiscard]] std::uint64_t count() const noexcept { return count_; }
    [[nodiscard]] std::uint64_t from_ns() const noexcept { return from_ns_; }
    [[nodiscard]] std::uint64_t to_ns() const noexcept { return to_ns_; }

private:
    // Shared, so that copying the exception cannot throw.
    std::shared_ptr<const std::string> group_;
    std::uint64_t count_;
    std::uint64_t from_ns_;
    std::uint64_t to_ns_;
};

// As nw_journal_options.
struct JournalOptions {
    const Domain *domain = nullptr;
    std::vector<std::string> groups{};
    std::vector<std::string> patterns{};
    std::uint64_t max_bytes = 0;
    Duration max_age{};
    Duration sync_interval{};
};

// A running journal. Destroying it stops it in good order.
class Journal {
public:
    Journal(const Text &name, const std::string &folder, const JournalOptions &options = {}) {
        const auto groups = detail::c_strs(options.groups);
        const auto patterns = detail::c_strs(options.patterns);
        auto raw = detail::options<nw_journal_options>();
        raw.domain = detail::or_null(options.domain);
        raw.groups = groups.data();
        raw.group_count = groups.size();
        raw.patterns = patterns.data();
        raw.pattern_count = patterns.size();
        raw.max_bytes = options.max_bytes;
        raw.max_age_ns = options.max_age.option();
        raw.sync_interval_ns = options.sync_interval.option();
        journal_.reset(
            detail::get<nw_journal *>(nw_journal_start, name.get(), detail::c_str(folder), &raw));
    }
    [[nodiscard]] nw_journal *get() const noexcept { return journal_.get(); }

    [[nodiscard]] ReferenceView reference() const {
        return ReferenceView(detail::get<const nw_reference *>(nw_journal_reference, get()));
    }
    // From any thread, or a signal handler.
    void stop() const noexcept { nw_journal_stop(get()); }
    void wait() { detail::check(nw_journal_wait(get())); }
    // After this, it holds nothing.
    void close() { detail::check(nw_journal_close(journal_.release())); }

private:
    detail::Handle<nw_journal, nw_journal_close> journal_;
};

// As nw_writer_options.
struct WriterOptions {
    std::string name{};
    Duration append_timeout{};
};

using Appended = nw_appended;

// One thread at a time may use it. Destroying it waits for no confirmation, so close it.
class Writer {
public:
    Writer(Worker &worker, const Text &journal, Duration timeout,
           const WriterOptions &options = {}) {
        auto raw = detail::options<nw_writer_options>();
        raw.name = detail::c_str_or_null(options.name);
        raw.append_timeout_ns = options.append_timeout.option();
        writer_.reset(detail::get<nw_writer *>(nw_writer_open, worker.get(), journal.get(), &raw,
                                               timeout.get()));
    }
    [[nodiscard]] nw_writer *get() const noexcept { return writer_.get(); }

    Appended append(const Envelope &envelope, const Payload &payload = {}) {
        Appended appended{};
        check(envelope.with(payload, [&](auto... message) {
            return nw_writer_append(get(), message..., &appended);
        }));
        return appended;
    }
    // Gives nothing, where `append` would wait for room.
    [[nodiscard]] std::optional<Appended> try_append(const Envelope &envelope,
                                                     const Payload &payload = {}) {
        Appended appended{};
        const nw_status status = envelope.with(payload, [&](auto... message) {
            return nw_writer_try_append(get(), message..., &appended);
        });
        if (status == NW_FULL) {
            return std::nullopt;
        }
        check(status);
        return appended;
    }
    void wait(Appended appended, Duration timeout) {
        check(nw_writer_wait(get(), appended, timeout.get()));
    }
    [[nodiscard]] bool is_confirmed(Appended appended) {
        bool answer = false;
        check(nw_writer_is_confirmed(get(), appended, &answer));
        return answer;
    }
    void flush(Duration timeout) { check(nw_writer_flush(get(), timeout.get())); }
    std::uint64_t confirmed() { return detail::get<std::uint64_t>(nw_writer_confirmed, get()); }
    // When it is readable, call `confirmed`, and then see to all that waits.
    int descriptor() { return detail::get<int>(nw_writer_descriptor, get()); }
    // From any thread, or a signal handler.
    void stop() const noexcept { nw_writer_stop(get()); }
    void resume() const { detail::check(nw_writer_resume(get())); }
    // Flushes. After this it holds nothing, even if it throws.
    void close(Duration timeout) { check(nw_writer_close(writer_.release(), timeout.get())); }

private:
    static void check(nw_status status) {
        if (status == NW_NOT_APPENDED) {
            throw NotAppended(nw_last_error(), detail::get<std::uint64_t>(nw_last_not_appended));
        }
        detail::check(status);
    }

    struct Closer {
        void operator()(nw_writer *writer) const noexcept { nw_writer_close(writer, 0); }
    };
    std::unique_ptr<nw_writer, Closer> writer_;
};

// As nw_entry. It must be destroyed before the next use of its reader, and before that one's end.
// Destroying it finishes it, unless it is held. An exception that destroys it holds it.
class Entry {
public:
    explicit Entry(const nw_entry *lent) noexcept
        : entry_(lent, Releaser{std::uncaught_exceptions()}) {}
    [[nodiscard]] const nw_entry *get() const noexcept { return entry_.get(); }

    [[nodiscard]] std::uint64_t position() const noexcept { return entry_->position; }
    [[nodiscard]] std::string_view action() const noexcept {
        return {entry_->action, entry_->action_bytes};
    }
    [[nodiscard]] std::string_view payload() const noexcept {
        return {static_cast<const char *>(entry_->payload), entry_->payload_bytes};
    }
    [[nodiscard]] std::int64_t flag() const noexcept { return entry_->flag; }
    [[nodiscard]] std::size_t blob_count() const noexcept { return entry_->blob_count; }
    [[nodiscard]] std::string_view blob(std::size_t index) const {
        if (index >= blob_count()) {
            throw Error(NW_INVALID, "the entry has no blob with that index");
        }
        const nw_entry_blob &found = entry_->blobs[index];
        return {static_cast<const char *>(found.bytes), found.size_bytes};
    }
    [[nodiscard]] std::string_view sender_name() const noexcept { return entry_->sender_name; }
    // False if the sender ran a release with another layout.
    [[nodiscard]] Reference sender() const { return detail::reference(nw_entry_sender, get()); }
    // Empty unless it was published.
    [[nodiscard]] std::string_view group() const noexcept {
        return entry_->group != nullptr ? entry_->group : "";
    }
    [[nodiscard]] std::uint64_t number() const noexcept { return entry_->number; }
    [[nodiscard]] std::uint64_t sent_ns() const noexcept { return entry_->sent_ns; }
    [[nodiscard]] std::uint64_t written_ns() const noexcept { return entry_->written_ns; }

    // As nw_entry_hold.
    void hold() const { detail::check(nw_entry_hold(get())); }

    // These are as MessageView's, but `as` gives a copy.
    [[nodiscard]] TypeInfo type_info() const { return detail::info_of(entry_->payload_type); }
    [[nodiscard]] bool is(const Schema &schema) const {
        return detail::get<bool>(nw_entry_is, get(), schema.get());
    }
    template <class T> [[nodiscard]] bool is() const {
        return detail::get<bool>(nw_entry_is, get(), payload_type<T>());
    }
    template <class T> [[nodiscard]] T as() const {
        T value{};
        detail::check(nw_entry_read(get(), payload_type<T>(), &value, sizeof value));
        return value;
    }

private:
    struct Releaser {
        // How many exceptions were under way when the entry was received.
        int exceptions;
        void operator()(const nw_entry *entry) const noexcept {
            if (std::uncaught_exceptions() > exceptions) {
                nw_entry_hold(entry);
            }
            nw_entry_release(entry);
        }
    };
    std::unique_ptr<const nw_entry, Releaser> entry_;
};

// Where a reader begins, unless its cursor says so.
struct Start {
    static Start beginning() noexcept { return {}; }
    static Start end() noexcept { return {NW_START_END}; }
    static Start at(std::uint64_t position) noexcept { return {NW_START_POSITION, position}; }
    static Start at(std::chrono::system_clock::time_point time) noexcept {
        // A time past 290 years gives NW_FOREVER, which as a number is the latest of all.
        const std::int64_t since_1970_ns = Duration(time.time_since_epoch()).get();
        return {NW_START_TIME, 0, static_cast<std::uint64_t>(since_1970_ns)};
    }

    nw_start kind = NW_START_BEGINNING;
    std::uint64_t position = 0;
    std::uint64_t time_ns = 0;
};

// As nw_reader_options.
struct ReaderOptions {
    std::string cursor{};
    Start start{};
    bool hold = false;
    const Domain *domain = nullptr;
};

// One thread at a time may use it.
class Reader {
public:
    Reader(const Text &journal, Duration timeout, const ReaderOptions &options = {}) {
        auto raw = detail::options<nw_reader_options>();
        raw.domain = detail::or_null(options.domain);
        raw.cursor = detail::c_str_or_null(options.cursor);
        raw.start = options.start.kind;
        raw.position = options.start.position;
        raw.time_ns = options.start.time_ns;
        raw.hold = options.hold ? 1 : 0;
        reader_.reset(detail::get<nw_reader *>(nw_reader_open, journal.get(), &raw, timeout.get()));
    }
    [[nodiscard]] nw_reader *get() const noexcept { return reader_.get(); }

    // It throws the notices Removed and Gap, after which it goes on.
    Entry recv(Duration timeout = forever) {
        const nw_entry *entry = nullptr;
        check(nw_reader_recv(get(), timeout.get(), &entry));
        return Entry(entry);
    }
    // Gives nothing if the time is up, whether or not the journal is there.
    std::optional<Entry> try_recv(Duration timeout = {}) {
        const nw_entry *entry = nullptr;
        const nw_status status = nw_reader_recv(get(), timeout.get(), &entry);
        if (status == NW_TIMED_OUT || status == NW_NOT_FOUND) {
            return std::nullopt;
        }
        check(status);
        return Entry(entry);
    }
    std::uint64_t position() { return detail::get<std::uint64_t>(nw_reader_position, get()); }
    std::uint64_t end_at_opening() {
        return detail::get<std::uint64_t>(nw_reader_end_at_opening, get());
    }
    void finish_held() { check(nw_reader_finish_held(get())); }
    void finish_before(std::uint64_t position) { check(nw_reader_finish_before(get(), position)); }
    void save_cursor(Duration timeout) { check(nw_reader_save_cursor(get(), timeout.get())); }
    // Before each wait, call `try_recv` until that gives nothing.
    int descriptor() { return detail::get<int>(nw_reader_descriptor, get()); }
    // From any thread, or a signal handler.
    void stop() const noexcept { nw_reader_stop(get()); }
    void resume() const { check(nw_reader_resume(get())); }

private:
    void check(nw_status status) const {
        if (status == NW_REMOVED) {
            std::uint64_t first = 0;
            const auto next = detail::get<std::uint64_t>(nw_last_removed, get(), &first);
            throw Removed(nw_last_error(), first, next);
        }
        if (status == NW_GAP) {
            throw Gap(nw_last_error(), *detail::get<const nw_gap *>(nw_last_gap, get()));
        }
        detail::check(status);
    }

    detail::Handle<nw_reader, nw_reader_close> reader_;
};

// As nw_journal_info.
struct Info {
    explicit Info(const nw_journal_info *owned)
        : first(owned->first), next(owned->next), bytes(owned->bytes) {
        const detail::Handle<const nw_journal_info, nw_journal_info_free> view(owned);
        for (std::size_t index = 0; index < view->cursor_count; ++index) {
            cursors.emplace(view->cursors[index]->name, view->cursors[index]->position);
        }
    }

    std::uint64_t first;
    std::uint64_t next;
    std::uint64_t bytes;
    std::map<std::string, std::uint64_t> cursors;
};

// As nw_journal_get_info.
inline Info info(const Text &journal, Duration timeout, const Domain *domain = nullptr) {
    return Info(detail::get<const nw_journal_info *>(nw_journal_get_info, detail::or_null(domain),
                                                     journal.get(), timeout.get()));
}

// As nw_journal_remove_cursor. False if there was no such cursor.
inline bool remove_cursor(const Text &journal, const Text &cursor, Duration timeout,
                          const Domain *domain = nullptr) {
    return detail::get<bool>(nw_journal_remove_cursor, detail::or_null(domain), journal.get(),
                             cursor.get(), timeout.get());
}

// As nw_journal_check.
inline Info check(const std::string &folder) {
    return Info(detail::get<const nw_journal_info *>(nw_journal_check, detail::c_str(folder)));
}

} // namespace nearwire::journal
