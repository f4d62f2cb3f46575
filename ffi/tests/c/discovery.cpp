// Listing groups, through both headers.

#include <nearwire.hpp>

#include "check.h"

using namespace nearwire;

struct Frame {
    static constexpr const char *nearwire_name = "test.Frame";
    std::uint64_t number;
};

int main() {
    const Domain domain;
    CHECK(groups(domain).empty());
    Worker eye("eye");
    Worker viewer = Worker::unnamed();
    auto camera = eye.publisher("camera/left");
    camera.publish("", Frame{1});
    viewer.subscribe("orders");

    const auto all = groups(domain);
    CHECK(all.size() == 2 && groups(domain, "camera/*").size() == 1);
    const Group &left = all[0], &orders = all[1];
    CHECK(left.group == "camera/left@local" && left.subscribers.empty());
    CHECK(left.types == std::vector<std::string>{"test.Frame"});
    CHECK(left.messages == 1 && left.message_bytes == sizeof(Frame));
    CHECK(left.publishers.size() == 1 && left.publishers[0].name == "eye@local");
    CHECK(orders.publishers.empty() && orders.subscribers.size() == 1);
    CHECK(orders.subscribers[0].worker == viewer.reference());
    CHECK(orders.subscribers[0].queue.empty() && !orders.subscribers[0].is_latest);

    viewer.raise_alarm("hot", NW_SEVERITY_INFO);
    CHECK(alarms(domain).at(0).origin_name == orders.subscribers[0].name);

    nw_groups *list = nullptr;
    std::size_t count = 0;
    const nw_group *group = nullptr;
    CHECK(nw_groups_list(domain.get(), nullptr, NW_FOREVER, &list, &count) == NW_OK && count == 2);
    CHECK(nw_groups_get(list, 2, &group) != NW_OK && nw_groups_get(list, 1, &group) == NW_OK);
    CHECK(group->subscribers[0]->filter == nullptr && group->type_count == 0);
    CHECK(nw_groups_free(list) == NW_OK);
}
