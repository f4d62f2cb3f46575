// Messages, going out and coming in.
#pragma once

#include <type_traits>

#include "array.hpp"
#include "names.hpp"
#include "types.hpp"

namespace nearwire {

// A payload as an argument: bytes, text, a value of a declared type, or bytes with their schema.
struct Payload {
    Payload() noexcept = default;
    Payload(const void *start, std::size_t bytes) noexcept : data(start), size(bytes) {}
    Payload(std::string_view text) noexcept : Payload(text.data(), text.size()) {}
    Payload(const std::string &text) noexcept : Payload(text.data(), text.size()) {}
    Payload(const char *text) noexcept : Payload(std::string_view(text != nullptr ? text : "")) {}
    template <class T, class = decltype(Typed<T>::name)>
    Payload(const T &value)
        : data(std::addressof(value)), size(sizeof(T)), type(payload_type<T>()) {}
    Payload(const Schema &schema, std::string_view bytes) noexcept
        : data(bytes.data()), size(bytes.size()), type(schema.get()) {}

    const void *data = nullptr;
    std::size_t size = 0;
    const nw_payload_type *type = nullptr;
};

// A handle for an action, made once, for any worker or publisher on any thread. In place of an
// Envelope, and with a reference as the target, it is the fastest way to send.
class Action {
public:
    explicit Action(const Text &text)
        : action_(detail::get<nw_action *>(nw_action_new, text.get())), text_(text.get()) {}
    [[nodiscard]] const nw_action *get() const noexcept { return action_.get(); }
    [[nodiscard]] const std::string &text() const noexcept { return text_; }

private:
    detail::Handle<nw_action, nw_action_free> action_;
    std::string text_;
};

namespace detail {

// Keeps an overload for an Action from taking a braced Envelope.
template <class T> using IfAction = std::enable_if_t<std::is_same_v<T, Action>, int>;

// As Envelope::with, for the functions that take an action's handle.
template <class Send> nw_status with(const Action &action, const Payload &payload, Send send) {
    if (payload.type == nullptr) {
        return send(action.get(), payload.data, payload.size, nullptr);
    }
    auto typed = options<nw_send_options>();
    typed.payload_type = payload.type;
    return send(action.get(), payload.data, payload.size, &typed);
}

// The size and the declared type of a T that is yet to be built.
template <class T> Payload shape_of() {
    Payload shape(nullptr, sizeof(T));
    shape.type = payload_type<T>();
    return shape;
}

} // namespace detail

// What a message says besides its payload, as an argument. An action alone converts to it:
//     worker.send("arm", Envelope("halt").flag(7).priority(NW_PRIORITY_URGENT));
// It borrows its action and its blobs.
class Envelope {
public:
    template <class Name, class = std::enable_if_t<std::is_constructible_v<Text, const Name &>>>
    Envelope(const Name &action) : action_(action) {}
    Envelope(const Action &action) noexcept : action_(action.text().c_str()) {}

    Envelope &flag(std::int64_t flag) noexcept {
        change().flag = flag;
        return *this;
    }
    Envelope &priority(nw_priority priority) noexcept {
        change().priority = priority;
        return *this;
    }
    // For Worker::send and Worker::reserve, as is `timeout`.
    Envelope &when_full(nw_when_full when_full) noexcept {
        change().when_full = when_full;
        return *this;
    }
    Envelope &timeout(Duration timeout) noexcept {
        change().timeout_ns = timeout.option();
        return *this;
    }
    // Attaches one more blob. The first takes no allocation.
    Envelope &blob(BlobView blob) {
        if (options_.blob_count == 0) {
            first_ = blob.get();
        } else {
            all_.resize(options_.blob_count, first_);
            all_.push_back(blob.get());
        }
        change().blobs = all_.empty() ? &first_ : all_.data();
        ++options_.blob_count;
        return *this;
    }

    // Attaches a blob, and keeps it.
    Envelope &blob(Blob &&owned) { return blob(BlobView(owned_.emplace_back(std::move(owned)))); }

    // Calls `send(action, data, size, options)`, as the functions of nearwire.h take them.
    template <class Send> nw_status with(const Payload &payload, Send send) const {
        if (!is_changed_ && payload.type == nullptr) {
            return send(action_.get(), payload.data, payload.size, nullptr);
        }
        nw_send_options options = options_;
        options.payload_type = payload.type;
        return send(action_.get(), payload.data, payload.size, &options);
    }

private:
    nw_send_options &change() noexcept {
        is_changed_ = true;
        return options_;
    }

