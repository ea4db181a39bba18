# Finds OpenMM, LibTorch and the CUDA headers. Nothing found is cached, so that the build follows
# the environment when a package in it changes.

find_package(Threads REQUIRED)
find_package(ZLIB)
if(NOT ZLIB_FOUND)
  message(FATAL_ERROR "zlib's headers are missing. Install zlib1g-dev (Debian), zlib-devel "
                      "(Fedora) or zlib (conda-forge).")
endif()
if(OPENMMTORCH_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.11 QUIET COMPONENTS Interpreter)
endif()

# Sets `variable` to the value of `option`, or else to the prefix of a Python package. With -E,
# Python sees the environment being installed into even from inside pip's isolated build.
function(omt_locate variable package option)
  set(prefix "${${option}}")
  foreach(flag -E -B)
    if(Python_FOUND AND NOT prefix)
      execute_process(COMMAND ${Python_EXECUTABLE} ${flag} ${CMAKE_CURRENT_LIST_DIR}/locate.py
                      ${package} OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
    endif()
  endforeach()
  if(NOT prefix)
    message(FATAL_ERROR "${package} was not found. Run 'pip install ${package}', or set ${option} "
                        "to the folder that holds its include/ and lib/.")
  endif()
  set(${variable} ${prefix} PARENT_SCOPE)
endfunction()

# ---- OpenMM

omt_locate(OPENMM_ROOT openmm OPENMM_DIR)
set(OPENMM_INCLUDE_DIR ${OPENMM_ROOT}/include)
set(OPENMM_LIBRARY_DIR ${OPENMM_ROOT}/lib)
set(OPENMM_LIBRARY ${OPENMM_LIBRARY_DIR}/libOpenMM.so)
if(NOT EXISTS ${OPENMM_LIBRARY} OR NOT EXISTS ${OPENMM_INCLUDE_DIR}/OpenMMCWrapper.h)
  message(FATAL_ERROR "${OPENMM_ROOT} lacks lib/libOpenMM.so or include/OpenMMCWrapper.h. Set "
                      "OPENMM_DIR to a full installation of OpenMM.")
endif()
add_library(OpenMMTorch::OpenMM SHARED IMPORTED)
set_target_properties(OpenMMTorch::OpenMM PROPERTIES IMPORTED_LOCATION ${OPENMM_LIBRARY}
                      INTERFACE_INCLUDE_DIRECTORIES ${OPENMM_INCLUDE_DIR})

try_run(version_status version_built ${PROJECT_BINARY_DIR}/openmm_version
        ${CMAKE_CURRENT_LIST_DIR}/openmm_version.c LINK_LIBRARIES OpenMMTorch::OpenMM
        COMPILE_OUTPUT_VARIABLE version_log RUN_OUTPUT_VARIABLE OPENMM_VERSION)
if(NOT version_built OR NOT version_status EQUAL 0)
  message(FATAL_ERROR "A program linked to ${OPENMM_LIBRARY} does not run. For conda's OpenMM, use "
                      "conda's compilers (cxx-compiler).\n${version_log}${OPENMM_VERSION}")
elseif(OPENMM_VERSION VERSION_LESS 8.5)
  message(FATAL_ERROR "${OPENMM_ROOT} holds OpenMM ${OPENMM_VERSION}. Upgrade to 8.5 or later.")
endif()
message(STATUS "OpenMM ${OPENMM_VERSION}: ${OPENMM_ROOT}")

# ---- LibTorch. Its own CMake package is only read: running it would need nvcc.

omt_locate(TORCH_ROOT torch PYTORCH_DIR)
find_library(TORCH_CPU_LIBRARY torch_cpu PATHS ${TORCH_ROOT}/lib NO_DEFAULT_PATH NO_CACHE)
set(torch_config ${TORCH_ROOT}/share/cmake/Torch/TorchConfig.cmake)
if(EXISTS ${TORCH_ROOT}/version.py)
  set(torch_version_file ${TORCH_ROOT}/version.py)
  file(STRINGS ${torch_version_file} TORCH_VERSION REGEX "^__version__ *=")
else()
  set(torch_version_file ${TORCH_ROOT}/build-version)
  if(EXISTS ${torch_version_file})
    file(STRINGS ${torch_version_file} TORCH_VERSION)
  endif()
endif()
string(REGEX MATCH "[0-9][^'\"]*" TORCH_VERSION "${TORCH_VERSION}")
if(NOT TORCH_CPU_LIBRARY OR NOT TORCH_VERSION OR NOT EXISTS ${torch_config})
  message(FATAL_ERROR "${TORCH_ROOT} is not LibTorch. Set PYTORCH_DIR to an unpacked LibTorch, or "
                      "to the folder 'torch' in site-packages.")
endif()
set(TORCH_LIBRARY_DIR ${TORCH_ROOT}/lib)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_version_file}
             ${OPENMM_LIBRARY} pyproject.toml)

