// The pool that runs actors, supervisors and brokers.
#pragma once

#include "actor.hpp"

namespace nearwire {

// As nw_system_options.
struct SystemOptions {
    const Domain *domain = nullptr;
    std::uint32_t threads = 0;
    nw_wait wait = NW_WAIT_SPIN_THEN_SLEEP;
    Duration grace{};
};

// As nw_child_options. It has either `make`, which runs at each start, or `arguments`.
struct Child {
    std::function<std::unique_ptr<Actor>()> make{};
    ActorOptions actor{};
    std::vector<std::string> arguments{};
    nw_restart restart = NW_RESTART_PERMANENT;
    Duration grace{};
};

// As nw_supervisor_options.
struct SupervisorOptions {
    ActorOptions actor{};
    nw_strategy strategy = NW_ONE_FOR_ONE;
    std::uint32_t restart_limit = 0;
    Duration restart_window{};
    Duration first_backoff{};
    Duration longest_backoff{};
};

// As nw_broker_options.
struct BrokerOptions {
    std::string name{};
    std::vector<std::string> peers{};
    std::size_t max_topics = 0;
    std::size_t max_bytes = 0;
    std::size_t backlog_bytes = 0;
    std::string store{};
};

// Destroying it shuts its actors down, so declare it after all that they use.
class System {
public:
    explicit System(const SystemOptions &options = {}) {
        auto raw = detail::options<nw_system_options>();
        raw.domain = detail::or_null(options.domain);
        raw.threads = options.threads;
        raw.wait = options.wait;
        raw.grace_ns = options.grace.option();
        system_.reset(detail::get<nw_system *>(nw_system_start, &raw));
    }
    [[nodiscard]] nw_system *get() const noexcept { return system_.get(); }

    Reference spawn(std::unique_ptr<Actor> actor, const ActorOptions &options = {}) {
        return detail::spawn(std::move(actor), options,
                             [&](auto... rest) { return nw_actor_spawn(get(), rest...); });
    }
    // Short for `spawn(actor(receive))`.
    template <class Receive,
              class = std::enable_if_t<std::is_invocable_v<Receive &, MessageView, Context &>>>
    Reference spawn(Receive receive, const ActorOptions &options = {}) {
        return spawn(actor(std::move(receive)), options);
    }

    Reference supervise(const std::vector<Child> &children, const SupervisorOptions &options = {}) {
        std::vector<RawChild> parts(children.size());
        std::vector<const nw_child_options *> pointers;
        for (std::size_t index = 0; index < children.size(); ++index) {
            pointers.push_back(parts[index].fill(children[index]));
        }
        const auto own = detail::convert(options.actor);
        auto raw = detail::options<nw_supervisor_options>();
        raw.actor = &own;
        raw.strategy = options.strategy;
        raw.restart_limit = options.restart_limit;
        raw.restart_window_ns = options.restart_window.option();
        raw.first_backoff_ns = options.first_backoff.option();
        raw.longest_backoff_ns = options.longest_backoff.option();
        Reference supervisor =
            detail::reference(nw_supervisor_spawn, get(), pointers.data(), pointers.size(), &raw);
        for (RawChild &part : parts) {
            static_cast<void>(part.program.release());
        }
        return supervisor;
    }

    Reference spawn_broker(const BrokerOptions &options = {}) {
        const auto peers = detail::c_strs(options.peers);
        auto raw = detail::options<nw_broker_options>();
        raw.name = detail::c_str_or_null(options.name);
        raw.peers = peers.data();
        raw.peer_count = peers.size();
        raw.max_topics = options.max_topics;
        raw.max_bytes = options.max_bytes;
        raw.backlog_bytes = options.backlog_bytes;
        raw.store = detail::c_str_or_null(options.store);
        return detail::reference(nw_broker_spawn, get(), &raw);
    }

    void send(const Target &to, const Envelope &envelope, const Payload &payload = {}) {
        detail::check(envelope.with(
            payload, [&](auto... message) { return nw_system_send(get(), to.get(), message...); }));
    }
    Message call(const Target &to, const Envelope &envelope, const Payload &payload,
                 Duration timeout) {
        const nw_message *reply = nullptr;
        detail::check(envelope.with(payload, [&](auto... message) {
            return nw_system_call(get(), to.get(), message..., timeout.get(), &reply);
        }));
        return Message(reply);
    }
    void exit(const Target &target, nw_reason reason, const Text &text = "") {
        detail::check(nw_system_exit(get(), target.get(), reason, text.get()));
    }
    // False if some actors have not ended by then.
    bool wait(Duration timeout = forever) {
        return detail::check_but(NW_TIMED_OUT, nw_system_wait(get(), timeout.get()));
    }

private:
    struct RawChild {
        const nw_child_options *fill(const Child &child) {
            if (child.make) {
                program = std::make_unique<detail::Program>();
                program->make = child.make;
                options.callbacks = &detail::callbacks();
            }
            actor = detail::convert(child.actor);
            arguments = detail::c_strs(child.arguments);
            options.state = program.get();
            options.actor = &actor;
            options.arguments = arguments.data();
            options.argument_count = static_cast<std::uint32_t>(arguments.size());
            options.restart = child.restart;
            options.grace_ns = child.grace.option();
            return &options;
        }

        std::unique_ptr<detail::Program> program{};
        nw_actor_options actor{};
        std::vector<const char *> arguments{};
        nw_child_options options = detail::options<nw_child_options>();
    };

    detail::Handle<nw_system, nw_system_close> system_;
};

} // namespace nearwire
