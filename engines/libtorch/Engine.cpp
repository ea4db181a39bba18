// The function table of core/engine.h over LibTorch.
#include "core/failure.h"
#include "engines/libtorch/Gpu.h"
#include "engines/libtorch/Model.h"
#include "engines/libtorch/Snapshot.h"
#include "engines/libtorch/Tensors.h"

#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/autograd/autograd.h>

#include <dlfcn.h>

#include <cstring>
#include <optional>

using namespace omt;

struct omt_live { // NOLINT(readability-identifier-naming)
    omt_live() = default;
    omt_live(const omt_live &) = delete;
    omt_live &operator=(const omt_live &) = delete;
    ~omt_live() { omt_names_clear(&bufferNames); }

    c10::Device device{c10::kCPU}; // where the model is
    c10::Device memory{c10::kCPU}; // where the platform's arrays are
    std::optional<c10::Stream> stream;
    std::unique_ptr<CapturePool> pool;
    std::unique_ptr<Model> model;
    omt_names bufferNames{};
    std::optional<Snapshot> snapshot;

    bool capturing = false;
    std::vector<c10::IValue> inputs, items;
    std::vector<bool> overwritten; // the inputs that a rehearsal wrote to
    std::vector<at::Tensor> lent, captured;
};

namespace {

// The modes that a model runs in, whatever the caller's are.
class Modes {
public:
    explicit Modes(const omt_live &live) : stream(live.stream) {
        // The calling thread runs the backward pass: it alone is capturing.
        c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    }

private:
    c10::InferenceMode ordinary{false}; // turns grad mode on, and restores all of autograd's state
    c10::impl::ExcludeDispatchKeyGuard noAutocast{c10::autocast_dispatch_keyset};
    c10::OptionalStreamGuard stream;
};

// Finds the outermost operator that an exception passed through.
class Culprit {
public:
    Culprit() : handle(at::addThreadLocalCallback(at::RecordFunctionCallback(nullptr, onExit))) {
        name.clear();
    }
    Culprit(const Culprit &) = delete;
    Culprit &operator=(const Culprit &) = delete;
    ~Culprit() { at::removeCallback(handle); }

    static thread_local std::string name;

private:
    static void onExit(const at::RecordFunction &function, at::ObserverContext * /*context*/) {
        if (std::uncaught_exceptions() > 0 && function.scope() == at::RecordScope::FUNCTION &&
            function.operator_name())
            name = function.name();
    }

