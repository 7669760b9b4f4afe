# What every target of the project has in common.

add_library(gpucryptfs_options INTERFACE)
target_include_directories(gpucryptfs_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(gpucryptfs_options INTERFACE _FILE_OFFSET_BITS=64)
# Kernels also compile for the host, where `#pragma unroll` is unknown.
set(warnings -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-unknown-pragmas -Wno-missing-field-initializers)
list(APPEND warnings $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>)
set(cuda_options --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra)
if(GPUCRYPTFS_UNITY)
  list(REMOVE_ITEM warnings -Wshadow) # It would compare names across files.
  list(APPEND warnings $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>) # It takes each source for a header.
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

# With GPUCRYPTFS_UNITY, compiles the target's C++ as one file. One batch, so that adding a file never changes whose
# names meet.
function(gpucryptfs_unite target)
  if(GPUCRYPTFS_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 DISABLE_PRECOMPILE_HEADERS ON)
    get_target_property(kernels ${target} SOURCES)
    list(FILTER kernels INCLUDE REGEX "\\.cu$")
    set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()

# Makes the current folder the static library gpucryptfs_<name>. Further arguments go to target_link_libraries.
function(gpucryptfs_library name)
  gpucryptfs_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(gpucryptfs_${name} STATIC ${sources})
  target_link_libraries(gpucryptfs_${name} PUBLIC gpucryptfs_options ${ARGN})
  gpucryptfs_unite(gpucryptfs_${name})
endfunction()
