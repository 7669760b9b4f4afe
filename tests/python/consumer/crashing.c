/* Dumps core straight after its calls, before anything has overwritten their stack: crashing VAULT PASSWORD */
#include <gpucryptfs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

int main(int count, char** words) {
  struct rlimit limit;
  gpucryptfs_vault* vault = NULL;
  gpucryptfs_file* file = NULL;
  char byte = 0;
  size_t done = 0;
  if (count != 3 || getrlimit(RLIMIT_CORE, &limit)) return 1;
  limit.rlim_cur = limit.rlim_max;
  if (setrlimit(RLIMIT_CORE, &limit) ||
      gpucryptfs_vault_open(words[1], words[2], strlen(words[2]), GPUCRYPTFS_ENGINE_CPU, &vault) ||
      gpucryptfs_file_open(vault, "data", 0, &file) || gpucryptfs_read(file, 0, &byte, 1, &done)) {
    return 1;
  }
  abort();
}
