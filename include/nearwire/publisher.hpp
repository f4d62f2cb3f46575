// One to many.
#pragma once

#include <new>

#include "message.hpp"

namespace nearwire {

// As nw_publisher_options.
struct PublisherOptions {
    std::uint32_t history = 0;
    nw_when_full when_full = NW_WHEN_FULL_WAIT;
    Duration timeout{};
    bool keep_latest = false;
};

// The place of a publication's payload, as a T or as bytes. Destroying it publishes nothing, and
// must come before its publisher's next use and its end.
template <class T> class Publication {
public:
    [[nodiscard]] T *data() const noexcept { return data_; }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    T &operator*() const noexcept { return *data_; }
    T *operator->() const noexcept { return data_; }

    // Gives how many it reached.
    std::size_t commit() { return commit(size_); }
    std::size_t commit(std::size_t bytes) {
        const auto reached = detail::get<std::size_t>(nw_publisher_commit, publisher_.get(), bytes);
        static_cast<void>(publisher_.release());
        return reached;
    }

private:
    friend class Publisher;
    Publication(nw_publisher *publisher, void *data, std::size_t size) noexcept
        : publisher_(publisher), data_(static_cast<T *>(data)), size_(size) {}

    detail::Handle<nw_publisher, nw_publisher_cancel> publisher_;
    T *data_;
    std::size_t size_;
};

// While it lives, a publisher puts off waking its subscribers: see nw_publisher_batch_begin. It
// must be destroyed after any Publication, and before its publisher.
class PublisherBatch {
private:
    friend class Publisher;
    explicit PublisherBatch(nw_publisher *publisher) noexcept : publisher_(publisher) {}

    detail::Handle<nw_publisher, nw_publisher_batch_end> publisher_;
};

// Sends each message to all who subscribe to one group. It comes from Worker::publisher.
class Publisher {
public:
    explicit Publisher(nw_publisher *owned) noexcept : publisher_(owned) {}
    [[nodiscard]] nw_publisher *get() const noexcept { return publisher_.get(); }

    // Gives how many it reached.
    std::size_t publish(const Envelope &envelope, const Payload &payload = {}) {
        std::size_t reached = 0;
        detail::check(envelope.with(
            payload, [&](auto... message) { return nw_publish(get(), message..., &reached); }));
        return reached;
    }
    template <class A, detail::IfAction<A> = 0>
    std::size_t publish(const A &action, const Payload &payload = {}) {
        std::size_t reached = 0;
        detail::check(detail::with(action, payload, [&](auto... message) {
            return nw_publish_action(get(), message..., &reached);
        }));
        return reached;
    }
    [[nodiscard]] Publication<char> reserve(const Envelope &envelope, std::size_t bytes) {
        return {get(), place(envelope, Payload(nullptr, bytes)), bytes};
    }
    template <class A, detail::IfAction<A> = 0>
    [[nodiscard]] Publication<char> reserve(const A &action, std::size_t bytes) {
        return {get(), place(action, Payload(nullptr, bytes)), bytes};
    }
    // A value that is built in place. Set each field that has no initialiser.
    template <class T> [[nodiscard]] Publication<T> reserve(const Envelope &envelope) {
        return build<T>(place(envelope, detail::shape_of<T>()));
    }
    template <class T, class A, detail::IfAction<A> = 0>
    [[nodiscard]] Publication<T> reserve(const A &action) {
        return build<T>(place(action, detail::shape_of<T>()));
    }
    [[nodiscard]] PublisherBatch batch() {
        detail::check(nw_publisher_batch_begin(get()));
        return PublisherBatch(get());
    }
    void prepare(nw_priority priority = NW_PRIORITY_NORMAL) {
        detail::check(nw_publisher_prepare(get(), priority));
    }
    std::size_t wait_for_subscribers(std::size_t least, Duration timeout = forever) {
        return detail::get<std::size_t>(nw_publisher_wait, get(), least, timeout.get());
    }
    std::size_t subscribers() { return wait_for_subscribers(0); }
    std::uint64_t dropped() { return detail::get<std::uint64_t>(nw_publisher_dropped, get()); }

    // These four concern the group's queues: see nw_publisher_wait_for_queues.
    std::size_t unfinished() { return detail::get<std::size_t>(nw_publisher_unfinished, get()); }
    std::uint64_t set_aside() { return detail::get<std::uint64_t>(nw_publisher_set_aside, get()); }
    void wait_for_queues(Duration timeout = forever) {
        detail::check(nw_publisher_wait_for_queues(get(), timeout.get()));
    }
    // Waits for the queues, and closes the publisher whatever comes of that.
    void close(Duration timeout = forever) { Publisher(std::move(*this)).wait_for_queues(timeout); }

private:
    void *place(const Envelope &envelope, const Payload &shape) {
        void *data = nullptr;
        detail::check(envelope.with(shape, [&](const char *action, const void *, std::size_t bytes,
                                               const nw_send_options *options) {
            return nw_publisher_reserve(get(), action, bytes, options, &data);
        }));
        return data;
    }

    void *place(const Action &action, const Payload &shape) {
        void *data = nullptr;
        detail::check(detail::with(action, shape,
                                   [&](const nw_action *handle, const void *, std::size_t bytes,
                                       const nw_send_options *options) {
                                       return nw_publisher_reserve_action(get(), handle, bytes,
                                                                          options, &data);
                                   }));
        return data;
    }

    template <class T> Publication<T> build(void *data) {
        Publication<T> publication(get(), data, sizeof(T));
        publication.data_ = new (data) T;
        return publication;
    }

    detail::Handle<nw_publisher, nw_publisher_close> publisher_;
};

} // namespace nearwire
