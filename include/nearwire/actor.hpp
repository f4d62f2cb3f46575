// Actors, and what their handlers can do.
#pragma once

#include <unordered_map>

#include "message.hpp"

namespace nearwire {

class Context;

// State, with the handlers that alone touch it. An exception from one ends this actor alone, with
// NW_REASON_FAILED and its text.
class Actor {
public:
    virtual ~Actor() = default;
    virtual void init(Context & /*context*/) {}
    virtual void receive(MessageView message, Context &context) = 0;
    virtual void notice(const EndingView & /*ending*/, Context & /*context*/) {}
    // As nw_actor_callbacks::missed.
    virtual void missed(std::uint64_t /*count*/, std::string_view /*text*/, Context & /*context*/) {
    }
    // Its exceptions are dropped.
    virtual void terminate(nw_reason /*reason*/, std::string_view /*text*/, Context & /*context*/) {
    }
};

// As nw_actor_options.
struct ActorOptions {
    std::string name{};
    nw_run_on run_on = NW_RUN_ON_POOL;
    std::uint32_t place = 0;
    nw_priority priority = NW_PRIORITY_NORMAL;
    std::uint32_t messages_per_turn = 0;
    std::uint32_t mailbox_threshold = 0;
    std::uint32_t mailbox_limit = 0;
    Duration pause_timeout{};
    bool send_times = false;
};

// How an actor's call went.
class Reply {
public:
    Reply(nw_status status, const nw_message *message)
        : status_(status), message_(message), text_(status == NW_OK ? "" : nw_last_error()) {}
    [[nodiscard]] nw_status status() const noexcept { return status_; }
    // It throws why there is none.
    [[nodiscard]] MessageView get() const {
        if (status_ != NW_OK) {
            throw Error(status_, text_.c_str());
        }
        return MessageView(message_);
    }

private:
    nw_status status_;
    const nw_message *message_;
    std::string text_;
};

namespace detail {

using Then = std::function<void(const Reply &, Context &)>;

// The state that the library gets.
struct Program {
    // For a child of a supervisor.
    std::function<std::unique_ptr<Actor>()> make{};
    std::unique_ptr<Actor> actor{};
    std::unordered_map<std::uint64_t, Then> calls{};
    std::uint64_t last_call = 0;
};

inline nw_actor_options convert(const ActorOptions &from) {
    auto to = options<nw_actor_options>();
    to.name = c_str_or_null(from.name);
    to.run_on = from.run_on;
    to.place = from.place;
    to.priority = from.priority;
    to.messages_per_turn = from.messages_per_turn;
    to.mailbox_threshold = from.mailbox_threshold;
    to.mailbox_limit = from.mailbox_limit;
    to.pause_timeout_ns = from.pause_timeout.option();
    to.send_times = from.send_times ? 1 : 0;
    return to;
}

inline const nw_actor_callbacks &callbacks();

// Calls `spawn(callbacks, state, options, output)`.
template <class Spawn>
Reference spawn(std::unique_ptr<Actor> actor, const ActorOptions &options, Spawn spawn) {
    auto program = std::make_unique<Program>();
    program->actor = std::move(actor);
    const auto raw = convert(options);
    Reference spawned = reference(spawn, &callbacks(), program.get(), &raw);
    static_cast<void>(program.release());
    return spawned;
}

} // namespace detail

// As nw_context.
class Context {
public:
    Context(const Context &) = delete;
    Context &operator=(const Context &) = delete;
    ~Context() = default;
    [[nodiscard]] nw_context *get() const noexcept { return context_; }

    [[nodiscard]] ReferenceView reference() const {
        return ReferenceView(detail::get<const nw_reference *>(nw_context_reference, get()));
    }
    Reference spawn(std::unique_ptr<Actor> actor, const ActorOptions &options = {},
                    bool is_linked = false) {
        return detail::spawn(
            std::move(actor), options, [&](auto *callbacks, void *state, auto *raw, auto *output) {
                return nw_context_spawn(get(), callbacks, state, raw, is_linked, output);
            });
    }
    void stop(nw_reason reason = NW_REASON_NORMAL, const Text &text = "") {
        detail::check(nw_context_stop(get(), reason, text.get()));
    }

