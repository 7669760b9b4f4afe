gpucryptfs_test(common gpucryptfs_common Boost::headers)
