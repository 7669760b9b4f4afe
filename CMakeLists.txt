cmake_minimum_required(VERSION 3.22)
project(gpucryptfs VERSION 0.1.0 LANGUAGES CXX)

set(GPUCRYPTFS_CUDA AUTO CACHE STRING "Build the GPU engine: ON, OFF, or AUTO (when the CUDA Toolkit is found)")
option(GPUCRYPTFS_ALL_ARCHITECTURES "Carry code for every supported GPU, as a release does" OFF)
option(GPUCRYPTFS_PRECOMPILE "Precompile common headers, for builds that start from nothing" OFF)
option(GPUCRYPTFS_TESTS "Build the tests" ON)
option(GPUCRYPTFS_WERROR "Treat compiler warnings as errors" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/cuda.cmake)
include(cmake/targets.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

# Each folder uses only those before it.
add_subdirectory(common)
add_subdirectory(gpu)
add_subdirectory(keywrap)
add_subdirectory(vault)
add_subdirectory(daemon)
add_subdirectory(tools)

if(GPUCRYPTFS_PRECOMPILE)
  # The smaller targets would not earn back the time that it takes.
  foreach(target gpucryptfs_gpu gpucryptfs_keywrap gpucryptfs_vault gpucryptfs_daemon gpucryptfs)
    target_precompile_headers(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:${PROJECT_SOURCE_DIR}/cmake/precompiled.hpp>)
  endforeach()
endif()

if(GPUCRYPTFS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