    Text action_;
    nw_send_options options_ = detail::options<nw_send_options>();
    bool is_changed_ = false;
    const nw_blob *first_ = nullptr;
    std::vector<const nw_blob *> all_;
    std::vector<Blob> owned_;
};

// Who waits for the answer to a call.
class CallerView {
public:
    explicit CallerView(const nw_caller *caller) noexcept : caller_(caller) {}
    [[nodiscard]] const nw_caller *get() const noexcept { return caller_; }
    explicit operator bool() const noexcept { return caller_ != nullptr; }
    [[nodiscard]] detail::Owner<CallerView, nw_caller_free> clone() const;

private:
    const nw_caller *caller_;
};

using Caller = detail::Owner<CallerView, nw_caller_free>;

inline Caller CallerView::clone() const {
    return Caller(detail::get<nw_caller *>(nw_caller_clone, caller_));
}

// For Worker::finish. Destroying it does not finish its message.
using Receipt = detail::Handle<nw_receipt, nw_receipt_free>;

// As nw_message.
class MessageView {
public:
    explicit MessageView(const nw_message *message) noexcept : message_(message) {}
    [[nodiscard]] const nw_message *get() const noexcept { return message_; }

    [[nodiscard]] std::string_view action() const noexcept {
        return {message_->action, message_->action_bytes};
    }
    [[nodiscard]] std::string_view payload() const noexcept {
        return {static_cast<const char *>(message_->payload), message_->payload_bytes};
    }
    [[nodiscard]] std::int64_t flag() const noexcept { return message_->flag; }
    [[nodiscard]] nw_priority priority() const noexcept { return message_->priority; }
    [[nodiscard]] std::uint64_t sequence() const noexcept { return message_->sequence; }
    [[nodiscard]] ReferenceView sender() const noexcept { return ReferenceView(message_->sender); }
    // False unless it is a call.
    [[nodiscard]] CallerView caller() const noexcept { return CallerView(message_->caller); }
    // Empty unless it was published.
    [[nodiscard]] std::string_view group() const noexcept {
        return message_->group != nullptr ? message_->group : "";
    }
    [[nodiscard]] std::uint64_t missed() const noexcept { return message_->missed; }
    [[nodiscard]] std::size_t blob_count() const noexcept { return message_->blob_count; }
    [[nodiscard]] BlobView blob(std::size_t index) const {
        return BlobView(detail::get<const nw_blob *>(nw_message_blob, message_, index));
    }

    // As nw_message_postmark, and its fields.
    [[nodiscard]] nw_postmark postmark() const {
        return detail::get<nw_postmark>(nw_message_postmark, message_);
    }
    [[nodiscard]] std::uint64_t published() const { return postmark().published; }
    [[nodiscard]] std::uint64_t sent_ns() const { return postmark().sent_ns; }
    [[nodiscard]] bool is_history() const { return postmark().is_history; }
    [[nodiscard]] bool is_redelivered() const { return postmark().is_redelivered; }

    // As nw_message_hold.
    [[nodiscard]] Receipt hold() const {
        return Receipt(detail::get<nw_receipt *>(nw_message_hold, message_));
    }

    // All that the sender's declared type says. Null if it declared none.
    [[nodiscard]] TypeInfo type_info() const {
        return detail::info_of(detail::get<const nw_payload_type *>(nw_message_type, message_));
    }
    // Whether the sender declared a schema with this name and encoding.
    [[nodiscard]] bool is(const Schema &schema) const {
        return detail::get<bool>(nw_message_is, message_, schema.get());
    }
    // Whether the sender declared this type, or one that adds fields at its end.
    template <class T> [[nodiscard]] bool is() const {
        return detail::get<bool>(nw_message_is, message_, payload_type<T>());
    }
    // The payload where it lies. It throws NW_WRONG_TYPE, naming both, unless it `is` one.
    template <class T> [[nodiscard]] const T &as() const {
        detail::check(nw_message_check(message_, payload_type<T>()));
        return *static_cast<const T *>(message_->payload);
    }

private:
    const nw_message *message_;
};

// One from Worker::recv must be destroyed before the next receive, and before its worker. One from
// Worker::call_in_place must be destroyed before the next use of the sending half.
class Message : public detail::Owner<MessageView, nw_message_release> {
public:
    using Owner::Owner;
    template <class T> [[nodiscard]] const T &as() const & { return MessageView::as<T>(); }
    // A copy, because the message is about to go.
    template <class T> [[nodiscard]] T as() const && { return MessageView::as<T>(); }
};

// As nw_subscribe_options.
struct SubscribeOptions {
    std::string filter{};
    std::size_t lossy_depth = 0;
    Duration timeout{};
    std::string queue{};
    std::size_t prefetch = 0;
    bool latest = false;
};

namespace detail {
inline nw_subscribe_options convert(const SubscribeOptions &from) {
    auto to = options<nw_subscribe_options>();
    to.filter = c_str_or_null(from.filter);
    to.lossy_depth = from.lossy_depth;
    to.latest = from.latest ? 1 : 0;
    to.queue = c_str_or_null(from.queue);
    to.prefetch = from.prefetch;
    to.timeout_ns = from.timeout.option();
    return to;
}
} // namespace detail

} // namespace nearwire
