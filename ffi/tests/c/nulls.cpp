// Each function of the header, with every argument null or zero.
#include <regex>

#include "check.h"

template <class... Arguments>
static void call_with_zeros(const char *name, nw_status (*function)(Arguments...)) {
    // Null may be freed, and zero is a CPU and a node.
    static const std::regex takes_them(".*_(free|close|release)|nw_set_log|nw_pin_to_.*|nw_fail");
    if (function(Arguments{}...) != NW_INVALID && !std::regex_match(name, takes_them)) {
        fprintf(stderr, "%s: %s\n", name, nw_last_error());
        abort();
    }
}

int main() {
#define FUNCTION(name) call_with_zeros(#name, name);
    // `.ci/ffi` lists them.
#include <functions.inc>
}