    void send(const Target &to, const Envelope &envelope, const Payload &payload = {}) {
        detail::check(envelope.with(payload, [&](auto... message) {
            return nw_context_send(get(), to.get(), message...);
        }));
    }
    // `then(reply, context)` runs later, as a handler.
    void call(const Target &to, const Envelope &envelope, const Payload &payload, Duration timeout,
              detail::Then then) {
        const nw_reply_fn forward = [](void *state, nw_context *raw, std::uint64_t token,
                                       nw_status status, const nw_message *reply) noexcept {
            return run(state, raw, nullptr, [&](detail::Program &program, Context &context) {
                program.calls.extract(token).mapped()(Reply(status, reply), context);
            });
        };
        const std::uint64_t token = ++program_.last_call;
        program_.calls.emplace(token, std::move(then));
        const nw_status status = envelope.with(payload, [&](auto... message) {
            return nw_context_call(get(), to.get(), message..., timeout.get(), forward, token);
        });
        if (status != NW_OK) {
            program_.calls.erase(token);
            detail::fail(status);
        }
    }
    // Answers the message being handled, if it is a call.
    void reply(const Envelope &envelope, const Payload &payload = {}) {
        if (caller_ != nullptr) {
            reply_to(CallerView(caller_), envelope, payload);
        }
    }
    Caller defer() { return Caller(detail::get<nw_caller *>(nw_context_defer, get())); }
    void reply_to(CallerView caller, const Envelope &envelope, const Payload &payload = {}) {
        detail::check(envelope.with(payload, [&](auto... message) {
            return nw_context_reply(get(), caller.get(), message...);
        }));
    }
    void refuse(CallerView caller, const Text &problem) {
        detail::check(nw_context_refuse(get(), caller.get(), problem.get()));
    }

    // Each gives a timer, for `cancel`.
    std::uint64_t after(Duration delay, const Envelope &envelope, const Payload &payload = {}) {
        return timer(delay, false, envelope, payload);
    }
    std::uint64_t every(Duration period, const Envelope &envelope, const Payload &payload = {}) {
        return timer(period, true, envelope, payload);
    }
    void cancel(std::uint64_t timer) { detail::check(nw_context_cancel(get(), timer)); }

    Reference monitor(const Target &target) {
        return detail::reference(nw_context_monitor, get(), target.get());
    }
    void unmonitor(ReferenceView monitored) {
        detail::check(nw_context_unmonitor(get(), monitored.get()));
    }
    Reference link(const Target &target) {
        return detail::reference(nw_context_link, get(), target.get());
    }
    void unlink(ReferenceView linked) { detail::check(nw_context_unlink(get(), linked.get())); }
    void exit(const Target &target, nw_reason reason, const Text &text = "") {
        detail::check(nw_context_exit(get(), target.get(), reason, text.get()));
    }
    void trap_exits(bool traps_exits = true) {
        detail::check(nw_context_trap_exits(get(), traps_exits));
    }

    void subscribe(const Text &group, const SubscribeOptions &options = {}) {
        const auto raw = detail::convert(options);
        detail::check(nw_context_subscribe(get(), group.get(), &raw));
    }
    void unsubscribe(const Text &group) {
        detail::check(nw_context_unsubscribe(get(), group.get()));
    }
    void subscribe_matching(const Text &pattern, const SubscribeOptions &options = {}) {
        const auto raw = detail::convert(options);
        detail::check(nw_context_subscribe_matching(get(), pattern.get(), &raw));
    }
    void unsubscribe_matching(const Text &pattern) {
        detail::check(nw_context_unsubscribe_matching(get(), pattern.get()));
    }
    std::size_t publish(const Text &group, const Envelope &envelope, const Payload &payload = {}) {
        std::size_t reached = 0;
        detail::check(envelope.with(payload, [&](auto... message) {
            return nw_context_publish(get(), group.get(), message..., &reached);
        }));
        return reached;
    }
    std::size_t unfinished(const Text &group) {
        return detail::get<std::size_t>(nw_context_unfinished, get(), group.get());
    }
    void keep_history(const Text &group, std::size_t messages) {
        detail::check(nw_context_keep_history(get(), group.get(), messages));
    }
    void keep_latest(const Text &group) {
        detail::check(nw_context_keep_latest(get(), group.get()));
    }

