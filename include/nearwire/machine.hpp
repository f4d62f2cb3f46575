// Topology and pinning.
#pragma once

#include "core.hpp"

namespace nearwire {

// As nw_node.
struct Node {
    std::uint32_t id;
    std::vector<std::uint32_t> cpus;
    std::vector<std::uint32_t> distances;
    std::uint64_t total_bytes;
    std::uint64_t free_bytes;
};

inline std::vector<Node> nodes() {
    nw_topology *raw = nullptr;
    std::size_t count = 0;
    detail::check(nw_topology_read(&raw, &count));
    const detail::Handle<nw_topology, nw_topology_free> topology(raw);
    std::vector<Node> all;
    for (std::size_t index = 0; index < count; ++index) {
        const nw_node &node = *detail::get<const nw_node *>(nw_topology_node, raw, index);
        all.push_back({node.id,
                       {node.cpus, node.cpus + node.cpu_count},
                       {node.distances, node.distances + count},
                       node.total_bytes,
                       node.free_bytes});
    }
    return all;
}

inline std::uint32_t current_node() { return detail::get<std::uint32_t>(nw_current_node); }

inline void pin_to_cpu(std::uint32_t cpu) { detail::check(nw_pin_to_cpu(cpu)); }

inline void pin_to_node(std::uint32_t node) { detail::check(nw_pin_to_node(node)); }

} // namespace nearwire