    at::CallbackHandle handle;
};

thread_local std::string Culprit::name;

// TorchScript puts the cause after a traceback that may not fit.
omt_status report(const char *text, omt_error *error) {
    std::string whole = text;
    whole.erase(std::min(whole.find("Exception raised from "), whole.size()));
    const size_t room = OMT_MESSAGE_SIZE - 64;
    if (whole.size() > room && whole.find("Traceback of TorchScript") != std::string::npos)
        whole = "Traceback of TorchScript\n" + whole.substr(whole.size() - room);
    omt_error_set(error, "%s", whole.c_str());
    const bool memory = whole.find("out of memory") != std::string::npos ||
                        whole.find("can't allocate memory") != std::string::npos;
    return memory ? OMT_NO_MEMORY : OMT_MODEL_ERROR;
}

void blameCulprit(omt_error *error) {
    omt_failure_shorten(error);
    const char *place = std::strstr(error->message, "\n  File \"");
    omt_error_set(error, "the operation '%s' cannot be recorded (%.*s)%s", Culprit::name.c_str(),
                  static_cast<int>(std::strcspn(error->message, "\n")), error->message,
                  place != nullptr ? place : "");
}

template <typename Work>
omt_status guarded(omt_live *live, omt_error *error, Work work) noexcept {
    try {
        const Modes modes(*live);
        std::optional<Culprit> culprit;
        if (live->capturing)
            culprit.emplace();
        work();
        return OMT_OK;
    } catch (const Refusal &refusal) {
        return OMT_FAIL(error, OMT_INVALID, "%s", refusal.what());
    } catch (const std::bad_alloc &) {
        return OMT_OUT_OF_MEMORY(error);
    } catch (const std::exception &exception) {
        const omt_status status = report(exception.what(), error);
        if (live->capturing && status == OMT_MODEL_ERROR && !Culprit::name.empty())
            blameCulprit(error);
        return status;
    }
}

template <typename Work>
void quietly(omt_live *live, Work work) noexcept {
    omt_error ignored;
    guarded(live, &ignored, work);
}

omt_array lend(omt_live *live, const c10::IValue &value, c10::Device device) {
    auto &holder = live->capturing ? live->captured : live->lent;
    holder.push_back(normalize(value, device));
    return viewOf(holder.back());
}

void loadLibraries(const omt_names &paths) {
    for (int i = 0; i < paths.count; i++)
        if (dlopen(paths.items[i], RTLD_NOW) == nullptr)
            throw Refusal("The operator library '" + std::string(paths.items[i]) +
                          "' could not be loaded: " + dlerror() +
                          ". Check the path given to addOperatorLibrary(), and that the library "
                          "was built for this PyTorch.");
}

void unload(omt_live *live) {
    const bool onGpu = live->device.is_cuda();
    delete live;
    omt_live none;
    if (onGpu)
        quietly(&none, releaseCachedMemory);
}

omt_status load(const omt_settings *settings, const omt_placement *placement, omt_live **loaded,
                omt_error *error) {
    auto *live = new (std::nothrow) omt_live;
    if (live == nullptr)
        return OMT_OUT_OF_MEMORY(error);
    const omt_status status = guarded(live, error, [&] {
        if (placement->device != OMT_HOST)
            live->device = openGpu(placement->device);
        if (placement->stream != nullptr) {
            live->stream = wrapStream(placement->stream, live->device);
            live->memory = live->device;
        }
        const Modes modes(*live);
        loadLibraries(settings->libraries);
        const auto open = omt_model_form(settings->model) == OMT_PACKAGE ? loadPackage : loadScript;
        live->model = open(settings->model, live->device);
        for (const auto &buffer : live->model->buffers())
            if (omt_names_add(&live->bufferNames, buffer.first.c_str(), error) != OMT_OK)
                throw std::bad_alloc();
    });
    if (status == OMT_OK)
        *loaded = live;
    else
        unload(live);
    return status;
}

omt_signature signature(omt_live *live) {
    const Model &model = *live->model;
    return {static_cast<int>(model.arguments.size()), model.arguments.data(), false};
}

c10::IValue prepare(const omt_live &live, const omt_input &input, bool copy) {
    if (input.as_float)
        return input.value;
    if (live.device.is_cpu()) // which is never captured
        return copyOnHost(input.array).set_requires_grad(input.requires_grad);
    at::Tensor tensor = wrap(input.array, live.memory);
    if (copy)
        tensor = live.device == live.memory ? tensor.clone() : tensor.to(live.device);
    return tensor.set_requires_grad(input.requires_grad);
}

omt_status forward(omt_live *live, const omt_call *call, omt_returned *returned, omt_error *error) {
    return guarded(live, error, [&] {
        live->lent.clear();
        live->items.clear();
        live->inputs.clear();
        live->overwritten.resize(call->count);
        for (int i = 0; i < call->count; i++)
            live->inputs.push_back(
                prepare(*live, call->inputs[i], call->mode != OMT_CAPTURE || live->overwritten[i]));
        live->items =
            unpack(live->model->call(live->inputs, call->mode != OMT_ORDINARY), *returned);
        for (int i = 0; i < call->count && call->mode == OMT_REHEARSAL; i++)
            if (live->inputs[i].isTensor() && live->inputs[i].toTensor()._version() > 0)
                live->overwritten[i] = true;
    });
}

omt_status fetch(omt_live *live, int item, omt_array *array, omt_error *error) {
    return guarded(live, error, [&] { *array = lend(live, live->items.at(item), live->memory); });
}

omt_status differentiate(omt_live *live, const omt_gradients *wanted, omt_array *arrays,
                         omt_error *error) {
    return guarded(live, error, [&] {
        const at::Tensor &energy = live->items.at(wanted->energy).toTensor();
        std::vector<at::Tensor> inputs;
        for (int i = 0; i < wanted->count; i++) {
            arrays[i].data = nullptr;
            inputs.push_back(live->inputs.at(wanted->inputs[i]).toTensor());
        }
        if (!energy.requires_grad())
            return;
        const bool allowUnused = true;
        const auto gradients =
            torch::autograd::grad({energy}, inputs, {seedFor(energy)}, false, false, allowUnused);
        for (int i = 0; i < wanted->count; i++) {
            const at::Tensor &gradient = gradients[i];
            if (gradient.defined())
                arrays[i] =
                    lend(live, gradient.is_sparse() ? gradient.to_dense() : gradient, live->memory);
        }
    });
}

omt_status saveState(omt_live *live, omt_error *error) {
    return guarded(live, error, [&] { live->snapshot.emplace(live->model->state()); });
}

omt_status restoreState(omt_live *live, omt_error *error) {
    return guarded(live, error, [&] { live->snapshot.value().restore(); });
}

omt_status compareState(omt_live *live, omt_change *change, omt_error *error) {
    return guarded(live, error, [&] { *change = live->snapshot.value().compare(); });
}

void dropState(omt_live *live) {
    live->snapshot.reset();
}

const char *opaqueCode(omt_live *live) {
    return live->model->opaque.empty() ? nullptr : live->model->opaque.c_str();
}

omt_status beginCapture(omt_live *live, omt_error *error) {
    OMT_TRY(guarded(live, error,
                    [&] { live->pool = std::make_unique<CapturePool>(live->stream.value()); }));
    live->capturing = true;
    return OMT_OK;
}

void endCapture(omt_live *live) {
    live->capturing = false;
    live->items.clear();
    live->inputs.clear();
    quietly(live, [&] { live->pool->close(); });
}

void releaseCapture(omt_live *live) {
    live->captured.clear();
    live->pool.reset();
}

const omt_names *buffers(omt_live *live) {
    return &live->bufferNames;
}

omt_status readBuffer(omt_live *live, int index, omt_array *array, omt_error *error) {
    return guarded(live, error, [&] {
        const c10::IValue buffer = live->model->buffers().at(index).second;
        if (buffer.toTensor().layout() != at::kStrided || buffer.toTensor().is_complex())
            throw Refusal("The buffer '" + std::string(live->bufferNames.items[index]) +
                          "' is sparse or complex. Only dense, real ones can be read or set.");
        live->lent.clear();
        *array = lend(live, buffer, c10::kCPU);
    });
}

omt_status writeBuffer(omt_live *live, int index, const omt_array *array, omt_error *error) {
    return guarded(live, error, [&] {
        live->model->buffers().at(index).second.toTensor().detach().copy_(wrap(*array, c10::kCPU));
    });
}

} // namespace

extern "C" __attribute__((visibility("default"))) const omt_engine omt_libtorch_engine = {
    "libtorch", load,           unload,       signature,    forward,     fetch,      differentiate,
    nullptr,    saveState,      restoreState, compareState, dropState,   opaqueCode, beginCapture,
    endCapture, releaseCapture, buffers,      readBuffer,   writeBuffer,
};
