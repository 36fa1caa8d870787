cmake_minimum_required(VERSION 3.28)
project(tiny C CXX HIP)

option(TINY_LOUD "Greet loudly" OFF)
find_package(hip REQUIRED)
find_package(rocblas REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

add_library(tiny-hip SHARED scale.hip shift.hip)
target_link_libraries(tiny-hip PRIVATE hip::host roc::rocblas)

add_executable(tiny main.cpp)
target_link_libraries(tiny PRIVATE tiny-hip)
if(TINY_LOUD)
    target_compile_definitions(tiny PRIVATE TINY_LOUD)
endif()
