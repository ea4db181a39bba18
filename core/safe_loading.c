#include "core/safe_loading.h"

#include "core/text.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { FOLLOW_ENVIRONMENT = -1 };

static atomic_int choice = FOLLOW_ENVIRONMENT;

bool omt_safe_loading(void) {
    const int chosen = choice;
    if (chosen != FOLLOW_ENVIRONMENT)
        return chosen;
    const char *text = getenv("OPENMMTORCH_SAFE_LOADING");
    if (!text || !*text)
        return false;
    bool enabled = false;
    /* A misspelt value must not leave the guard off. */
    return !omt_parse_boolean(text, &enabled) || enabled;
}

void omt_set_safe_loading(bool enabled) {
    choice = enabled;
}

omt_status omt_safe_loading_check(const char *what, omt_error *error) {
    if (!omt_safe_loading())
        return OMT_OK;
    return OMT_FAIL(error, OMT_INVALID,
                    "Safe loading is on, and the XML holds %s, which can run any code. If you "
                    "trust the file, call setSafeLoading(False) or unset OPENMMTORCH_SAFE_LOADING.",
                    what);
}
