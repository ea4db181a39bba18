# cmake -S examples/c -B build/example -DCMAKE_PREFIX_PATH=<where openmmtorch is installed>
cmake_minimum_required(VERSION 3.24)
project(RunModel C)

find_package(OpenMMTorch REQUIRED)

add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE OpenMMTorch::OpenMMTorch)
target_compile_definitions(run_model PRIVATE OPENMM_PLUGIN_DIR="${OpenMMTorch_OPENMM_PLUGIN_DIR}")
