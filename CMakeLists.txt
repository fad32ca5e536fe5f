cmake_minimum_required(VERSION 3.21)
project(interop LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_INSTALL_MESSAGE NEVER)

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
# pip's build environments have a new path each time, which would make the compiler cache miss.
configure_file("${dlpack_include}/dlpack/dlpack.h" include/dlpack/dlpack.h COPYONLY)

# With paths relative to the sources, an sdist's or a clone's build finds the checkout's objects.
find_program(CCACHE ccache NO_CACHE)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${CCACHE}")
endif()
set(cython -m cython)
if(DEFINED ENV{INTEROP_CYTHON_CACHE})
  set(cython "${PROJECT_SOURCE_DIR}/tools/cached_cython.py")
endif()

add_subdirectory(kernels)
file(GLOB launches CONFIGURE_DEPENDS kernels/cuda/*.cpp)
interop_kernel_library(interop_cuda_launches STATIC ${launches})
target_link_libraries(interop_cuda_launches PUBLIC interop_plan)
# NVRTC compiles these at run time, so they are installed beside the launcher.
install(DIRECTORY kernels/cuda kernels/element
  DESTINATION interop/backends/cuda/kernels/source
  FILES_MATCHING PATTERN "*.cu" PATTERN "*.h" REGEX "(arithmetic|catalogue|kernel_id|launches)\\.h$" EXCLUDE)

# Cython clears each new object, and GCC's `rep stos` for that costs more than the rest of a view.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(quick_memset -mstringop-strategy=libcall)
endif()

file(GLOB_RECURSE declarations CONFIGURE_DEPENDS interop/*.pxd)

# interop/core/native.pyx becomes the target interop_core_native.
function(interop_cython_module source)
  file(RELATIVE_PATH relative "${PROJECT_SOURCE_DIR}" "${source}")
  get_filename_component(folder "${relative}" DIRECTORY)
  get_filename_component(name "${relative}" NAME_WE)
  string(REPLACE "/" "_" target "${folder}/${name}")
  set(generated "${PROJECT_BINARY_DIR}/${folder}/${name}.cpp")
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
  file(GLOB included CONFIGURE_DEPENDS "${folder}/*.pxi")
  # From the top of the sources, so that tracebacks name each included file from there.
  add_custom_command(
    OUTPUT "${generated}"
    COMMAND ${Python_EXECUTABLE} ${cython} --cplus -3 --depfile -I "${PROJECT_SOURCE_DIR}"
            -X binding=False,auto_pickle=False,embedsignature=True,embedsignature.format=clinic
            "${source}" -o "${generated}"
    DEPENDS "${source}" ${included} ${declarations}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    VERBATIM)
  python_add_library(${target} MODULE WITH_SOABI "${generated}")
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME "${name}" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
  target_include_directories(${target} PRIVATE
    "${PROJECT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}/include")
  # Strides that are never stepped along may wrap, harmlessly.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2> -fwrapv -fno-strict-aliasing
    -fno-plt ${quick_memset})
  # The linker takes from these only what the module calls.
  target_link_libraries(${target} PRIVATE interop_cuda_launches interop_plan)
  install(TARGETS ${target} DESTINATION "${folder}")

  set(stub "${folder}/${name}.pyi")
  if(EXISTS "${PROJECT_SOURCE_DIR}/${stub}")
    set(writer "${PROJECT_SOURCE_DIR}/tools/documented_stub.py")
    add_custom_command(
      OUTPUT "${PROJECT_BINARY_DIR}/${stub}"
      COMMAND ${Python_EXECUTABLE} "${writer}" "${source}" "${PROJECT_BINARY_DIR}/${stub}"
      DEPENDS "${source}" ${included} "${PROJECT_SOURCE_DIR}/${stub}" "${writer}"
      VERBATIM)
    target_sources(${target} PRIVATE "${PROJECT_BINARY_DIR}/${stub}")
    install(FILES "${PROJECT_BINARY_DIR}/${stub}" DESTINATION "${folder}")
  endif()
endfunction()

file(GLOB_RECURSE modules CONFIGURE_DEPENDS interop/*.pyx)
foreach(module ${modules})
  interop_cython_module(${module})
endforeach()

# It holds the thread pool, so only one module may link it.
target_link_libraries(interop_backends_cpu_native PRIVATE interop_cpu)
target_link_libraries(interop_frameworks_numpy_native PRIVATE Python::NumPy)
target_sources(interop_transfer_shared_memory PRIVATE interop/transfer/arena.cpp
               interop/transfer/references.cpp)
