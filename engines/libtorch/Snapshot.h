// A model's state at one moment: every attribute, container and tensor that it can reach.
#ifndef OMT_LIBTORCH_SNAPSHOT_H
#define OMT_LIBTORCH_SNAPSHOT_H

#include "engines/libtorch/Model.h"

#include <ATen/core/Tensor.h>

#include <unordered_set>

namespace omt {

class Snapshot {
public:
    explicit Snapshot(const NamedValues &roots);

    // Writes tensors in place.
    void restore();

    omt_change compare() const;

private:
    struct SavedTensor {
        std::string name;
        at::Tensor tensor, values;
        const void *address;
        int64_t version;

        bool wasMoved() const;
        bool wasWritten() const;
    };

    // An object, a list or a dict, with what it held.
    struct SavedContainer {
        std::string name;
        c10::IValue container;
        NamedValues members;
    };

    void save(const std::string &name, const c10::IValue &value, NamedValues &pending);

    std::vector<SavedTensor> tensors;
    std::vector<SavedContainer> containers;
    std::unordered_set<const void *> seen;
};

} // namespace omt

#endif
