// Between the core's arrays and PyTorch's values.
#ifndef OMT_LIBTORCH_TENSORS_H
#define OMT_LIBTORCH_TENSORS_H

#include "core/engine.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <vector>

namespace omt {

// A tensor on the array's own memory, which is on `device`.
at::Tensor wrap(const omt_array &array, c10::Device device);

// These two avoid the dispatcher, which is much of a small model's step on the CPU. seedFor() gives
// the gradient of the energy by itself, or an undefined tensor for autograd to make it.
at::Tensor copyOnHost(const omt_array &array);
at::Tensor seedFor(const at::Tensor &energy);

// The value as a contiguous tensor on `device`, of a dtype that an array can have.
at::Tensor normalize(const c10::IValue &value, c10::Device device);

// An array on a normalized tensor's memory.
omt_array viewOf(const at::Tensor &tensor);

// Describes what a model returned, and gives its items.
std::vector<c10::IValue> unpack(const c10::IValue &value, omt_returned &returned);

} // namespace omt

#endif
