/* cmocka, and assertions about statuses. */
#ifndef OMT_TEST_UNIT_H
#define OMT_TEST_UNIT_H

#include "core/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* Pass it to the call that the assertions below are given. */
static omt_error failure;

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != OMT_OK)                                                                      \
            fail_msg("%s", failure.message);                                                       \
    } while (0)

#define assert_refused(call, words)                                                                \
    do {                                                                                           \
        assert_int_equal(call, OMT_INVALID);                                                       \
        if (!strstr(failure.message, words))                                                       \
            fail_msg("\"%s\" is not in \"%s\"", words, failure.message);                           \
    } while (0)

#endif
