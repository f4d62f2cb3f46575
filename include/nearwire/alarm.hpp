// Reading alarms. Workers and actors raise them.
#pragma once

#include "names.hpp"

namespace nearwire {

// As nw_alarm.
struct Alarm {
    explicit Alarm(const nw_alarm &alarm)
        : origin(ReferenceView(alarm.origin).clone()), name(alarm.name), comment(alarm.comment),
          time(std::chrono::nanoseconds(alarm.time_ns)), severity(alarm.severity),
          is_raised(alarm.is_raised), origin_name(alarm.origin_name) {}

    Reference origin;
    std::string name;
    std::string comment;
    std::chrono::time_point<std::chrono::system_clock, std::chrono::nanoseconds> time;
    nw_severity severity;
    bool is_raised;
    std::string origin_name;
};

// Those that stand, the worst first.
inline std::vector<Alarm> alarms(const Domain &domain) {
    nw_alarms *raw = nullptr;
    const auto count = detail::get<std::size_t>(nw_alarms_list, domain.get(), &raw);
    const detail::Handle<nw_alarms, nw_alarms_free> list(raw);
    std::vector<Alarm> all;
    for (std::size_t index = 0; index < count; ++index) {
        all.emplace_back(*detail::get<const nw_alarm *>(nw_alarms_get, raw, index));
    }
    return all;
}

// The changes of a domain's alarms. Those that stand now come first.
class AlarmWatch {
public:
    explicit AlarmWatch(const Domain &domain)
        : watch_(detail::get<nw_alarm_watch *>(nw_alarm_watch_open, domain.get())) {}

    std::optional<Alarm> try_recv(Duration timeout = {}) {
        const nw_alarm *alarm = nullptr;
        if (!detail::check_but(NW_TIMED_OUT,
                               nw_alarm_watch_recv(watch_.get(), timeout.get(), &alarm))) {
            return std::nullopt;
        }
        return Alarm(*alarm);
    }

private:
    detail::Handle<nw_alarm_watch, nw_alarm_watch_close> watch_;
};

} // namespace nearwire
