# What every target of the project has in common.

add_library(gpucryptfs_options INTERFACE)
target_include_directories(gpucryptfs_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(gpucryptfs_options INTERFACE _FILE_OFFSET_BITS=64)
# Kernels also compile for the host, where `#pragma unroll` is unknown.
set(warnings -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-unknown-pragmas -Wno-missing-field-initializers)
set(cuda_options --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra)
if(GPUCRYPTFS_UNITY)
  list(REMOVE_ITEM warnings -Wshadow) # It would compare names across files.
endif()
if(GPUCRYPTFS_WERROR)
  list(APPEND warnings -Werror)
  list(APPEND cuda_options -Werror=all-warnings)
endif()
target_compile_options(gpucryptfs_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${warnings};-fstack-protector-strong>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")

# Sets `variable` to the sources under `directory`. Files named *.cu and *_cuda.cpp need the CUDA Toolkit.
function(gpucryptfs_sources variable directory)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${directory}/*.cpp ${directory}/*.cu)
  if(NOT GPUCRYPTFS_HAS_CUDA)
    list(FILTER sources EXCLUDE REGEX "(\\.cu|_cuda\\.cpp)$")
  endif()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Makes the current folder the static library gpucryptfs_<name>. Further arguments go to target_link_libraries.
function(gpucryptfs_library name)
  gpucryptfs_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(gpucryptfs_${name} STATIC ${sources})
  target_link_libraries(gpucryptfs_${name} PUBLIC gpucryptfs_options ${ARGN})
  if(GPUCRYPTFS_UNITY)
    # One batch, so that adding a file never changes whose names meet.
    set_target_properties(gpucryptfs_${name} PROPERTIES
      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 DISABLE_PRECOMPILE_HEADERS ON)
  endif()
endfunction()
