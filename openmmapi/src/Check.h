// Carries the core's errors into C++.
#ifndef OMT_CHECK_H
#define OMT_CHECK_H

#include "core/error.h"
#include "openmm/OpenMMException.h"

namespace TorchPlugin {

inline void check(omt_status status, const omt_error &error) {
    if (status != OMT_OK)
        throw OpenMM::OpenMMException(error.message);
}

} // namespace TorchPlugin

#endif
