/* A fuzzer is one function, which libFuzzer calls. It aborts when a property does not hold. */
#ifndef OMT_FUZZ_H
#define OMT_FUZZ_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size); /* NOLINT: libFuzzer's name */

#endif
