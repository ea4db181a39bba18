#include "platforms/cuda/nodes.h"
#include "tests/c/cuda/simulated.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <vector>

using Work = std::function<void()>;

struct CUctx_st {};

struct CUgraphNode_st {
    size_t index;
    Work work;
    std::vector<size_t> after;
    CUgraph graph;
};

struct CUgraph_st {
    std::deque<CUgraphNode_st> nodes;

    CUgraphNode add(Work work, std::vector<size_t> after) {
        return &nodes.emplace_back(
            CUgraphNode_st{nodes.size(), std::move(work), std::move(after), this});
    }
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    std::deque<Work> queue;
    size_t done = 0;
    CUgraph recording = nullptr;
    std::vector<size_t> tips; // the nodes that the next recorded one must follow

    void runUntil(size_t count) {
        while (done < count) {
            const Work work = queue.front();
            queue.pop_front();
            done++;
            work();
        }
    }
    void finish() { runUntil(done + queue.size()); }
};

struct CUevent_st {
    CUstream stream;
    size_t count;
    CUgraph recording;
    std::vector<size_t> tips;
};

simulated_counts simulated;

namespace {

CUctx_st primary, other;
std::vector<CUcontext> contexts{&primary};
std::map<CUcontext, CUstream_st> defaultStreams;
std::list<CUstream_st> streams;

CUstream_st &streamOf(CUstream stream) {
    return stream != nullptr ? *stream : defaultStreams[contexts.back()];
}

CUresult enqueue(CUstream handle, Work work) {
    CUstream_st &stream = streamOf(handle);
    if (stream.recording == nullptr)
        stream.queue.push_back(std::move(work));
    else
        stream.tips = {stream.recording->add(std::move(work), stream.tips)->index};
    return CUDA_SUCCESS;
}

std::vector<char> copyOf(const void *data, size_t bytes) {
    return {static_cast<const char *>(data), static_cast<const char *>(data) + bytes};
}

Work workOf(CUfunction function, unsigned blocks, unsigned threads, void **arguments) {
    const auto *kernel = reinterpret_cast<const simulated_kernel *>(function);
    return [=, argument = copyOf(arguments[0], kernel->argument_bytes)] {
        kernel->run(argument.data(), blocks, threads);
    };
}

Work workOf(const CUDA_KERNEL_NODE_PARAMS *launch) {
    return workOf(launch->func, launch->gridDimX, launch->blockDimX, launch->kernelParams);
}

// The last node that may run is always the next to.
void replay(const std::deque<CUgraphNode_st> &nodes) {
    std::vector<bool> done(nodes.size());
    const auto isReady = [&](const CUgraphNode_st &node) {
        return !done[node.index] && std::all_of(node.after.begin(), node.after.end(),
                                                [&](size_t index) { return done[index]; });
    };
    for (size_t count = 0; count < nodes.size(); count++) {
        const auto next = std::find_if(nodes.rbegin(), nodes.rend(), isReady);
        next->work();
        done[next->index] = true;
    }
}

template <class Graph>
CUresult copyGraph(Graph **copy, CUgraph original) {
    *copy = new Graph;
    for (const CUgraphNode_st &node : original->nodes)
        (*copy)->add(node.work, node.after);
    simulated.held++;
    return CUDA_SUCCESS;
}

template <class Graph>
CUresult destroyGraph(Graph *graph) {
    delete graph;
    simulated.held--;
    return CUDA_SUCCESS;
}

template <class Wanted>
CUresult listNodes(CUgraph graph, CUgraphNode *nodes, size_t *count, Wanted wanted) {
    *count = 0;
    for (CUgraphNode_st &node : graph->nodes) {
        if (wanted(node) && nodes != nullptr)
            nodes[*count] = &node;
        *count += wanted(node);
    }
    return CUDA_SUCCESS;
}

template <class T, class U>
CUresult give(T *target, U value) {
    *target = value;
    return CUDA_SUCCESS;
}

} // namespace

const omt_cuda_compiler simulated_compiler = {
    [](void *, const char *, CUmodule *, omt_error *) { return OMT_OK; }, nullptr};

void simulated_use_context(int isPrimary) {
    contexts = {isPrimary != 0 ? &primary : &other};
}

void simulated_launch(CUstream stream, void (*work)(const void *), const void *argument,
                      size_t bytes) {
    enqueue(stream, [work, copy = copyOf(argument, bytes)] { work(copy.data()); });
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// ---- Contexts, and a device with one multiprocessor and no cooperative launch

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return give(device, ordinal);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
    return give(context, &primary);
}
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) {
    return give(bytes, size_t{1} << 30U);
}
CUresult cuCtxGetCurrent(CUcontext *context) {
    return give(context, contexts.back());
}
CUresult cuCtxGetDevice(CUdevice *device) {
    return give(device, 0);
}
CUresult cuCtxGetStreamPriorityRange(int *, int *) {
    return CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
    return contexts.push_back(context), CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext *) {
    return contexts.pop_back(), CUDA_SUCCESS;
}
CUresult cuGetErrorName(CUresult, const char **) {
    return CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult, const char **) {
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    return give(value, attribute != CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
}

CUresult cuCtxSynchronize() {
    streamOf(nullptr).finish();
    for (CUstream_st &stream : streams)
        stream.finish();
    return CUDA_SUCCESS;
}

// ---- Streams and events

CUresult cuStreamCreate(CUstream *stream, unsigned) {
    return give(stream, &streams.emplace_back());
}
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned, int) {
    return cuStreamCreate(stream, 0);
}
CUresult cuStreamDestroy(CUstream) {
    return CUDA_SUCCESS;
}
CUresult cuStreamSynchronize(CUstream stream) {
    return simulated.waits++, streamOf(stream).finish(), CUDA_SUCCESS;
}
CUresult cuEventCreate(CUevent *event, unsigned) {
    return give(event, new CUevent_st{});
}
CUresult cuEventSynchronize(CUevent event) {
    if (event->stream != nullptr)
        event->stream->runUntil(event->count);
    return simulated.waits++, CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) {
    return delete event, CUDA_SUCCESS;
}

