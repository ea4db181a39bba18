#include "engines/libtorch/Snapshot.h"

#include <ATen/core/class_type.h>
#include <c10/core/GradMode.h>

namespace omt {
namespace {

bool isDense(const at::Tensor &tensor) {
    return tensor.layout() == at::kStrided;
}

const void *addressOf(const at::Tensor &tensor) {
    return isDense(tensor) ? tensor.const_data_ptr() : nullptr;
}

// A dict's members are its keys and values in turn.
NamedValues membersOf(const std::string &name, const c10::IValue &value) {
    NamedValues members;
    if (value.isObject()) {
        const auto &object = value.toObjectRef();
        for (size_t i = 0; i < object.slots().size(); i++) {
            const bool named = i < object.type()->numAttributes();
            const std::string slot = named ? object.type()->getAttributeName(i) : "";
            members.emplace_back(name.empty() ? slot : name + "." += slot, object.getSlot(i));
        }
    } else if (value.isList() || value.isTuple()) {
        for (const c10::IValue &item :
             value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef())
            members.emplace_back(name, item);
    } else if (value.isGenericDict()) {
        for (const auto &entry : value.toGenericDict()) {
            members.emplace_back(name, entry.key());
            members.emplace_back(name, entry.value());
        }
    }
    return members;
}

void refill(const c10::IValue &container, const NamedValues &members) {
    if (container.isObject()) {
        for (size_t i = 0; i < members.size(); i++)
            container.toObjectRef().setSlot(i, members[i].second);
    } else if (container.isList()) {
        const auto list = container.toList();
        list.clear();
        for (const auto &member : members)
            list.push_back(member.second);
    } else if (container.isGenericDict()) {
        const auto dict = container.toGenericDict();
        dict.clear();
        for (size_t i = 0; i < members.size(); i += 2)
            dict.insert(members[i].second, members[i + 1].second);
    }
}

} // namespace

bool Snapshot::SavedTensor::wasMoved() const {
    return addressOf(tensor) != address || tensor.sizes() != values.sizes();
}

// A write through .data leaves the version as it was.
bool Snapshot::SavedTensor::wasWritten() const {
    return tensor._version() != version || (isDense(tensor) && !tensor.equal(values));
}

Snapshot::Snapshot(const NamedValues &roots) {
    NamedValues pending = roots;
    while (!pending.empty()) {
        const auto next = std::move(pending.back());
        pending.pop_back();
        save(next.first, next.second, pending);
    }
}

void Snapshot::save(const std::string &name, const c10::IValue &value, NamedValues &pending) {
    if (value.isTensor()) {
        const at::Tensor &tensor = value.toTensor();
        if (tensor.defined() && seen.insert(tensor.unsafeGetTensorImpl()).second)
            tensors.push_back(
                {name, tensor, tensor.detach().clone(), addressOf(tensor), tensor._version()});
    } else if (value.isPtrType() && seen.insert(value.internalToPointer()).second) {
        containers.push_back({name, value, membersOf(name, value)});
        const NamedValues &members = containers.back().members;
        pending.insert(pending.end(), members.begin(), members.end());
    }
}

void Snapshot::restore() {
    const c10::NoGradGuard noGradients;
    for (const SavedContainer &saved : containers)
        refill(saved.container, saved.members);
    for (SavedTensor &saved : tensors) {
        if (saved.wasMoved())
            saved.tensor.set_data(saved.values.clone());
        else if (saved.wasWritten())
            saved.tensor.copy_(saved.values);
        // Adding a function of the positions in place ties a buffer to that call's autograd graph.
        if (saved.tensor.grad_fn() && !saved.tensor.is_view())
            saved.tensor.detach_();
        saved.address = addressOf(saved.tensor);
        saved.version = saved.tensor._version();
    }
}

omt_change Snapshot::compare() const {
    omt_change change{};
    const auto note = [&change](const char *verb, const std::string &name) {
        if (change.on_host[0] == '\0')
            omt_append(change.on_host, sizeof change.on_host, "it %s '%s'", verb, name.c_str());
    };
    for (const SavedContainer &saved : containers) {
        const NamedValues members = membersOf(saved.name, saved.container);
        if (members.size() != saved.members.size())
            note("changes the length of its attribute", saved.name);
        for (size_t i = 0; i < std::min(members.size(), saved.members.size()); i++)
            if (!members[i].second.isSameIdentity(saved.members[i].second) &&
                !(members[i].second.isDevice() && members[i].second == saved.members[i].second))
                note("assigns its attribute", members[i].first);
    }
    for (const SavedTensor &saved : tensors) {
        if (saved.wasMoved())
            note("resizes its tensor", saved.name);
        else if (!saved.wasWritten())
            continue;
        else if (saved.tensor.is_cuda())
            change.in_place = true;
        else
            note("writes to the host tensor", saved.name);
    }
    return change;
}

} // namespace omt
