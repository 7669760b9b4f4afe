gpucryptfs_library(gpu gpucryptfs_common OpenSSL::Crypto Threads::Threads)
target_compile_definitions(gpucryptfs_gpu PUBLIC GPUCRYPTFS_HAS_CUDA=$<BOOL:${GPUCRYPTFS_HAS_CUDA}>)
if(GPUCRYPTFS_HAS_CUDA)
  # The static runtime loads the driver at its first call, so a program starts on a machine that has none.
  target_link_libraries(gpucryptfs_gpu PRIVATE CUDA::cudart_static)
endif()
