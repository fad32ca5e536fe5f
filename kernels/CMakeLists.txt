find_package(Threads REQUIRED)

function(interop_kernel_library name kind)
  add_library(${name} ${kind} ${ARGN})
  target_include_directories(${name} PUBLIC ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_compile_features(${name} PUBLIC cxx_std_17)
  target_compile_options(${name} PRIVATE -Wall -Wextra)
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

file(GLOB plan CONFIGURE_DEPENDS plan/*.cpp)
file(GLOB cpu CONFIGURE_DEPENDS cpu/*.cpp)
file(GLOB simd CONFIGURE_DEPENDS cpu/simd/*.cpp)
# Scaled values are rounded after each step, as NumPy rounds them.
set_source_files_properties(cpu/row_runner.cpp cpu/simd/decode.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
interop_kernel_library(interop_plan STATIC ${plan})
interop_kernel_library(interop_cpu STATIC ${cpu})
target_link_libraries(interop_cpu PUBLIC interop_plan Threads::Threads)

# One source, built once for each instruction set. engine.cpp checks for the same features.
function(interop_instruction_set name)
  interop_kernel_library(interop_${name} OBJECT ${simd})
  target_compile_definitions(interop_${name} PRIVATE INTEROP_SET=${name})
  target_compile_options(interop_${name} PRIVATE $<IF:$<CONFIG:Debug>,-O1,-O3> -fno-trapping-math
    ${ARGN})
  target_sources(interop_cpu PRIVATE $<TARGET_OBJECTS:interop_${name}>)
endfunction()

interop_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  interop_instruction_set(avx2 -mavx2 -mf16c -mbmi2)
  interop_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi
    -mf16c -mbmi2 -mprefer-vector-width=512)
endif()
