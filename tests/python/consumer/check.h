#include <gpucryptfs.h>
#include <stdio.h>

#define CHECK(condition)                                                                \
  if (!(condition)) {                                                                   \
    fprintf(stderr, "%s does not hold (%s)\n", #condition, gpucryptfs_error_message()); \
    return 1;                                                                           \
  }
