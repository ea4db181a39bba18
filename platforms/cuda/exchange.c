#include "platforms/cuda/exchange.h"

#include <stdlib.h>
#include <string.h>

extern const char omt_source_arguments[], omt_source_exchange[];

static const char GATHERING[] = "gathering the model's inputs";

static void enter(const omt_exchange *exchange) {
    if (exchange->foreign)
        cuCtxPushCurrent(exchange->foreign);
}

static void leave(const omt_exchange *exchange) {
    if (exchange->foreign)
        cuCtxPopCurrent(NULL);
}

static omt_status compile(omt_exchange *exchange, const omt_cuda_compiler *compiler,
                          omt_error *error) {
    const size_t size = strlen(omt_source_arguments) + strlen(omt_source_exchange) + 1;
    char *source = calloc(size, 1);
    if (!source)
        return OMT_OUT_OF_MEMORY(error);
    omt_append(source, size, "%s%s", omt_source_arguments, omt_source_exchange);
    const omt_status status = compiler->compile(compiler->self, source, &exchange->module, error);
    free(source);
    OMT_TRY(status);
    const char *action = "loading a kernel";
    OMT_CUDA(cuModuleGetFunction(&exchange->gather, exchange->module, "gather"), action, error);
    OMT_CUDA(cuModuleGetFunction(&exchange->scatter, exchange->module, "scatter"), action, error);
    return OMT_OK;
}

