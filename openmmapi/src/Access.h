// Reads a member that OpenMM keeps private. An explicit instantiation may name one, so a change in
// OpenMM's headers is an error when this is compiled, never a wrong offset when it runs.
#ifndef OMT_ACCESS_H
#define OMT_ACCESS_H

// Defines TorchPlugin::name(Class &), which gives the member. Use it at global scope.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define OMT_ACCESS(name, Class, member)                                                            \
    namespace TorchPlugin {                                                                        \
    struct name##Tag {};                                                                           \
    auto pointerFor(name##Tag);                                                                    \
    template <auto Pointer>                                                                        \
    struct name##Access {                                                                          \
        friend auto pointerFor(name##Tag) { return Pointer; }                                      \
    };                                                                                             \
    template struct name##Access<&Class::member>;                                                  \
    inline auto &name(Class &object) {                                                             \
        return object.*pointerFor(name##Tag{});                                                    \
    }                                                                                              \
    }
// NOLINTEND(bugprone-macro-parentheses)

#endif
