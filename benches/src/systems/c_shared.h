// What the C programs share: failing, the clock, and the orders and answers of ../protocol.rs.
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

// As in ../payload.rs and ../side/link.rs.
enum { BATCH = 256, SMALL_WORDS = 4, LINE_WORDS = 8 };
static const uint64_t STEP = 0x9e3779b97f4a7c15;

// Latencies are counted by the nanosecond at first, and then by 1,024.
enum { FINE = 1 << 16, COARSE_SHIFT = 10, BUCKETS = 2 * FINE };

static volatile sig_atomic_t has_rung;
static uint64_t latencies[BUCKETS];

static void give_up(const char *cause) {
    (void)fprintf(stderr, "nearwire-c: %s\n", cause);
    _exit(1);
}

static inline void must(nw_status status) {
    if (status != NW_OK) {
        give_up(nw_last_error());
    }
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void ring(int number) { has_rung = number; }

static long number_after(const char *order, const char *key) {
    return strtol(strstr(order, key) + strlen(key), NULL, 10);
}

// Has `has_rung` set once the pass has taken as long as the order says.
static void set_alarm(const char *order) {
    const struct itimerval length = {
        {0, 0}, {number_after(order, "\"secs\":"), number_after(order, "\"nanos\":") / 1000 | 1}};
    const struct sigaction action = {.sa_handler = ring};
    has_rung = 0;
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &length, NULL);
}

static inline void count_latency(int64_t taken) {
    const int64_t bucket = taken < FINE ? taken : FINE + (taken >> COARSE_SHIFT);
    latencies[bucket < BUCKETS ? bucket : BUCKETS - 1]++;
}

static void answer(double cost) {
    const char *comma = "";
    dprintf(0, "{\"Ok\":{\"cost\":%f,\"latencies\":[", cost);
    for (int64_t bucket = 0; bucket < BUCKETS; bucket++) {
        if (latencies[bucket] > 0) {
            dprintf(0, "%s[%" PRId64 ",%" PRIu64 "]", comma,
                    bucket < FINE ? bucket : (bucket - FINE) << COARSE_SHIFT, latencies[bucket]);
            latencies[bucket] = 0;
            comma = ",";
        }
    }
    dprintf(0, "]}}\n");
}