file(STRINGS ${torch_config} torch_standard REGEX "(CXX_STANDARD |cxx_std_)[0-9]+")
string(REGEX MATCH "[0-9]+" torch_standard "${torch_standard};17")
file(STRINGS ${torch_config} torch_abi REGEX "_GLIBCXX_USE_CXX11_ABI=[01]")
string(REGEX MATCH "_GLIBCXX_USE_CXX11_ABI=[01]" torch_abi "${torch_abi}")

add_library(omt_torch INTERFACE)
target_include_directories(omt_torch SYSTEM INTERFACE ${TORCH_ROOT}/include
                           ${TORCH_ROOT}/include/torch/csrc/api/include)
target_compile_features(omt_torch INTERFACE cxx_std_${torch_standard})
# The version is on the command line so that another PyTorch recompiles whatever includes it.
target_compile_definitions(omt_torch INTERFACE ${torch_abi} OMT_COMPILED_FOR="${TORCH_VERSION}")
target_link_libraries(omt_torch INTERFACE ${TORCH_CPU_LIBRARY} ${TORCH_LIBRARY_DIR}/libc10.so)
message(STATUS "PyTorch ${TORCH_VERSION} (C++${torch_standard}): ${TORCH_ROOT}")

# ---- CUDA's headers: those that came with PyTorch, else a toolkit's. No compiler is needed.

file(GLOB wheel_includes ${TORCH_ROOT}/../nvidia/cu[0-9]*/include
     ${TORCH_ROOT}/../nvidia/cu[a-z]*/include)
find_program(nvcc nvcc NO_CACHE)
if(nvcc)
  file(REAL_PATH ${nvcc} nvcc)
  get_filename_component(nvcc_prefix ${nvcc}/../.. ABSOLUTE)
endif()
set(toolkits ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} ${OPENMM_ROOT} ${nvcc_prefix}
    /usr/local/cuda)
find_path(toolkit_include cuda.h PATHS ${toolkits} NO_DEFAULT_PATH NO_CACHE
          PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
find_path(wheel_crt crt/host_defines.h PATHS ${wheel_includes} NO_DEFAULT_PATH NO_CACHE)
if(wheel_crt AND NOT CUDAToolkit_ROOT)
  set(CUDA_INCLUDE_DIRS ${wheel_includes})
elseif(toolkit_include)
  set(CUDA_INCLUDE_DIRS ${toolkit_include})
endif()
find_file(cuda_header cuda.h PATHS ${CUDA_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
if(cuda_header)
  file(STRINGS ${cuda_header} cuda_number REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" cuda_number "${cuda_number}")
  math(EXPR cuda_major "${cuda_number} / 1000")
  math(EXPR cuda_minor "${cuda_number} % 1000 / 10")
  set(CUDA_VERSION ${cuda_major}.${cuda_minor})
endif()

# ---- Why a platform cannot be built, or nothing.

if(NOT OPENMMTORCH_CUDA)
  set(CUDA_OBSTACLE "OPENMMTORCH_CUDA is OFF.")
elseif(NOT EXISTS ${TORCH_LIBRARY_DIR}/libtorch_cuda.so)
  set(CUDA_OBSTACLE "PyTorch ${TORCH_VERSION} has no CUDA. Install a CUDA build of PyTorch.")
elseif(NOT EXISTS ${OPENMM_LIBRARY_DIR}/plugins/libOpenMMCUDA.so)
  set(CUDA_OBSTACLE "this OpenMM has no CUDA platform. Run: pip install 'openmm[cuda13]'")
elseif(NOT cuda_header)
  set(CUDA_OBSTACLE "cuda.h was not found. Set CUDAToolkit_ROOT to a CUDA toolkit.")
endif()

find_path(OPENCL_INCLUDE_DIR CL/opencl.h NO_CACHE PATHS ${OPENMM_INCLUDE_DIR} ${toolkit_include})
if(NOT OPENMMTORCH_OPENCL)
  set(OpenCL_OBSTACLE "OPENMMTORCH_OPENCL is OFF.")
elseif(NOT EXISTS ${OPENMM_LIBRARY_DIR}/plugins/libOpenMMOpenCL.so)
  set(OpenCL_OBSTACLE "this OpenMM has no OpenCL platform.")
elseif(NOT OPENCL_INCLUDE_DIR)
  set(OpenCL_OBSTACLE "CL/opencl.h was not found. Install opencl-c-headers (Debian).")
endif()

set(PLATFORMS "")
foreach(platform Reference OpenCL CUDA)
  string(TOUPPER OPENMMTORCH_${platform} option)
  string(TOUPPER "${${option}}" choice)
  if(NOT ${platform}_OBSTACLE)
    list(APPEND PLATFORMS ${platform})
    message(STATUS "${platform} platform: will be built")
  elseif(choice AND NOT choice STREQUAL AUTO)
    message(FATAL_ERROR "${option} is ON, but ${${platform}_OBSTACLE}\n"
                        "To build without ${platform}, pass -D${option}=OFF.")
  else()
    message(STATUS "${platform} platform: not built, because ${${platform}_OBSTACLE}")
  endif()
endforeach()
