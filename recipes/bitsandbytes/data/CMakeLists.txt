# For a tree that has bitsandbytes' csrc/ but not its CMakeLists.txt. buildkit.cmake does the rest.
cmake_minimum_required(VERSION 3.28)
project(bitsandbytes LANGUAGES CXX HIP)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_HIP_STANDARD 17)

file(GLOB four_bit_sources csrc/gemm_4bit.cu csrc/gemm_4bit_simt.cu) # older trees have neither
set(device_sources csrc/ops.cu csrc/kernels.cu ${four_bit_sources})
set_source_files_properties(${device_sources} PROPERTIES LANGUAGE HIP)

add_library(bitsandbytes SHARED csrc/cpu_ops.cpp csrc/pythonInterface.cpp ${device_sources})
target_include_directories(bitsandbytes PRIVATE csrc)
target_compile_definitions(bitsandbytes PRIVATE BUILD_HIP __HIP_PLATFORM_AMD__)
target_compile_definitions(bitsandbytes PRIVATE BNB_CPU_PORTABLE=1) # or some forks assume AVX2
set_target_properties(bitsandbytes PROPERTIES LINKER_LANGUAGE CXX VISIBILITY_INLINES_HIDDEN ON)
