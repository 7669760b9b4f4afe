#include <gtest/gtest.h>

#include "gpu/bignum/kernel_catalog.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

using enum RsaBackend;

// A GPU of ten multiprocessors.
KernelCatalog catalog(RsaBackend wanted, bool fast_doubles) {
  KernelCatalog result{.wanted = wanted, .multiprocessors = 10, .fast_doubles = fast_doubles};
  for (const KernelTraits& traits : {KernelTraits{.backend = rns, .least_bits = 2048, .bits = 2048},
                                     {.backend = int32, .least_bits = 2048, .bits = 2048, .small_batch = 4},
                                     {.backend = int32, .least_bits = 2048, .bits = 2048},
                                     {.backend = int32, .least_bits = 5120, .bits = 8192},
                                     {.backend = double23, .least_bits = 2048, .bits = 2048},
                                     {.backend = int32, .least_bits = 3072, .bits = 3072},
                                     {.backend = double52, .least_bits = 3072, .bits = 3072},
                                     {.backend = tensor, .least_bits = 3072, .bits = 3072},
                                     {.backend = double52, .least_bits = 2048, .bits = 2048}}) {
    result.rsa.push_back({traits, {}});
  }
  return result;
}

TEST(KernelCatalog, ChoosesByGpuSizeAndBatch) {
  const KernelCatalog fast = catalog(automatic, true);
  EXPECT_EQ(fast.for_rsa(2048, 40).small_batch, 4);
  EXPECT_EQ(fast.for_rsa(2048, 41).backend, double52);
  EXPECT_EQ(fast.for_rsa(3072, 41).backend, tensor);
  EXPECT_EQ(fast.for_rsa(6144, 41).bits, 8192);
  const KernelCatalog slow = catalog(automatic, false);
  EXPECT_EQ(slow.for_rsa(2048, 41).backend, int32);
  EXPECT_EQ(slow.for_rsa(2048, 41).small_batch, 0);
  EXPECT_EQ(slow.for_rsa(3072, 41).backend, int32);
}

TEST(KernelCatalog, MakesKeysWithDoublesOnlyWhereTheyAreFastOrForced) {
  for (const bool fast_doubles : {false, true}) {
    EXPECT_EQ(catalog(automatic, fast_doubles).makes_keys_with_doubles(), fast_doubles);
    EXPECT_EQ(catalog(rns, fast_doubles).makes_keys_with_doubles(), fast_doubles);
    EXPECT_TRUE(catalog(double52, fast_doubles).makes_keys_with_doubles());
    EXPECT_FALSE(catalog(int32, fast_doubles).makes_keys_with_doubles());
  }
}

TEST(KernelCatalog, KeepsToAForcedBackEndOrSaysWhyNot) {
  for (const RsaBackend backend : {double52, tensor, double23, int32, rns}) {
    EXPECT_EQ(catalog(backend, false).for_rsa(backend == tensor ? 3072 : 2048, 1).backend, backend);
    EXPECT_EQ(parse_rsa_backend(name_of(backend)), backend);
  }
  EXPECT_STREQ(error_from([] { std::ignore = catalog(double52, true).for_rsa(8192, 1); }).what(),
               "the RSA back end double52 supports up to 3072 bits, not 8192; pass --rsa-backend auto");
  EXPECT_EQ(error_from([] { parse_rsa_backend("fast"); }).failure(), Failure::usage);
}

}  // namespace
}  // namespace gpucryptfs
