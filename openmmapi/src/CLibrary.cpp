// The C API's functions that concern the whole library.
#include "core/text.h"
#include "openmmapi/src/CBoundary.h"

#include <dlfcn.h>
#include <filesystem>

namespace {

thread_local omt_error lastError;

std::string findPluginsDirectory() {
    Dl_info library{};
    if (dladdr(reinterpret_cast<void *>(&findPluginsDirectory), &library) == 0)
        return "";
    std::error_code ignored;
    return std::filesystem::absolute(library.dli_fname, ignored).parent_path() / "plugins";
}

// Found at load time, since a relative library path means another place after a chdir().
const std::string pluginsDirectory = findPluginsDirectory();

} // namespace

OpenMM_TorchResult TorchPlugin::failWith(const char *message) noexcept {
    omt_assign(lastError.message, sizeof lastError.message, message);
    return OpenMM_Torch_Failure;
}

const char *OpenMM_Torch_getLastError() {
    return lastError.message;
}

OpenMM_TorchResult OpenMM_Torch_try(void (*body)(void *data), void *data) {
    return TorchPlugin::guarded([&] { TorchPlugin::required(body)(data); });
}

const char *OpenMM_Torch_getPluginsDirectory() {
    return pluginsDirectory.c_str();
}

void OpenMM_Torch_setSafeLoading(OpenMM_Boolean safe) {
    TorchPlugin::setSafeLoading(safe != 0);
}

OpenMM_Boolean OpenMM_Torch_getSafeLoading() {
    return TorchPlugin::toBoolean(TorchPlugin::getSafeLoading());
}
