/* A C program that uses the installed library: consumer VAULT PASSWORD */
#include <errno.h>
#include <string.h>

#include "check.h"

int main(int argc, char** argv) {
  gpucryptfs_vault* vault = NULL;
  gpucryptfs_file* file = NULL;
  char text[16];
  size_t done = 0;
  CHECK(argc == 3);
  CHECK(gpucryptfs_vault_open(argv[1], "x", 1, GPUCRYPTFS_VAULT_MASTER_KEY, &vault) == GPUCRYPTFS_ERROR_WRONG_KEY);
  CHECK(gpucryptfs_vault_open(argv[1], "x", 1, 1U << 30, &vault) == GPUCRYPTFS_ERROR_USAGE);
  CHECK(gpucryptfs_vault_open(argv[1], argv[2], strlen(argv[2]), GPUCRYPTFS_VAULT_WRITABLE, &vault) == GPUCRYPTFS_OK);
  CHECK(gpucryptfs_file_open(vault, NULL, 0, &file) == GPUCRYPTFS_ERROR_USAGE);
  CHECK(gpucryptfs_file_open(vault, "new", 0, &file) == GPUCRYPTFS_ERROR_SYSTEM);
  CHECK(gpucryptfs_error_number() == ENOENT && strstr(gpucryptfs_error_message(), "'new'"));
  CHECK(gpucryptfs_file_open(vault, "new", GPUCRYPTFS_FILE_WRITE | GPUCRYPTFS_FILE_CREATE, &file) == GPUCRYPTFS_OK);
  CHECK(gpucryptfs_vault_close(vault) == GPUCRYPTFS_OK);
  CHECK(gpucryptfs_write(file, 2, "from C", 6) == GPUCRYPTFS_OK);
  CHECK(gpucryptfs_read(file, 1, text, sizeof text, &done) == GPUCRYPTFS_OK);
  CHECK(done == 7 && memcmp(text, "\0from C", done) == 0);
  CHECK(gpucryptfs_file_close(file) == GPUCRYPTFS_OK);
  return 0;
}
