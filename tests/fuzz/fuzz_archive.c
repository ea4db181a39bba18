/* An archive is accepted, or refused with a message that names it. */
#include "core/archive.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    omt_error error;
    omt_form form = OMT_CALLABLE;
    omt_package *package = NULL;
    if (omt_archive_check(data, size, "Sample", &form, &package, &error) == OMT_OK)
        REQUIRE(form == OMT_PACKAGE || (form != OMT_CALLABLE && !package));
    else
        REQUIRE(!package && strstr(error.message, "Sample") == error.message);
    omt_package_free(package);
    return 0;
}