// Each time that it is asked, a stream has done one thing more.
CUresult cuStreamQuery(CUstream handle) {
    CUstream_st &stream = streamOf(handle);
    stream.runUntil(stream.done + !stream.queue.empty());
    return stream.queue.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    CUstream_st &stream = streamOf(handle);
    return give(event, CUevent_st{&stream, stream.done + stream.queue.size(), stream.recording,
                                  stream.tips});
}

// A stream that waits for one which is being recorded joins the recording.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    if (event->recording != nullptr) {
        stream->tips.insert(stream->tips.end(), event->tips.begin(), event->tips.end());
        return give(&stream->recording, event->recording);
    }
    return enqueue(stream, [recorded = *event] { recorded.stream->runUntil(recorded.count); });
}

// ---- Memory, which starts as NaN

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned) {
    simulated.held++;
    return give(memory, memset(malloc(bytes), 0xff, bytes));
}

CUresult cuMemFreeHost(void *memory) {
    cuCtxSynchronize();
    free(memory);
    simulated.held--;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes) {
    return cuMemHostAlloc(reinterpret_cast<void **>(memory), bytes, 0);
}
CUresult cuMemFree(CUdeviceptr memory) {
    return cuMemFreeHost(reinterpret_cast<void *>(memory));
}
CUresult cuPointerGetAttribute(void *, CUpointer_attribute, CUdeviceptr) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t bytes, CUstream stream) {
    return enqueue(stream, [=, staged = copyOf(source, bytes)] {
        memcpy(reinterpret_cast<void *>(target), staged.data(), bytes);
    });
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t bytes, CUstream stream) {
    return enqueue(stream, [=] { memcpy(target, reinterpret_cast<void *>(source), bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t count, CUstream stream) {
    return enqueue(stream, [=] { memset(reinterpret_cast<void *>(target), value, count); });
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream stream) {
    return enqueue(stream,
                   [=] { std::fill_n(reinterpret_cast<unsigned *>(target), count, value); });
}

// ---- Kernels

CUresult cuModuleUnload(CUmodule) {
    return CUDA_SUCCESS;
}
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute, CUfunction) {
    return give(value, 0);
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) {
    return CUDA_SUCCESS;
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction, int, size_t) {
    return give(blocks, 1);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *launch, CUfunction function, void **arguments,
                          void **) {
    simulated.launches++;
    return enqueue(launch->hStream,
                   workOf(function, launch->gridDimX, launch->blockDimX, arguments));
}

CUresult cuLaunchCooperativeKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,
                                   unsigned, unsigned, CUstream, void **) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) {
    *function =
        reinterpret_cast<CUfunction>(const_cast<simulated_kernel *>(simulated_find_kernel(name)));
    return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned, CUstream stream, void **arguments, void **) {
    simulated.launches++;
    return enqueue(stream, workOf(function, blocks, threads, arguments));
}

// ---- Graphs

CUresult cuGraphClone(CUgraph *copy, CUgraph original) {
    return copyGraph(copy, original);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *copy, CUgraph original, unsigned long long) {
    return copyGraph(copy, original);
}
CUresult cuGraphDestroy(CUgraph graph) {
    return destroyGraph(graph);
}
CUresult cuGraphExecDestroy(CUgraphExec graph) {
    return destroyGraph(graph);
}
CUresult cuGraphNodeGetType(CUgraphNode, CUgraphNodeType *type) {
    return give(type, CU_GRAPH_NODE_TYPE_KERNEL);
}
CUresult cuGraphMemcpyNodeGetParams(CUgraphNode, CUDA_MEMCPY3D *) {
    return CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode, CUDA_KERNEL_NODE_PARAMS *) {
    return CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode, CUkernelNodeAttrID,
                                       const CUkernelNodeAttrValue *) {
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    simulated.held++;
    return give(&stream->recording, new CUgraph_st);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    *graph = stream->recording;
    for (CUstream_st &each : streams)
        if (each.recording == *graph) {
            each.recording = nullptr;
            each.tips.clear();
        }
    return CUDA_SUCCESS;
}

CUresult omt_cu_capture_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *,
                             CUgraph *graph, const CUgraphNode **, size_t *) {
    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return give(graph, stream->recording);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    return listNodes(graph, nodes, count, [](const CUgraphNode_st &) { return true; });
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    return listNodes(graph, nodes, count,
                     [](const CUgraphNode_st &node) { return node.after.empty(); });
}

CUresult omt_cu_dependents(CUgraphNode node, CUgraphNode *dependents, size_t *count) {
    return listNodes(node->graph, dependents, count, [node](const CUgraphNode_st &later) {
        return std::count(later.after.begin(), later.after.end(), node->index) > 0;
    });
}

CUresult omt_cu_add_edges(CUgraph, const CUgraphNode *from, const CUgraphNode *to, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i]->after.push_back(from[i]->index);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *launch) {
    *node = graph->add(workOf(launch), {});
    for (size_t i = 0; i < count; i++)
        (*node)->after.push_back(after[i]->index);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *launch) {
    simulated.updates++;
    return give(&graph->nodes[node->index].work, workOf(launch));
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    simulated.launches++;
    return enqueue(stream, [nodes = graph->nodes] { replay(nodes); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
