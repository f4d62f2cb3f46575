// Domains, references and the ends of workers.
#pragma once

#include "core.hpp"

namespace nearwire {

// One opening of a worker or an actor.
class ReferenceView {
public:
    explicit ReferenceView(const nw_reference *reference) noexcept : reference_(reference) {}
    [[nodiscard]] const nw_reference *get() const noexcept { return reference_; }
    explicit operator bool() const noexcept { return reference_ != nullptr; }

    // For parse_reference, in any process.
    [[nodiscard]] std::string to_string() const { return text(nw_reference_format); }
    // `worker@domain`, or nothing for an unnamed worker.
    [[nodiscard]] std::string address() const { return text(nw_reference_address); }
    [[nodiscard]] detail::Owner<ReferenceView, nw_reference_free> clone() const;

    friend bool operator==(ReferenceView one, ReferenceView other) {
        return one && other ? detail::get<bool>(nw_reference_equal, one.get(), other.get())
                            : !one && !other;
    }
    friend bool operator!=(ReferenceView one, ReferenceView other) { return !(one == other); }

private:
    std::string text(decltype(nw_reference_format) write) const {
        char buffer[NW_TEXT_BYTES];
        detail::check(write(reference_, buffer, sizeof buffer));
        return buffer;
    }

    const nw_reference *reference_;
};

using Reference = detail::Owner<ReferenceView, nw_reference_free>;

namespace detail {
template <class Function, class... Arguments>
Reference reference(Function function, Arguments... arguments) {
    return Reference(get<nw_reference *>(function, arguments...));
}
} // namespace detail

inline Reference ReferenceView::clone() const {
    return detail::reference(nw_reference_clone, get());
}

inline Reference parse_reference(const Text &text) {
    return detail::reference(nw_reference_parse, text.get());
}

// A worker as an argument: its name, or a reference.
class Target {
public:
    template <class Name, class = std::enable_if_t<std::is_constructible_v<Text, const Name &>>>
    Target(const Name &name) : name_(name) {}
    Target(ReferenceView reference) noexcept
        : name_(static_cast<const char *>(nullptr)), reference_(reference.get()) {}
    [[nodiscard]] nw_target get() const noexcept { return {name_.get(), reference_}; }

private:
    Text name_;
    const nw_reference *reference_ = nullptr;
};

// Where workers meet.
class Domain {
public:
    // What is empty comes from the environment.
    explicit Domain(const std::string &name = {}, const std::string &rendezvous = {})
        : domain_(detail::get<nw_domain *>(nw_domain_join, detail::c_str_or_null(name),
                                           detail::c_str_or_null(rendezvous))) {}
    [[nodiscard]] nw_domain *get() const noexcept { return domain_.get(); }

    [[nodiscard]] Reference find(const Target &target) const {
        return detail::reference(nw_domain_find, get(), target.get());
    }
    void set_blob_budget(std::size_t bytes) const {
        detail::check(nw_domain_set_blob_budget(get(), bytes));
    }

private:
    detail::Handle<nw_domain, nw_domain_free> domain_;
};

namespace detail {
inline const nw_domain *or_null(const Domain *domain) noexcept {
    return domain != nullptr ? domain->get() : nullptr;
}
} // namespace detail

// A worker's end, or a request to exit.
struct EndingView {
    explicit EndingView(const nw_ending &ending)
        : worker(ending.worker), reason(ending.reason), text(ending.text), via(ending.via) {}

    ReferenceView worker;
    nw_reason reason;
    std::string_view text;
    nw_via via;
};

} // namespace nearwire