    void raise_alarm(const Text &name, nw_severity severity, const Text &comment = "") {
        detail::check(nw_context_raise_alarm(get(), name.get(), severity, comment.get()));
    }
    void lower_alarm(const Text &name) { detail::check(nw_context_lower_alarm(get(), name.get())); }

private:
    friend const nw_actor_callbacks &detail::callbacks();
    Context(detail::Program &program, nw_context *context, const nw_caller *caller) noexcept
        : program_(program), context_(context), caller_(caller) {}

    // Every handler runs in here, so no exception reaches the library.
    template <class Handler>
    static nw_status run(void *state, nw_context *raw, const nw_caller *caller,
                         Handler handler) noexcept {
        try {
            Context context(*static_cast<detail::Program *>(state), raw, caller);
            handler(context.program_, context);
            return NW_OK;
        } catch (const std::exception &error) {
            return nw_fail(error.what());
        } catch (...) {
            return nw_fail("an exception that is no std::exception");
        }
    }

    std::uint64_t timer(Duration delay, bool repeats, const Envelope &envelope,
                        const Payload &payload) {
        std::uint64_t timer = 0;
        detail::check(envelope.with(payload, [&](auto... message) {
            return nw_context_timer(get(), delay.get(), repeats, message..., &timer);
        }));
        return timer;
    }

    detail::Program &program_;
    nw_context *context_;
    const nw_caller *caller_;
};

inline const nw_actor_callbacks &detail::callbacks() {
    static const nw_actor_callbacks all = [] {
        auto table = options<nw_actor_callbacks>();
        table.init = [](void **state, nw_context *raw) noexcept {
            return Context::run(*state, raw, nullptr, [](Program &program, Context &context) {
                if (program.make) {
                    program.actor = program.make();
                }
                if (!program.actor) {
                    throw Error(NW_INVALID, "the actor is null");
                }
                program.actor->init(context);
            });
        };
        table.receive = [](void *state, nw_context *raw, const nw_message *message) noexcept {
            return Context::run(state, raw, message->caller,
                                [&](Program &program, Context &context) {
                                    program.actor->receive(MessageView(message), context);
                                });
        };
        table.notice = [](void *state, nw_context *raw, const nw_ending *ending) noexcept {
            return Context::run(state, raw, nullptr, [&](Program &program, Context &context) {
                program.actor->notice(EndingView(*ending), context);
            });
        };
        table.missed = [](void *state, nw_context *raw, std::uint64_t count,
                          const char *text) noexcept {
            return Context::run(state, raw, nullptr, [&](Program &program, Context &context) {
                program.actor->missed(count, text, context);
            });
        };
        table.terminate = [](void *state, nw_context *raw, nw_reason reason,
                             const char *text) noexcept {
            Context::run(state, raw, nullptr, [&](Program &program, Context &context) {
                program.calls.clear();
                if (const auto actor = std::move(program.actor)) {
                    actor->terminate(reason, text, context);
                }
            });
        };
        table.destroy = [](void *state) noexcept { delete static_cast<Program *>(state); };
        return table;
    }();
    return all;
}

// An actor that is one function: `receive(MessageView, Context &)`.
template <class Receive> std::unique_ptr<Actor> actor(Receive receive) {
    class Handler final : public Actor {
    public:
        explicit Handler(Receive &&function) : receive_(std::move(function)) {}
        void receive(MessageView message, Context &context) override { receive_(message, context); }

    private:
        Receive receive_;
    };
    return std::make_unique<Handler>(std::move(receive));
}

// One for a declared type: `receive(const T &, Context &)`. Another type does not end it: such a
// call is refused, and such a message raises the alarm `wrong_type`.
template <class T, class Receive> std::unique_ptr<Actor> typed_actor(Receive receive) {
    return actor([receive = std::move(receive)](MessageView message, Context &context) mutable {
        if (nw_message_check(message.get(), payload_type<T>()) == NW_OK) {
            receive(message.as<T>(), context);
        } else if (const std::string problem = nw_last_error(); message.caller()) {
            context.refuse(message.caller(), problem);
        } else {
            // Not even a failure of this may end the actor.
            nw_context_raise_alarm(context.get(), "wrong_type", NW_SEVERITY_WARNING,
                                   problem.c_str());
        }
    });
}

} // namespace nearwire
