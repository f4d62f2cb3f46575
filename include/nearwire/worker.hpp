// A party to messages.
#pragma once

#include <new>

#include "publisher.hpp"

namespace nearwire {

// What became of a send that did not throw.
class Sent {
public:
    explicit Sent(std::uint64_t sequence) noexcept : sequence_(sequence) {}
    // The message's number among those to its receiver at its priority, from 1. See Progress.
    [[nodiscard]] std::uint64_t sequence() const noexcept { return sequence_; }
    // False if the message was dropped, as NW_WHEN_FULL_DROP asks.
    operator bool() const noexcept { return sequence_ != 0; }

private:
    std::uint64_t sequence_;
};

// The place of a payload in a ring, as a T or as bytes. Destroying it sends nothing, and must come
// before its worker's next send and its end.
template <class T> class Slot {
public:
    [[nodiscard]] T *data() const noexcept { return data_; }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    T &operator*() const noexcept { return *data_; }
    T *operator->() const noexcept { return data_; }

    Sent commit() { return commit(size_); }
    Sent commit(std::size_t bytes) {
        detail::check(nw_commit(worker_.get(), bytes));
        static_cast<void>(worker_.release());
        return Sent(*sequence_);
    }

private:
    friend class Worker;
    Slot(nw_worker *worker, const std::uint64_t *sequence, void *data, std::size_t size) noexcept
        : worker_(worker), sequence_(sequence), data_(static_cast<T *>(data)), size_(size) {}

    detail::Handle<nw_worker, nw_cancel> worker_;
    const std::uint64_t *sequence_;
    T *data_;
    std::size_t size_;
};

// While it lives, sends to one receiver put off waking it: see nw_batch_begin. It must be destroyed
// after any Slot or reply in place, and before its worker.
class Batch {
private:
    friend class Worker;
    explicit Batch(nw_worker *worker) noexcept : worker_(worker) {}

    detail::Handle<nw_worker, nw_batch_end> worker_;
};

// As nw_worker_options.
struct WorkerOptions {
    const Domain *domain = nullptr;
    std::size_t ring_bytes = 0;
    nw_placement placement = NW_PLACEMENT_DEFAULT;
    std::uint32_t node = 0;
    nw_wait wait = NW_WAIT_SPIN_THEN_SLEEP;
    bool huge_pages = false;
    bool send_times = false;
};

// One thread at a time may receive on it, while one other sends.
class Worker {
public:
    explicit Worker(const Text &name, const WorkerOptions &options = {}) {
        auto raw = detail::options<nw_worker_options>();
        raw.domain = detail::or_null(options.domain);
        raw.ring_bytes = options.ring_bytes;
        raw.placement = options.placement;
        raw.node = options.node;
        raw.wait = options.wait;
        raw.huge_pages = options.huge_pages ? 1 : 0;
        raw.send_times = options.send_times ? 1 : 0;
        worker_.reset(detail::get<nw_worker *>(nw_worker_open, name.get(), &raw));
        sequence_ = detail::get<const std::uint64_t *>(nw_worker_sequence, get());
    }
    static Worker unnamed(const WorkerOptions &options = {}) {
        return Worker(static_cast<const char *>(nullptr), options);
    }
    [[nodiscard]] nw_worker *get() const noexcept { return worker_.get(); }

    [[nodiscard]] ReferenceView reference() const {
        return ReferenceView(detail::get<const nw_reference *>(nw_worker_reference, get()));
    }
    // From any thread, or a signal handler.
    void stop() const noexcept { nw_worker_stop(get()); }
    void resume() const { detail::check(nw_worker_resume(get())); }

    // The receiving half.

    // Has each receive give its notices to `handle` and go on waiting. Without a handler it throws
    // them, as an Error with NW_NOTICE. To end the wait, a handler throws or stops the worker.
    void on_notice(std::function<void(std::string_view)> handle) { on_notice_ = std::move(handle); }
    // The same for NW_ENDING: the end of a monitored worker, or an exit that is trapped.
    void on_ending(std::function<void(const EndingView &)> handle) {
        on_ending_ = std::move(handle);
    }

