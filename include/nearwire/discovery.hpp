// Listing groups.
#pragma once

#include "names.hpp"

namespace nearwire {

// As nw_group_publisher.
struct GroupPublisher {
    explicit GroupPublisher(const nw_group_publisher &view)
        : worker(ReferenceView(view.worker).clone()), name(view.name), messages(view.messages),
          bytes(view.bytes), rate(view.rate), bytes_rate(view.bytes_rate) {}

    Reference worker;
    std::string name;
    std::uint64_t messages;
    std::uint64_t bytes;
    double rate;
    double bytes_rate;
};

// As nw_group_subscriber. What is null there is empty here.
struct GroupSubscriber {
    explicit GroupSubscriber(const nw_group_subscriber &view)
        : worker(ReferenceView(view.worker).clone()), name(view.name),
          filter(or_empty(view.filter)), lossy_depth(view.lossy_depth), queue(or_empty(view.queue)),
          pattern(or_empty(view.pattern)), is_latest(view.is_latest) {}

    Reference worker;
    std::string name;
    std::string filter;
    std::size_t lossy_depth;
    std::string queue;
    std::string pattern;
    bool is_latest;

private:
    static const char *or_empty(const char *text) noexcept { return text != nullptr ? text : ""; }
};

// As nw_group.
struct Group {
    explicit Group(const nw_group &view)
        : group(view.group), types(view.types, view.types + view.type_count),
          messages(view.messages), bytes(view.bytes), rate(view.rate), bytes_rate(view.bytes_rate),
          message_bytes(view.message_bytes) {
        for (std::size_t index = 0; index < view.publisher_count; ++index) {
            publishers.emplace_back(*view.publishers[index]);
        }
        for (std::size_t index = 0; index < view.subscriber_count; ++index) {
            subscribers.emplace_back(*view.subscribers[index]);
        }
    }

    std::string group;
    std::vector<GroupPublisher> publishers;
    std::vector<GroupSubscriber> subscribers;
    std::vector<std::string> types;
    std::uint64_t messages;
    std::uint64_t bytes;
    double rate;
    double bytes_rate;
    std::uint64_t message_bytes;
};

// As nw_groups_list.
inline std::vector<Group> groups(const Domain &domain, const Text &pattern = "*",
                                 Duration timeout = std::chrono::seconds(2)) {
    nw_groups *raw = nullptr;
    const auto count =
        detail::get<std::size_t>(nw_groups_list, domain.get(), pattern.get(), timeout.get(), &raw);
    const detail::Handle<nw_groups, nw_groups_free> list(raw);
    std::vector<Group> all;
    all.reserve(count);
    for (std::size_t index = 0; index < count; ++index) {
        all.emplace_back(*detail::get<const nw_group *>(nw_groups_get, raw, index));
    }
    return all;
}

} // namespace nearwire
