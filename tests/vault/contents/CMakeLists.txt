gpucryptfs_test(contents gpucryptfs_vault gpucryptfs_gpu_test_support)
gtest_discover_tests(contents_test TEST_SUFFIX .cbc DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES TIMEOUT 300 ENVIRONMENT GPUCRYPTFS_TEST_CIPHER=aes-256-cbc)