    Message recv(Duration timeout = forever) {
        const nw_message *message = nullptr;
        detail::check(receive(timeout, message));
        return Message(message);
    }
    // Gives nothing, where `recv` would throw NW_TIMED_OUT.
    std::optional<Message> try_recv(Duration timeout = {}) {
        const nw_message *message = nullptr;
        if (!detail::check_but(NW_TIMED_OUT, receive(timeout, message))) {
            return std::nullopt;
        }
        return Message(message);
    }
    std::optional<Message> try_recv_until(std::chrono::steady_clock::time_point deadline) {
        const auto now = std::chrono::steady_clock::now();
        return try_recv(deadline > now ? Duration(deadline - now) : Duration());
    }
    // Calls `handle(MessageView)`, which must not throw, for up to `limit` messages. Gives how
    // many.
    template <class Handle>
    std::size_t recv_batch(std::size_t limit, Handle handle, Duration timeout = forever) {
        static_assert(std::is_nothrow_invocable_v<Handle &, MessageView>,
                      "declare the handler noexcept");
        const nw_message_fn forward = [](void *data, const nw_message *message) noexcept {
            (*static_cast<Handle *>(data))(MessageView(message));
        };
        std::size_t count = 0;
        detail::check(past_notices(timeout, [&](std::int64_t timeout_ns) {
            return nw_recv_batch(get(), timeout_ns, limit, forward, &handle, &count);
        }));
        return count;
    }
    // Counts a held message as finished.
    void finish(const Receipt &receipt) { detail::check(nw_finish(get(), receipt.get())); }
    // As nw_note_not_begun.
    void note_not_begun(const Receipt &receipt) {
        detail::check(nw_note_not_begun(get(), receipt.get()));
    }
    // What the last NW_ENDING or NW_EXITED was about, until the next receive.
    EndingView last_ending() {
        return EndingView(*detail::get<const nw_ending *>(nw_last_ending, get()));
    }
    int descriptor() { return detail::get<int>(nw_worker_descriptor, get()); }
    void subscribe(const Text &group, const SubscribeOptions &options = {}) {
        const auto raw = detail::convert(options);
        detail::check(nw_subscribe(get(), group.get(), &raw));
    }
    void unsubscribe(const Text &group) { detail::check(nw_unsubscribe(get(), group.get())); }
    // To every group that matches, such as "camera/*": see nw_subscribe_matching.
    void subscribe_matching(const Text &pattern, const SubscribeOptions &options = {}) {
        const auto raw = detail::convert(options);
        detail::check(nw_subscribe_matching(get(), pattern.get(), &raw));
    }
    void unsubscribe_matching(const Text &pattern) {
        detail::check(nw_unsubscribe_matching(get(), pattern.get()));
    }

    // The sending half.

    Sent send(const Target &to, const Envelope &envelope, const Payload &payload = {}) {
        const auto send = [&](auto... message) { return nw_send(get(), to.get(), message...); };
        detail::check_but(NW_DROPPED, envelope.with(payload, send));
        return Sent(*sequence_);
    }
    template <class A, detail::IfAction<A> = 0>
    Sent send(ReferenceView to, const A &action, const Payload &payload = {}) {
        detail::check(detail::with(action, payload, [&](auto... message) {
            return nw_send_action(get(), to.get(), message...);
        }));
        return Sent(*sequence_);
    }
    [[nodiscard]] Slot<char> reserve(const Target &to, const Envelope &envelope,
                                     std::size_t bytes) {
        return {get(), sequence_, place(to, envelope, Payload(nullptr, bytes)), bytes};
    }
    template <class A, detail::IfAction<A> = 0>
    [[nodiscard]] Slot<char> reserve(ReferenceView to, const A &action, std::size_t bytes) {
        return {get(), sequence_, place(to, action, Payload(nullptr, bytes)), bytes};
    }
    // A value that is built in the ring. Set each field that has no initialiser.
    template <class T> [[nodiscard]] Slot<T> reserve(const Target &to, const Envelope &envelope) {
        return build<T>(place(to, envelope, detail::shape_of<T>()));
    }
    template <class T, class A, detail::IfAction<A> = 0>
    [[nodiscard]] Slot<T> reserve(ReferenceView to, const A &action) {
        return build<T>(place(to, action, detail::shape_of<T>()));
    }
    [[nodiscard]] Batch batch(const Target &to) {
        detail::check(nw_batch_begin(get(), to.get()));
        return Batch(get());
    }
    void prepare(const Target &to, nw_priority priority = NW_PRIORITY_NORMAL) {
        detail::check(nw_prepare(get(), to.get(), priority));
    }
    Progress progress(const Target &to) {
        return Progress([&](nw_priority priority, std::uint64_t *sent, std::uint64_t *finished) {
            std::uint64_t dropped = 0;
            detail::check(nw_progress(get(), to.get(), priority, sent, finished, &dropped));
        });
    }
    Reference wait_for(const Target &target, Duration timeout = forever) {
        return detail::reference(nw_wait_for, get(), target.get(), timeout.get());
    }

    Message call(const Target &to, const Envelope &envelope, const Payload &payload,
                 Duration timeout) {
        const nw_message *reply = nullptr;
        detail::check(envelope.with(payload, [&](auto... message) {
            return nw_call(get(), to.get(), message..., timeout.get(), &reply);
        }));
        return Message(reply);
    }
    // Lends the reply where it lies.
    Message call_in_place(const Target &to, const Envelope &envelope, const Payload &payload,
                          Duration timeout) {
        const nw_message *reply = nullptr;
        detail::check(envelope.with(payload, [&](auto... message) {
            return nw_call_in_place(get(), to.get(), message..., timeout.get(), &reply);
        }));
        return Message(reply);
    }
    template <class A, detail::IfAction<A> = 0>
    Message call_in_place(ReferenceView to, const A &action, const Payload &payload,
                          Duration timeout) {
        const nw_message *reply = nullptr;
        detail::check(detail::with(action, payload, [&](auto... message) {
            return nw_call_in_place_action(get(), to.get(), message..., timeout.get(), &reply);
        }));
        return Message(reply);
    }
    void reply(CallerView caller, const Envelope &envelope, const Payload &payload = {}) {
        detail::check(envelope.with(
            payload, [&](auto... message) { return nw_reply(get(), caller.get(), message...); }));
    }
    template <class A, detail::IfAction<A> = 0>
    void reply(CallerView caller, const A &action, const Payload &payload = {}) {
        detail::check(detail::with(action, payload, [&](auto... message) {
            return nw_reply_action(get(), caller.get(), message...);
        }));
    }
    void refuse(CallerView caller, const Text &problem) {
        detail::check(nw_refuse(get(), caller.get(), problem.get()));
    }

