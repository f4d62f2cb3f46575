// What the C programs share: failing, the clock, and the requests and responses of ../protocol.rs.
#pragma once

#include <inttypes.h>
#include <nearwire.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

// As in ../payload.rs and ../side/connection.rs.
enum { MAX_BATCH = 256, SMALL_WORDS = 4, LINE_WORDS = 8 };
static const uint64_t WORD_INCREMENT = 0x9e3779b97f4a7c15;

// The first buckets of the histogram are 1 ns wide, and the others 1,024 ns.
enum { FINE_BUCKETS = 1 << 16, COARSE_SHIFT = 10, BUCKETS = 2 * FINE_BUCKETS };

static volatile sig_atomic_t has_expired;
static uint64_t latencies[BUCKETS];

static void fail(const char *cause) {
    (void)fprintf(stderr, "nearwire-c: %s\n", cause);
    _exit(1);
}

static inline void require_ok(nw_status status) {
    if (status != NW_OK) {
        fail(nw_last_error());
    }
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void on_timer(int number) { has_expired = number; }

// The number that follows `key` in a request. Requests are simple enough to need no JSON parser.
static long number_after(const char *request, const char *key) {
    return strtol(strstr(request, key) + strlen(key), NULL, 10);
}

// Arranges for `has_expired` to be set when the pass has taken as long as the request says.
static void start_timer(const char *request) {
    const struct itimerval length = {
        {0, 0},
        {number_after(request, "\"secs\":"), number_after(request, "\"nanos\":") / 1000 | 1}};
    const struct sigaction action = {.sa_handler = on_timer};
    has_expired = 0;
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &length, NULL);
}

static inline void count_latency(int64_t taken) {
    const int64_t bucket = taken < FINE_BUCKETS ? taken : FINE_BUCKETS + (taken >> COARSE_SHIFT);
    latencies[bucket < BUCKETS ? bucket : BUCKETS - 1]++;
}

// Sends the controller a sample with the latencies that have been counted, and clears them.
static void respond(double cost) {
    const char *comma = "";
    dprintf(0, "{\"Ok\":{\"cost\":%f,\"latencies\":[", cost);
    for (int64_t bucket = 0; bucket < BUCKETS; bucket++) {
        if (latencies[bucket] > 0) {
            dprintf(0, "%s[%" PRId64 ",%" PRIu64 "]", comma,
                    bucket < FINE_BUCKETS ? bucket : (bucket - FINE_BUCKETS) << COARSE_SHIFT,
                    latencies[bucket]);
            latencies[bucket] = 0;
            comma = ",";
        }
    }
    dprintf(0, "]}}\n");
}
