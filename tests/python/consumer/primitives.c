/* primitives PRIVATE_PEM_TEXT: checks the batches, and prints a ciphertext of "first" for OpenSSL to read. */
#include <string.h>

#include "check.h"

/* Test case 2 of McGrew and Viega, "The Galois/Counter Mode of Operation": all inputs are zero. */
static const char gcm_ciphertext[] = "\x03\x88\xda\xce\x60\xb6\xa3\x92\xf3\x28\xc2\xb9\x71\xb2\xfe\x78";
static const char gcm_tag[] = "\xab\x6e\x47\xd4\x2c\xec\x13\xbd\xf5\x3a\x67\xb2\x12\x57\xbd\xdf";
static const char encrypted_zeros[] = "\x66\xe9\x4b\xd4\xef\x8a\x2c\x3b\x88\x4c\xfa\x59\xca\x34\x2b\x2e";
static const char zeros[32];

static int check_aes(gpucryptfs_engine* engine) {
  char output[2][16];
  char tag[16];
  gpucryptfs_aes_message batch[2] = {{GPUCRYPTFS_AES_GCM, zeros, 16, zeros, 12, zeros, output[0], 16, NULL, 0, tag},
                                     {GPUCRYPTFS_AES_ECB, zeros, 16, NULL, 0, zeros, output[1], 16, NULL, 0, NULL}};
  CHECK(gpucryptfs_aes_encrypt(engine, batch, 2) == GPUCRYPTFS_OK);
  CHECK(!memcmp(output[0], gcm_ciphertext, 16) && !memcmp(tag, gcm_tag, 16) && !memcmp(output[1], encrypted_zeros, 16));
  batch[0].input = gcm_ciphertext;
  CHECK(gpucryptfs_aes_decrypt(engine, batch, 1) == GPUCRYPTFS_OK && !memcmp(output[0], zeros, 16));
  batch[0].input = encrypted_zeros;
  CHECK(gpucryptfs_aes_decrypt(engine, batch, 1) == GPUCRYPTFS_ERROR_DAMAGE && !memcmp(output[0], zeros, 16));
  batch[0].iv_size = 17;
  CHECK(gpucryptfs_aes_encrypt(engine, batch, 1) == GPUCRYPTFS_ERROR_USAGE);
  batch[1].key_size = 17;
  CHECK(gpucryptfs_aes_encrypt(engine, batch + 1, 1) == GPUCRYPTFS_ERROR_USAGE);
  return 0;
}

int main(int argc, char** argv) {
  gpucryptfs_engine* engine = NULL;
  gpucryptfs_rsa_key* key = NULL;
  const gpucryptfs_rsa_message messages[2] = {{"first", 5}, {"second", 6}};
  char ciphertexts[2][256];
  char plain[2][256] = {{0}};
  size_t sizes[2];
  CHECK(argc == 2 && gpucryptfs_engine_open(0, &engine) == GPUCRYPTFS_OK);
  CHECK(check_aes(engine) == 0);
  CHECK(gpucryptfs_random(engine, plain, 32) == GPUCRYPTFS_OK && memcmp(plain, zeros, 32));
  CHECK(gpucryptfs_rsa_key_open(engine, argv[1], strlen(argv[1]), &key) == GPUCRYPTFS_OK);
  CHECK(gpucryptfs_engine_close(engine) == GPUCRYPTFS_OK);
  CHECK(gpucryptfs_rsa_key_size(key) == 256 && gpucryptfs_rsa_encrypt(key, messages, 2, ciphertexts) == GPUCRYPTFS_OK);
  fwrite(ciphertexts[0], 1, 256, stdout);
  ciphertexts[0][100] ^= 1;
  CHECK(gpucryptfs_rsa_decrypt(key, ciphertexts, 2, plain, sizes) == GPUCRYPTFS_ERROR_DAMAGE);
  CHECK(sizes[0] == SIZE_MAX && sizes[1] == 6 && !memcmp(plain[1], "second", 6));
  CHECK(gpucryptfs_rsa_key_close(key) == GPUCRYPTFS_OK);
  return 0;
}
