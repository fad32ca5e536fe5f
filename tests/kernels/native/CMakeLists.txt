# The CPU kernels and their tests with no Python, for the sanitizers and for other processors.
cmake_minimum_required(VERSION 3.20)
project(kernel_tests LANGUAGES CXX)

add_subdirectory(../../../kernels kernels)
add_executable(kernel_tests casts.cpp copies.cpp fused.cpp main.cpp threads.cpp)
target_compile_options(kernel_tests PRIVATE -Wall -Wextra)
target_link_libraries(kernel_tests PRIVATE interop_cpu)
# The definition of each of some 800 casts, which needs no speed.
set_source_files_properties(casts.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g0;-fno-sanitize=all")
