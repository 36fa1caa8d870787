# Treats its options, the host's ROCm and hipBLASLt as bitsandbytes' CMakeLists.txt does.
cmake_minimum_required(VERSION 3.22)
project(bitsandbytes LANGUAGES CXX)
if(NOT COMPUTE_BACKEND STREQUAL hip OR NOT ROCM_VERSION OR NOT BNB_ROCM_ARCH)
  message(FATAL_ERROR "An option is missing.")
endif()
set(CMAKE_HIP_ARCHITECTURES ${BNB_ROCM_ARCH})
enable_language(HIP)
add_compile_definitions(__HIP_PLATFORM_AMD__)
add_library(bitsandbytes SHARED csrc/small.hip)

foreach(package hipblas hiprand hipblaslt)
  find_package(${package} REQUIRED)
endforeach()
set_property(TARGET hip::host hip-lang::host PROPERTY INTERFACE_LINK_LIBRARIES "")
set(CMAKE_HIP_IMPLICIT_LINK_LIBRARIES "")
target_link_directories(bitsandbytes PRIVATE /opt/rocm/lib /lib)
target_link_libraries(bitsandbytes PUBLIC roc::hipblas hip::hiprand roc::hipblaslt)
set_target_properties(bitsandbytes PROPERTIES
  LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/bitsandbytes"
  OUTPUT_NAME bitsandbytes_rocm${ROCM_VERSION})
