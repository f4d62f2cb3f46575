// A client of shared state.
#pragma once

#include "blob.hpp"
#include "names.hpp"
#include "types.hpp"

namespace nearwire {

// As nw_event, whose other fields `->` reaches.
class Event {
public:
    explicit Event(const nw_event *owned) noexcept : event_(owned) {}
    const nw_event *operator->() const noexcept { return event_.get(); }

    [[nodiscard]] nw_event_type type() const noexcept { return event_->event_type; }
    [[nodiscard]] bool has_write() const noexcept { return event_->topic != nullptr; }
    [[nodiscard]] std::string_view topic() const noexcept {
        return {event_->topic, event_->topic_bytes};
    }
    [[nodiscard]] std::string_view payload() const noexcept {
        return {static_cast<const char *>(event_->payload), event_->payload_bytes};
    }
    // False unless the value is a blob.
    [[nodiscard]] BlobView blob() const noexcept { return BlobView(event_->blob); }

    // All that the writer's declared type says. Null if it declared none.
    [[nodiscard]] TypeInfo type_info() const { return detail::info_of(event_->payload_type); }
    // A copy of the value. It throws NW_WRONG_TYPE as MessageView::as does.
    template <class T> [[nodiscard]] T as() const {
        T value{};
        detail::check(nw_event_read(event_.get(), payload_type<T>(), &value, sizeof value));
        return value;
    }

private:
    detail::Handle<const nw_event, nw_event_free> event_;
};

// A topic's value as an argument: bytes, a value of a declared type, bytes with their schema, or a
// blob.
struct Value {
    template <class Bytes,
              class = std::enable_if_t<std::is_convertible_v<const Bytes &, std::string_view> &&
                                       !std::is_convertible_v<const Bytes &, const char *>>>
    Value(const Bytes &payload) noexcept : bytes(payload) {}
    Value(const char *text) noexcept : bytes(text != nullptr ? text : "") {}
    template <class T, std::enable_if_t<detail::is_declared<T>, int> = 0>
    Value(const T &value)
        : bytes(reinterpret_cast<const char *>(std::addressof(value)), sizeof(T)),
          type(payload_type<T>()) {}
    Value(const Schema &schema, std::string_view payload) noexcept
        : bytes(payload), type(schema.get()) {}
    Value(BlobView value) : blob(value.get()) {
        if (!value) {
            throw Error(NW_INVALID, "the blob is null");
        }
    }

    std::string_view bytes;
    const nw_blob *blob = nullptr;
    const nw_payload_type *type = nullptr;
};

// As nw_state_options.
struct StateOptions {
    const Domain *domain = nullptr;
    std::vector<std::string> brokers{};
    std::vector<std::string> topics{};
    bool all_topics = false;
    bool manual_sync = false;
    std::size_t sync_attempts = 0;
    Duration probe_interval{};
    Duration timeout{};
    std::vector<std::string> patterns{};
};

// Any thread may use it.
class State {
public:
    explicit State(const StateOptions &options = {}) {
        const auto brokers = detail::c_strs(options.brokers);
        const auto topics = detail::c_strs(options.topics);
        const auto patterns = detail::c_strs(options.patterns);
        auto raw = detail::options<nw_state_options>();
        raw.domain = detail::or_null(options.domain);
        raw.brokers = brokers.data();
        raw.broker_count = brokers.size();
        raw.topics = topics.data();
        raw.topic_count = topics.size();
        raw.patterns = patterns.data();
        raw.pattern_count = patterns.size();
        raw.all_topics = options.all_topics ? 1 : 0;
        raw.manual_sync = options.manual_sync ? 1 : 0;
        raw.sync_attempts = options.sync_attempts;
        raw.probe_interval_ns = options.probe_interval.option();
        raw.timeout_ns = options.timeout.option();
        client_.reset(detail::get<nw_state *>(nw_state_open, &raw));
    }
    [[nodiscard]] nw_state *get() const noexcept { return client_.get(); }

    // Gives the write's sequence number.
    std::uint64_t dispatch(nw_kind kind, const Text &topic, const Value &value) {
        return detail::get<std::uint64_t>(nw_state_dispatch_typed, get(), kind, topic.get(),
                                          value.bytes.data(), value.bytes.size(), value.blob,
                                          value.type);
    }
    void set(const Text &topic, const Value &value, Duration timeout) {
        detail::check(nw_state_set_typed(get(), topic.get(), value.bytes.data(), value.bytes.size(),
                                         value.blob, value.type, timeout.get()));
    }
    // False, and nothing is written, unless the value is `expected` or, for nullopt, there is none.
    [[nodiscard]] bool compare_and_set(const Text &topic, std::optional<std::string_view> expected,
                                       const Value &value, Duration timeout) {
        const char *old = nullptr;
        if (expected) {
            // The data of an empty view may be null, which would stand for no value.
            old = expected->empty() ? "" : expected->data();
        }
        return detail::get<bool>(nw_state_compare_and_set, get(), topic.get(), old,
                                 expected ? expected->size() : 0, value.bytes.data(),
                                 value.bytes.size(), value.blob, value.type, timeout.get());
    }
    void erase(const Text &topic, Duration timeout) {
        detail::check(nw_state_delete(get(), topic.get(), timeout.get()));
    }
    // Nothing if the topic has no value.
    std::optional<Event> get(const Text &topic, Duration timeout) {
        const nw_event *event = nullptr;
        const bool is_there =
            detail::check_but(NW_NO_VALUE, nw_state_get(get(), topic.get(), timeout.get(), &event));
        return is_there ? std::optional<Event>(event) : std::nullopt;
    }
    void sync() { detail::check(nw_state_sync(get())); }
    // When it is readable, call `try_recv` until that gives nothing.
    int descriptor() { return detail::get<int>(nw_state_descriptor, get()); }
    std::optional<Event> try_recv(Duration timeout = {}) {
        const nw_event *event = nullptr;
        const bool is_there =
            detail::check_but(NW_TIMED_OUT, nw_state_recv(get(), timeout.get(), &event));
        return is_there ? std::optional<Event>(event) : std::nullopt;
    }

private:
    detail::Handle<nw_state, nw_state_close> client_;
};

} // namespace nearwire
