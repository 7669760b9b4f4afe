gpucryptfs_test(faults gpucryptfs_daemon)
target_sources(faults_test PRIVATE ../daemon/mount_fixture.cpp ../daemon/watchdog.cpp)
add_dependencies(faults_test gpucryptfs)
