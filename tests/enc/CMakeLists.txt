gpucryptfs_test(enc gpucryptfs_vault)
target_sources(enc_test PRIVATE ../tools/shell_test.cpp)
add_dependencies(enc_test gpucryptfs)
target_compile_definitions(enc_test PRIVATE PROGRAM_DIRECTORY="$<TARGET_FILE_DIR:gpucryptfs>")
