#include "platforms/cuda/handover.h"

#include "platforms/cuda/stand_ins.h"
#include "platforms/cuda/streams.h"

static omt_status open_side(omt_handover *handover, omt_error *error) {
    const char *action = "creating an event";
    OMT_TRY(omt_stream_borrow(OMT_MODEL_STREAM, &handover->side, error));
    OMT_CUDA(cuEventCreate(&handover->forked, CU_EVENT_DISABLE_TIMING), action, error);
    return omt_cuda_check(cuEventCreate(&handover->joined, CU_EVENT_DISABLE_TIMING), action, error);
}

omt_status omt_handover_create(omt_handover *handover, int device, omt_error *error) {
    CUcontext openmm = NULL;
    CUdevice handle = 0;
    *handover = (omt_handover){0};
    OMT_CUDA(cuCtxGetCurrent(&openmm), "opening the device", error);
    OMT_CUDA(cuDeviceGet(&handle, device), "opening the device", error);
    OMT_CUDA(omt_primary_context(handle, &handover->primary), "opening the device for PyTorch",
             error);
    handover->foreign = openmm == handover->primary ? NULL : openmm;
    omt_handover_enter_primary(handover);
    const omt_status status = open_side(handover, error);
    omt_handover_leave(handover);
    return status;
}

void omt_handover_free(omt_handover *handover) {
    if (handover->forked)
        cuEventDestroy(handover->forked);
    if (handover->joined)
        cuEventDestroy(handover->joined);
    omt_stream_return(handover->side);
}

void omt_handover_enter_primary(const omt_handover *handover) {
    if (handover->foreign)
        cuCtxPushCurrent(handover->primary);
}

void omt_handover_enter_openmm(const omt_handover *handover) {
    if (handover->foreign)
        cuCtxPushCurrent(handover->foreign);
}

void omt_handover_leave(const omt_handover *handover) {
    if (handover->foreign)
        cuCtxPopCurrent(NULL);
}

CUstream omt_handover_stream(const omt_handover *handover) {
    return handover->on_side ? handover->side : handover->openmm;
}

omt_status omt_handover_follow_pytorch(const omt_handover *handover, omt_error *error) {
    return omt_order_streams(NULL, handover->forked, handover->side, error);
}

/* In a shared context OpenMM's stream is the default one, or is in order with it. */
omt_status omt_handover_fork(omt_handover *handover, omt_error *error) {
    if (handover->on_side)
        return OMT_OK;
    handover->on_side = true;
    if (handover->foreign)
        return omt_handover_follow_pytorch(handover, error);
    return omt_order_streams(handover->openmm, handover->forked, handover->side, error);
}

omt_status omt_handover_join(omt_handover *handover, omt_error *error) {
    if (!handover->on_side)
        return OMT_OK;
    handover->on_side = false;
    if (handover->foreign)
        return omt_cuda_check(cuStreamSynchronize(handover->side), "running the model", error);
    return omt_order_streams(handover->side, handover->joined, handover->openmm, error);
}

omt_status omt_handover_await_model(const omt_handover *handover, omt_error *error) {
    cuCtxPushCurrent(handover->primary);
    const CUresult result = cuEventSynchronize(handover->joined);
    cuCtxPopCurrent(NULL);
    return omt_cuda_check(result, "running the model", error);
}

omt_status omt_handover_wait(const omt_handover *handover, omt_error *error) {
    omt_handover_enter_openmm(handover);
    const CUresult result = cuStreamSynchronize(handover->openmm);
    omt_handover_leave(handover);
    return omt_cuda_check(result, "evaluating the forces", error);
}
