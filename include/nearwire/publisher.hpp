// One to many.
#pragma once

#include "message.hpp"

namespace nearwire {

// As nw_publisher_options.
struct PublisherOptions {
    std::uint32_t history = 0;
    nw_when_full when_full = NW_WHEN_FULL_WAIT;
    Duration timeout{};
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
    std::size_t wait_for_subscribers(std::size_t least, Duration timeout = forever) {
        return detail::get<std::size_t>(nw_publisher_wait, get(), least, timeout.get());
    }
    std::size_t subscribers() { return wait_for_subscribers(0); }
    std::uint64_t dropped() { return detail::get<std::uint64_t>(nw_publisher_dropped, get()); }

private:
    detail::Handle<nw_publisher, nw_publisher_close> publisher_;
};

} // namespace nearwire