    Reference monitor(const Target &target) {
        return detail::reference(nw_monitor, get(), target.get());
    }
    void unmonitor(ReferenceView monitored) { detail::check(nw_unmonitor(get(), monitored.get())); }
    Reference link(const Target &target) { return detail::reference(nw_link, get(), target.get()); }
    void unlink(ReferenceView linked) { detail::check(nw_unlink(get(), linked.get())); }
    void exit(const Target &target, nw_reason reason, const Text &text = "") {
        detail::check(nw_exit(get(), target.get(), reason, text.get()));
    }
    void trap_exits(bool traps_exits = true) { detail::check(nw_trap_exits(get(), traps_exits)); }
    void set_reason(nw_reason reason, const Text &text = "") {
        detail::check(nw_set_reason(get(), reason, text.get()));
    }

    void raise_alarm(const Text &name, nw_severity severity, const Text &comment = "") {
        detail::check(nw_raise_alarm(get(), name.get(), severity, comment.get()));
    }
    void lower_alarm(const Text &name) { detail::check(nw_lower_alarm(get(), name.get())); }

    Pool pool(const PoolOptions &options = {}) {
        auto raw = detail::options<nw_pool_options>();
        raw.align_bytes = options.align_bytes;
        raw.placement = options.placement;
        raw.node = options.node;
        raw.huge_pages = options.huge_pages ? 1 : 0;
        raw.when_full = options.when_full;
        raw.timeout_ns = options.timeout.option();
        return Pool(detail::get<nw_pool *>(nw_pool_open, get(), &raw));
    }
    Publisher publisher(const Text &group, const PublisherOptions &options = {}) {
        auto raw = detail::options<nw_publisher_options>();
        raw.history = options.history;
        raw.keep_latest = options.keep_latest ? 1 : 0;
        raw.when_full = options.when_full;
        raw.timeout_ns = options.timeout.option();
        return Publisher(detail::get<nw_publisher *>(nw_publisher_open, get(), group.get(), &raw));
    }

private:
    nw_status receive(Duration timeout, const nw_message *&message) {
        return past_notices(
            timeout, [&](std::int64_t timeout_ns) { return nw_recv(get(), timeout_ns, &message); });
    }

    // Calls `wait(timeout_ns)` until it gives a status for which there is no handler.
    template <class Wait> nw_status past_notices(Duration timeout, Wait wait) {
        using Clock = std::chrono::steady_clock;
        if (!on_notice_ && !on_ending_) {
            return wait(timeout.get());
        }
        const bool is_timed = timeout.get() != 0 && timeout.get() != NW_FOREVER;
        const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point();
        nw_status status = wait(timeout.get());
        while (status != NW_OK && give_to_handler(status)) {
            const std::chrono::nanoseconds whole(timeout.get());
            status =
                wait(is_timed ? Duration(whole - (Clock::now() - start)).get() : timeout.get());
        }
        return status;
    }

    // False if there is no handler for this status. A notice's text is copied, because the
    // handler's own calls may replace it.
    bool give_to_handler(nw_status status) {
        if (status == NW_NOTICE && on_notice_) {
            on_notice_(std::string(nw_last_error()));
            return true;
        }
        if (status == NW_ENDING && on_ending_) {
            on_ending_(last_ending());
            return true;
        }
        return false;
    }

    void *place(const Target &to, const Envelope &envelope, const Payload &shape) {
        void *data = nullptr;
        detail::check(envelope.with(shape, [&](const char *action, const void *, std::size_t bytes,
                                               const nw_send_options *options) {
            return nw_reserve(get(), to.get(), action, bytes, options, &data);
        }));
        return data;
    }

    void *place(ReferenceView to, const Action &action, const Payload &shape) {
        void *data = nullptr;
        detail::check(detail::with(action, shape,
                                   [&](const nw_action *handle, const void *, std::size_t bytes,
                                       const nw_send_options *options) {
                                       return nw_reserve_action(get(), to.get(), handle, bytes,
                                                                options, &data);
                                   }));
        return data;
    }

    template <class T> Slot<T> build(void *data) {
        Slot<T> slot(get(), sequence_, data, sizeof(T));
        slot.data_ = new (data) T;
        return slot;
    }

    detail::Handle<nw_worker, nw_worker_close> worker_;
    const std::uint64_t *sequence_ = nullptr;
    std::function<void(std::string_view)> on_notice_;
    std::function<void(const EndingView &)> on_ending_;
};

} // namespace nearwire
