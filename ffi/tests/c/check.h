// Checks for C and C++, which end the program at the first that fails.
#ifndef CHECK_H
#define CHECK_H

#include <nearwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A wait that only a fault uses up.
#define LONG_NS INT64_C(60000000000)

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s (last error: %s)\n", __FILE__, __LINE__, #condition,        \
                    nw_last_error());                                                              \
            abort();                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) CHECK((call) == NW_OK)
#define FAILS(call, status, cause) CHECK((call) == (status) && strstr(nw_last_error(), cause))

// For C++.
#define THROWS(expression, expected, cause)                                                        \
    try {                                                                                          \
        static_cast<void>(expression);                                                             \
        CHECK(!"it throws");                                                                       \
    } catch (const nearwire::Error &error) {                                                       \
        CHECK(error.status() == (expected) && strstr(error.what(), cause));                        \
    }

#endif
