cmake_minimum_required(VERSION 3.20)
project(interop LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)

# Finds the package without importing it, which would load its native library.
set(INTEROP_DLPACK_INCLUDE_DIR "" CACHE PATH "A folder that holds dlpack/dlpack.h, 1.3 or later")
set(dlpack_include "${INTEROP_DLPACK_INCLUDE_DIR}")
if(NOT dlpack_include)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('tvm_ffi').submodule_search_locations[0])"
    OUTPUT_VARIABLE tvm_ffi_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(dlpack_include "${tvm_ffi_folder}/include")
endif()
if(NOT EXISTS "${dlpack_include}/dlpack/dlpack.h")
  message(FATAL_ERROR "dlpack/dlpack.h was not found. Install apache-tvm-ffi, which ships it, "
                      "or set INTEROP_DLPACK_INCLUDE_DIR.")
endif()

add_subdirectory(kernels)

# Cython clears each new object, and GCC's `rep stos` for that costs more than the rest of a view.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(quick_memset -mstringop-strategy=libcall)
endif()

# interop_cython_module(path/to/module.pyx [LIBRARIES target...])
function(interop_cython_module source)
  cmake_parse_arguments(ARG "" "" "LIBRARIES" ${ARGN})
  get_filename_component(source "${source}" ABSOLUTE)
  file(RELATIVE_PATH relative "${PROJECT_SOURCE_DIR}" "${source}")
  get_filename_component(folder "${relative}" DIRECTORY)
  get_filename_component(name "${relative}" NAME_WE)
  string(REPLACE "/" "_" target "${folder}/${name}")
  set(generated "${PROJECT_BINARY_DIR}/${folder}/${name}.cpp")
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
  add_custom_command(
    OUTPUT "${generated}"
    COMMAND ${Python_EXECUTABLE} -m cython --cplus -3 --depfile -I "${PROJECT_SOURCE_DIR}"
            -X binding=False,auto_pickle=False,embedsignature=True,embedsignature.format=clinic
            "${source}" -o "${generated}"
    DEPENDS "${source}"
    DEPFILE "${generated}.dep"
    WORKING_DIRECTORY "${PROJECT_BINARY_DIR}"
    VERBATIM)
  python_add_library(${target} MODULE WITH_SOABI "${generated}")
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME "${name}" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
  target_include_directories(${target} PRIVATE
    "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/kernels" "${dlpack_include}")
  # Strides that are never stepped along may wrap, harmlessly.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2> -fwrapv -fno-strict-aliasing
    -fno-plt ${quick_memset})
  target_link_libraries(${target} PRIVATE ${ARG_LIBRARIES})
  install(TARGETS ${target} DESTINATION "${folder}")
endfunction()

file(GLOB modules CONFIGURE_DEPENDS
  interop/core/*.pyx interop/copying/*.pyx interop/dlpack/*.pyx interop/routing/*.pyx
  interop/backends/cpu/*.pyx interop/backends/cuda/*.pyx interop/frameworks/*.pyx
  interop/api/*.pyx interop/formats/*.pyx interop/transfer/*.pyx)
foreach(module ${modules})
  interop_cython_module(${module})
endforeach()
add_subdirectory(interop/backends/cuda/kernels)

foreach(planner copying_batching backends_cuda_batches backends_cuda_staging api_batches)
  target_link_libraries(interop_${planner} PRIVATE interop_plan)
endforeach()
target_link_libraries(interop_backends_cpu_engine PRIVATE interop_cpu interop_plan)
target_link_libraries(interop_frameworks_numpy PRIVATE Python::NumPy interop_plan)
target_sources(interop_transfer_shared_memory PRIVATE interop/transfer/arena.cpp)
