// Errors, the forms that arguments take, and the log.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../nearwire.h"

namespace nearwire {

// How far a receiver has come with one sender's messages. At each priority, it has finished those
// with a sequence number up to `finished`. It may or may not have handled the rest, up to `sent`.
class Progress {
public:
    [[nodiscard]] std::uint64_t sent(nw_priority priority = NW_PRIORITY_NORMAL) const {
        return counts_.at(priority - first).sent;
    }
    [[nodiscard]] std::uint64_t finished(nw_priority priority = NW_PRIORITY_NORMAL) const {
        return counts_.at(priority - first).finished;
    }
    // At all priorities.
    [[nodiscard]] std::uint64_t unfinished() const noexcept {
        std::uint64_t sum = 0;
        for (const Counts &each : counts_) {
            sum += each.sent - each.finished;
        }
        return sum;
    }

    // Calls `read(priority, &sent, &finished)` for each priority.
    template <class Read> explicit Progress(Read read) {
        int priority = first;
        for (Counts &each : counts_) {
            read(static_cast<nw_priority>(priority++), &each.sent, &each.finished);
        }
    }

private:
    struct Counts {
        std::uint64_t sent = 0;
        std::uint64_t finished = 0;
    };
    static constexpr int first = NW_PRIORITY_URGENT;
    std::array<Counts, 4> counts_{};
};

// Why a call failed.
class Error : public std::runtime_error {
public:
    Error(nw_status status, const char *text, const std::optional<Progress> &progress = {})
        : std::runtime_error(text), status_(status), progress_(progress) {}
    [[nodiscard]] nw_status status() const noexcept { return status_; }
    // There if a send failed because its receiver has ended, is broken or is out of reach.
    [[nodiscard]] const std::optional<Progress> &progress() const noexcept { return progress_; }

private:
    nw_status status_;
    std::optional<Progress> progress_;
};

namespace detail {

[[noreturn]] inline void fail(nw_status status) {
    // A copy, because asking for a progress that is not there replaces the text.
    const std::string text = nw_last_error();
    std::optional<Progress> progress;
    std::uint64_t count = 0;
    std::uint64_t other = 0;
    if ((status == NW_ENDED || status == NW_BROKEN || status == NW_UNREACHABLE) &&
        nw_last_progress(NW_PRIORITY_NORMAL, &count, &other) == NW_OK) {
        progress = Progress(nw_last_progress);
    }
    throw Error(status, text.c_str(), progress);
}

inline void check(nw_status status) {
    if (status != NW_OK) {
        fail(status);
    }
}

// False for the one status that the caller expects.
inline bool check_but(nw_status expected, nw_status status) {
    if (status != expected) {
        check(status);
    }
    return status != expected;
}

// Calls a function whose last parameter is its output.
template <class T, class Function, class... Arguments>
T get(Function function, Arguments... arguments) {
    T output{};
    check(function(arguments..., &output));
    return output;
}

template <auto release> struct Releaser {
    template <class T> void operator()(T *handle) const noexcept { release(handle); }
};

template <class T, auto release> using Handle = std::unique_ptr<T, Releaser<release>>;

// A view that owns what it shows. One that was moved from is null.
template <class View, auto release> class Owner : public View {
public:
    using Raw = decltype(std::declval<View>().get());
    explicit Owner(Raw owned) noexcept : View(owned) {}
    Owner(Owner &&other) noexcept : View(std::exchange<View>(other, View(nullptr))) {}
    Owner &operator=(Owner &&other) noexcept {
        Owner old(std::move(other));
        std::swap<View>(*this, old);
        return *this;
    }
    Owner(const Owner &) = delete;
    Owner &operator=(const Owner &) = delete;
    ~Owner() {
        release(const_cast<std::remove_const_t<std::remove_pointer_t<Raw>> *>(this->get()));
    }
};

template <class Options> Options options() noexcept {
    Options fresh{};
    fresh.struct_size = sizeof fresh;
    return fresh;
}

inline const char *c_str(const std::string &text) {
    if (text.find('\0') != std::string::npos) {
        throw Error(NW_INVALID, "a text holds a NUL");
    }
    return text.c_str();
}

inline const char *c_str_or_null(const std::string &text) {
    return text.empty() ? nullptr : c_str(text);
}

inline std::vector<const char *> c_strs(const std::vector<std::string> &texts) {
    std::vector<const char *> pointers;
    pointers.reserve(texts.size());
    for (const std::string &text : texts) {
        pointers.push_back(c_str(text));
    }
    return pointers;
}

} // namespace detail

// Text as an argument. A string_view is copied to end it, with no allocation up to 255 bytes.
class Text {
public:
    Text(const char *text) noexcept : text_(text) {}
    Text(const std::string &text) : text_(detail::c_str(text)) {}
    Text(std::string_view text) : text_(short_) {
        if (text.size() < sizeof short_ && text.find('\0') == std::string_view::npos) {
            short_[text.copy(short_, text.size())] = '\0';
        } else {
            long_ = std::make_unique<std::string>(text);
            text_ = detail::c_str(*long_);
        }
    }
    Text(const Text &) = delete;
    Text &operator=(const Text &) = delete;
    ~Text() = default;
    [[nodiscard]] const char *get() const noexcept { return text_; }

private:
    const char *text_;
    std::unique_ptr<std::string> long_;
    char short_[256];
};

// Any std::chrono duration. A negative one is zero, and one past 290 years is for ever.
class Duration {
public:
    constexpr Duration() noexcept = default;
    template <class Rep, class Period>
    constexpr Duration(std::chrono::duration<Rep, Period> duration) noexcept : is_set_(true) {
        if (std::chrono::duration<double, std::nano>(duration).count() > 9.1e18) {
            nanoseconds_ = NW_FOREVER;
        } else if (duration.count() > 0) {
            nanoseconds_ = std::chrono::ceil<std::chrono::nanoseconds>(duration).count();
        }
    }
    [[nodiscard]] constexpr std::int64_t get() const noexcept { return nanoseconds_; }

    // As a field of options, in which zero would mean the default.
    [[nodiscard]] constexpr std::int64_t option() const noexcept {
        return is_set_ && nanoseconds_ == 0 ? 1 : nanoseconds_;
    }

private:
    std::int64_t nanoseconds_ = 0;
    bool is_set_ = false;
};

inline constexpr Duration forever = std::chrono::hours::max();

// Has warnings go to a function, or nowhere if it is empty. It is kept to the very end of the
// process, so it must not use globals that are destroyed before the last worker.
inline void set_log(std::function<void(std::string_view)> log) {
    using Log = decltype(log);
    struct Current {
        std::mutex mutex;
        std::unique_ptr<Log> log;
    };
    static auto *const current = new Current;
    const nw_log_fn forward = [](void *data, const char *text) noexcept {
        try {
            (*static_cast<Log *>(data))(text);
        } catch (...) { // A failure to log has nowhere to go.
        }
    };
    auto next = log ? std::make_unique<Log>(std::move(log)) : nullptr;
    const std::lock_guard lock(current->mutex);
    detail::check(nw_set_log(next ? forward : nullptr, next.get()));
    current->log = std::move(next);
}

} // namespace nearwire
