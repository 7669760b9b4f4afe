# Builds under clang's sanitizers, which tools/scripts/check makes. They are tuned to compile quickly.

if(NOT GPUCRYPTFS_SANITIZE)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR GPUCRYPTFS_HAS_CUDA)
  message(FATAL_ERROR "GPUCRYPTFS_SANITIZE needs clang and -DGPUCRYPTFS_CUDA=OFF")
endif()

if(GPUCRYPTFS_SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_definitions(gpucryptfs_options INTERFACE GPUCRYPTFS_CHECKS_ADDRESSES _GLIBCXX_ASSERTIONS)
elseif(GPUCRYPTFS_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "GPUCRYPTFS_SANITIZE is address or thread, not ${GPUCRYPTFS_SANITIZE}")
endif()
target_compile_options(gpucryptfs_options INTERFACE ${sanitizers} -gline-tables-only)
target_link_options(gpucryptfs_options INTERFACE ${sanitizers})

# Most of each file's time would go into these.
target_precompile_headers(gpucryptfs_options INTERFACE
  <algorithm> <chrono> <filesystem> <functional> <future> <map> <memory> <mutex> <optional> <span> <string> <thread>
  <vector>)
