// Passes over a TorchScript graph in which every call has been inlined.
#ifndef OMT_LIBTORCH_GRAPHS_H
#define OMT_LIBTORCH_GRAPHS_H

#include <memory>
#include <string>

namespace torch::jit {
struct Graph;
}

namespace omt {

// A clause that names the first code whose side effects cannot be seen, or an empty string.
std::string findOpaqueCode(torch::jit::Graph &graph);

// Tracing stores a Python integer as a tensor, and loading puts that on the GPU, from where size
// arithmetic would have to read it back. This returns such constants to the host.
void keepSizesOnHost(torch::jit::Graph &graph);

// Replaces the operations that wait for the GPU only to check an error by ones that give NaN.
// Returns whether there were any.
bool removeErrorChecks(torch::jit::Graph &graph);

} // namespace omt

#endif
