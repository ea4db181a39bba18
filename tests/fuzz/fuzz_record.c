/* A package's record that parses is complete and in range. */
#include "core/package.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    omt_error error;
    omt_package *package = NULL;
    if (omt_package_parse((const char *)data, size, &package, &error) != OMT_OK)
        return 0;
    REQUIRE(package->atoms > 0 && package->parameters >= 0 && package->pairs >= 0);
    REQUIRE(*package->torch && *package->architecture);
    REQUIRE(package->buffers.count == package->constants.count);
    omt_package_free(package);
    return 0;
}