omt_status omt_exchange_create(omt_exchange *exchange, const omt_session *session, int particles,
                               CUcontext foreign, const omt_cuda_compiler *compiler,
                               omt_error *error) {
    *exchange = (omt_exchange){.session = session, .foreign = foreign};
    const size_t atoms = session->plan.atoms;
    const char *action = "allocating the model's inputs";
    OMT_TRY(omt_slots_create(&exchange->slots, session->settings, particles, error));
    OMT_CUDA(cuMemAlloc(&exchange->device_slots, atoms * sizeof(omt_slot)), action, error);
    OMT_CUDA(cuMemAlloc(&exchange->block, omt_plan_block_bytes(&session->plan)), action, error);
    if (session->settings->cutoff > 0)
        OMT_CUDA(cuMemAlloc(&exchange->exact, 3 * atoms * sizeof(double)), action, error);
    void *mailbox = NULL;
    OMT_CUDA(cuMemHostAlloc(&mailbox, sizeof(omt_mailbox),
                            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
             action, error);
    exchange->mailbox = mailbox;
    exchange->mailbox->overflowed = 0;
    enter(exchange);
    const omt_status status = compile(exchange, compiler, error);
    leave(exchange);
    return status;
}

void omt_exchange_free(omt_exchange *exchange) {
    if (exchange->module) {
        enter(exchange);
        cuModuleUnload(exchange->module);
        leave(exchange);
    }
    const CUdeviceptr allocations[] = {exchange->device_slots, exchange->block, exchange->exact};
    for (size_t i = 0; i < sizeof allocations / sizeof *allocations; i++)
        if (allocations[i])
            cuMemFree(allocations[i]);
    if (exchange->mailbox)
        cuMemFreeHost((void *)exchange->mailbox);
    omt_slots_free(&exchange->slots);
}

unsigned omt_exchange_blocks(int atoms) {
    return 3U * atoms / OMT_EXCHANGE_BLOCK + 1;
}

static CUresult launch(CUfunction kernel, int atoms, void *arguments, CUstream stream) {
    return cuLaunchKernel(kernel, omt_exchange_blocks(atoms), 1, 1, OMT_EXCHANGE_BLOCK, 1, 1, 0,
                          stream, &arguments, NULL);
}

static int batch_size(int first, int count) {
    return count - first < OMT_SCALARS_PER_LAUNCH ? count - first : OMT_SCALARS_PER_LAUNCH;
}

omt_status omt_exchange_follow_order(omt_exchange *exchange, const omt_cuda_frame *frame,
                                     CUstream stream, omt_error *error) {
    if (!omt_slots_update(&exchange->slots, &frame->order))
        return OMT_OK;
    return omt_cuda_check(cuMemcpyHtoDAsync(exchange->device_slots, exchange->slots.slots,
                                            exchange->slots.atoms * sizeof(omt_slot), stream),
                          GATHERING, error);
}

omt_gather_arguments omt_exchange_gathering(const omt_exchange *exchange,
                                            const omt_cuda_frame *frame, int first) {
    const omt_plan *plan = &exchange->session->plan;
    omt_gather_arguments arguments = {
        .posq = frame->source_posq,
        .correction = frame->source_correction,
        .slots = exchange->device_slots,
        .positions_out = exchange->block + omt_plan_positions_offset(plan),
        .box_out = exchange->block,
        .parameters_out = exchange->block + omt_plan_parameter_offset(first),
        .exact_out = exchange->exact,
        .atoms = first == 0 ? plan->atoms : 0,
        .num_parameters = batch_size(first, plan->count - plan->first_parameter),
        .parameter_bytes = OMT_PARAMETER_BYTES,
        .is_double = plan->variant.dtype == OMT_FLOAT64,
    };
    for (int i = 0; i < 9; i++)
        arguments.box[i] = frame->conditions.box[i];
    for (int i = 0; i < arguments.num_parameters; i++)
        arguments.parameters[i] = frame->conditions.parameters[first + i];
    return arguments;
}

static omt_status gather(omt_exchange *exchange, const omt_cuda_frame *frame, double nudge,
                         CUstream stream, omt_error *error) {
    const omt_plan *plan = &exchange->session->plan;
    OMT_TRY(omt_exchange_follow_order(exchange, frame, stream, error));
    const int count = plan->count - plan->first_parameter;
    for (int first = 0; first == 0 || first < count; first += OMT_SCALARS_PER_LAUNCH) {
        omt_gather_arguments arguments = omt_exchange_gathering(exchange, frame, first);
        arguments.nudge = nudge;
        OMT_CUDA(launch(exchange->gather, arguments.atoms, &arguments, stream), GATHERING, error);
    }
    return OMT_OK;
}

omt_status omt_exchange_wait(const omt_exchange *exchange, CUstream stream, omt_error *error) {
    enter(exchange);
    const CUresult result = cuStreamSynchronize(stream);
    leave(exchange);
    return omt_cuda_check(result, "evaluating the forces", error);
}

omt_status omt_exchange_gather(omt_exchange *exchange, const omt_cuda_frame *frame, double nudge,
                               CUstream stream, omt_error *error) {
    if (!exchange->foreign)
        return gather(exchange, frame, nudge, stream, error);
    OMT_CUDA(cuStreamSynchronize(stream), "running the model", error);
    enter(exchange);
    const omt_status status = gather(exchange, frame, nudge, frame->stream, error);
    leave(exchange);
    OMT_TRY(status);
    return omt_exchange_wait(exchange, frame->stream, error);
}

static omt_scalar scalar_of(const omt_array *array, int index) {
    return (omt_scalar){(uintptr_t)array->data, array->dtype == OMT_FLOAT64, index};
}

omt_scatter_arguments omt_exchange_scattering(const omt_exchange *exchange,
                                              const omt_cuda_frame *frame, int first) {
    const omt_session *session = exchange->session;
    const omt_result *result = &session->result;
    const bool forces = first == 0 && frame->request.forces && result->forces.data;
    omt_scatter_arguments arguments = {
        .forces = (uintptr_t)result->forces.data,
        .slots = exchange->device_slots,
        .force_buffer = frame->force_buffer,
        .derivative_buffer = frame->derivative_buffer,
        .posq = frame->posq,
        .velm = frame->velm,
        .mailbox = (uintptr_t)exchange->mailbox,
        .scale = result->sign * OMT_FIXED_POINT_SCALE,
        .limit = OMT_FORCE_LIMIT,
        .atoms = forces ? session->plan.atoms : 0,
        .padded = frame->padded,
        .num_derivatives = batch_size(first, session->settings->derivatives.count),
        .is_double = result->forces.dtype == OMT_FLOAT64,
    };
    for (int i = 0; i < arguments.num_derivatives; i++)
        arguments.derivatives[i] =
            scalar_of(&result->derivatives[first + i], frame->derivative_indices[first + i]);
    return arguments;
}

static omt_status scatter(const omt_exchange *exchange, const omt_cuda_frame *frame, bool wait,
                          omt_error *error) {
    const omt_session *session = exchange->session;
    const int count = session->settings->derivatives.count;
    for (int first = 0; first == 0 || first < count; first += OMT_SCALARS_PER_LAUNCH) {
        omt_scatter_arguments arguments = omt_exchange_scattering(exchange, frame, first);
        if (wait) {
            arguments.posq = 0;
            arguments.energy = scalar_of(&session->result.energy, 0);
        }
        OMT_CUDA(launch(exchange->scatter, arguments.atoms, &arguments, frame->stream),
                 "adding the model's forces", error);
    }
    return OMT_OK;
}

omt_status omt_exchange_scatter(omt_exchange *exchange, const omt_cuda_frame *frame, bool wait,
                                omt_error *error) {
    enter(exchange);
    const omt_status status = scatter(exchange, frame, wait, error);
    leave(exchange);
    OMT_TRY(status);
    return wait ? omt_exchange_wait(exchange, frame->stream, error) : OMT_OK;
}

omt_status omt_exchange_download(const omt_array *array, CUstream stream, omt_array *copy,
                                 omt_error *error) {
    const size_t bytes = omt_array_bytes(array);
    *copy = *array;
    copy->data = malloc(bytes + 1);
    if (!copy->data)
        return OMT_OUT_OF_MEMORY(error);
    CUresult result = CUDA_SUCCESS;
    if (bytes > 0)
        result = cuMemcpyDtoHAsync(copy->data, (uintptr_t)array->data, bytes, stream);
    if (result == CUDA_SUCCESS)
        result = cuStreamSynchronize(stream);
    if (result != CUDA_SUCCESS) {
        free(copy->data);
        copy->data = NULL;
    }
    return omt_cuda_check(result, "reading the model's result", error);
}
