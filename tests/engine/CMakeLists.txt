gpucryptfs_test(engine gpucryptfs_gpu_test_support)
if(GPUCRYPTFS_HAS_CUDA)
  target_link_options(engine_test PRIVATE -Wl,--wrap=cudaDeviceGetAttribute)
endif()
