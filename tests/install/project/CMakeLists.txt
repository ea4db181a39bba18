# A user's project, which knows OpenMMTorch only through find_package.
cmake_minimum_required(VERSION 3.24)
project(Outside C CXX)

find_package(OpenMMTorch 2.0 REQUIRED)
add_compile_definitions(OPENMM_PLUGINS="${OpenMMTorch_OPENMM_PLUGIN_DIR}"
                        TORCH_PLUGINS="${OpenMMTorch_PLUGIN_DIR}")

add_executable(from_c from_c.c)
target_link_libraries(from_c PRIVATE OpenMMTorch::OpenMMTorch)

add_executable(from_cpp from_cpp.cpp)
target_link_libraries(from_cpp PRIVATE OpenMMTorch::OpenMMTorch OpenMMTorch::LibTorch)
