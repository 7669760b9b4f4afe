#include "gpu/keygen/keygen.hpp"

#include <cmath>
#include <numbers>
#include <utility>

#include "common/random.hpp"
#include "crypto/openssl_key.hpp"
#include "crypto/rsa_key.hpp"
#include "gpu/runtime/gpu_error.hpp"

namespace gpucryptfs {
namespace {

// After the round that finds a prime. FIPS 186-5's table B.1 asks for five in all at 1024 bits, and fewer above.
constexpr size_t kFurtherRounds = 5;
// One candidate in 17.6 passes the sieve. This leaves room for a lucky draw, and any more are passed over.
constexpr double kCandidatesPerTeam = 17;
// For one prime, so many searches are just short of the 5 * nlen candidates at which FIPS 186-5 gives up. With a
// working generator they are all empty once in 2^40 times.
constexpr unsigned kMostEmptySearches = 4;
constexpr unsigned kMostEmptyLots = 2;

GpuError no_keys_error() { return GpuError("the GPU found no RSA keys, so its random generator may be faulty"); }

// How many candidates to draw so that they seldom hold too few primes.
size_t candidates_for(size_t primes, size_t prime_size) {
  const auto wanted = static_cast<double>(primes);
  const double per_prime = 4 * static_cast<double>(prime_size) * std::numbers::ln2 / (2 - std::numbers::sqrt2);
  return static_cast<size_t>((wanted + 2 * std::sqrt(wanted) + 4) * per_prime);
}

// Public values only.
void encrypt_with_openssl(ByteView modulus, ByteView message, MutableBytes ciphertext) {
  constexpr std::string_view kAction = "cannot check a new RSA key";
  const auto number = number_of(message);
  const auto exponent = number_of_word(kRsaPublicExponent);
  const auto scratch = own<BN_CTX_free>(BN_CTX_new(), kAction);
  check_openssl(BN_mod_exp(number.get(), number.get(), exponent.get(), number_of(modulus).get(), scratch.get()),
                kAction);
  check_openssl(BN_bn2binpad(number.get(), ciphertext.data(), static_cast<int>(ciphertext.size())), kAction);
}

// How much is worked on at once, and where it lies in the GPU's memory.
struct KeygenLayout {
  KeygenLayout(const KeygenShape& shape, size_t resident_teams, size_t count) : prime_size(shape.bits / 16) {
    // A lot's further rounds run all at once, and so do the tests of one search.
    keys = std::clamp<size_t>(resident_teams / (2 * kFurtherRounds), 1, count);
    const auto most_candidates = static_cast<size_t>(static_cast<double>(resident_teams) * kCandidatesPerTeam);
    candidate_count =
        std::max(candidates_for(1, prime_size), std::min(most_candidates, candidates_for(2 * keys, prime_size)));
    teams = std::max(keys * 2 * kFurtherRounds,
                     static_cast<size_t>(static_cast<double>(candidate_count) / kCandidatesPerTeam));

    const auto take = [this](size_t size) { return std::exchange(end, end + round_up(size, 256)); };
    // Their bases follow the candidates, so that one call of the generator fills both.
    candidates = take(candidate_count * prime_size + teams * 2 * prime_size);
    pages = take(keys * kPageDataSize);
    moduli = take(keys * 2 * prime_size);
    messages = take(keys * 4 * prime_size);
    verdicts = take(candidate_count);
    offsets = take(teams * sizeof(uint32_t));
    small_primes = take(kSievePrimes * sizeof(uint32_t));
    tables = take(round_up(teams * shape.threads_per_team, kKeygenBlockSize) * shape.table_bytes_per_thread);
  }

  size_t prime_size, keys, candidate_count, teams;
  size_t candidates, pages, moduli, messages, verdicts, offsets, small_primes, tables, end = 0;
};

// Makes keys in lots. A lot is as many as the GPU can work on at once.
class KeyMaker {
 public:
  KeyMaker(KeygenCard& card, PageCipher& cipher, size_t count, const Key256& private_page_key)
      : card_(card),
        cipher_(cipher),
        page_key_{.cipher_key = private_page_key},
        layout_(card.shape(), card.teams(), count),
        prime_size_(layout_.prime_size),
        memory_(card.allocate(layout_.end)) {
    card_.copy(memory_ + layout_.small_primes, sieve_primes().data(), sieve_primes().size_bytes());
  }

  // Adds up to `wanted` keys. A pair of primes that fails a condition is dropped whole.
  void add_lot(size_t wanted, std::vector<EncryptedRsaKey>& keys) {
    const size_t count = std::min(wanted, layout_.keys);
    card_.zero(pages(), count * kPageDataSize);
    find_primes(2 * count);
    const Bytes confirmed = confirm_primes(2 * count);
    const Bytes suited = run(KeygenStep::derive, count, pages());
    run(KeygenStep::invert, count, pages());
    std::vector<EncryptedRsaKey> encrypted = encrypt(count);
    const Bytes consistent = check_pairwise(encrypted);
    for (size_t key = 0; key < count; ++key) {
      if (!all_pass(confirmed, key, 2 * kFurtherRounds) || !all_pass(suited, key, 1)) continue;
      if (!all_pass(consistent, key, 2)) throw pairwise_error();
      keys.push_back(std::move(encrypted[key]));
    }
  }

 private:
  static GpuError pairwise_error() {
    return GpuError("an RSA key that the GPU made failed its pairwise check, so the GPU may be faulty");
  }

  static bool all_pass(ByteView verdicts, size_t key, size_t per_key) {
    return std::ranges::all_of(verdicts.subspan(key * per_key, per_key), [](uint8_t verdict) { return verdict == 1; });
  }

  [[nodiscard]] uint8_t* pages() const { return memory_ + layout_.pages; }
  // Among the pages. Primes 2n and 2n + 1 are p and q of key n.
  [[nodiscard]] size_t place_of(size_t prime) const {
    return prime / 2 * kPageDataSize + offset_of(prime % 2 == 0 ? CrtValue::p : CrtValue::q, 2 * prime_size_);
  }

  // Returns the verdicts.
  Bytes run(KeygenStep step, size_t count, uint8_t* numbers, const uint8_t* bases = nullptr) {
    Bytes verdicts(count);
    if (count == 0) return verdicts;
    card_.launch({.step = step,
                  .count = static_cast<uint32_t>(count),
                  .prime_size = static_cast<uint32_t>(prime_size_),
                  .numbers = numbers,
                  .verdicts = memory_ + layout_.verdicts,
                  .small_primes = reinterpret_cast<const uint32_t*>(memory_ + layout_.small_primes),
                  .offsets = reinterpret_cast<const uint32_t*>(memory_ + layout_.offsets),
                  .bases = bases,
                  .moduli = memory_ + layout_.moduli,
                  .messages = memory_ + layout_.messages,
                  .tables = reinterpret_cast<uint32_t*>(memory_ + layout_.tables)});
    card_.copy(verdicts.data(), memory_ + layout_.verdicts, count);
    card_.wait();
    return verdicts;
  }

  Bytes test(uint8_t* numbers, std::span<const uint32_t> offsets, const uint8_t* bases) {
    card_.copy(memory_ + layout_.offsets, offsets.data(), offsets.size_bytes());
    return run(KeygenStep::test, offsets.size(), numbers, bases);
  }

  // Draws candidates, and returns where those are that pass the sieve and one round.
  std::vector<const uint8_t*> search(size_t count) {
    uint8_t* candidates = memory_ + layout_.candidates;
    card_.fill_random(candidates, (count + 2 * layout_.teams) * prime_size_);
    const Bytes sieved = run(KeygenStep::sieve, count, candidates);
    std::vector<uint32_t> offsets;
    for (size_t i = 0; i < count && offsets.size() < layout_.teams; ++i) {
      if (sieved[i] == 1) offsets.push_back(i * prime_size_);
    }
    const Bytes tested = test(candidates, offsets, candidates + count * prime_size_);
    std::vector<const uint8_t*> primes;
    for (size_t i = 0; i < offsets.size(); ++i) {
      if (tested[i] == 1) primes.push_back(candidates + offsets[i]);
    }
    return primes;
  }

  void find_primes(size_t wanted) {
    unsigned empty_searches = 0;
    for (size_t found = 0; found < wanted;) {
      const auto primes = search(std::min(layout_.candidate_count, candidates_for(wanted - found, prime_size_)));
      empty_searches = primes.empty() ? empty_searches + 1 : 0;
      if (empty_searches == kMostEmptySearches) throw no_keys_error();
      for (const uint8_t* prime : std::span(primes).first(std::min(primes.size(), wanted - found))) {
        card_.copy(pages() + place_of(found++), prime, prime_size_);
      }
    }
  }

  // A verdict for each round of each prime.
  Bytes confirm_primes(size_t count) {
    std::vector<uint32_t> offsets;
    for (size_t prime = 0; prime < count; ++prime) offsets.insert(offsets.end(), kFurtherRounds, place_of(prime));
    uint8_t* bases = memory_ + layout_.candidates;
    card_.fill_random(bases, offsets.size() * 2 * prime_size_);
    return test(pages(), offsets, bases);
  }

  // The pages are then decrypted again, so that the pairwise check is of what will be stored.
  std::vector<EncryptedRsaKey> encrypt(size_t count) {
    Bytes moduli(count * 2 * prime_size_);
    card_.copy(moduli.data(), memory_ + layout_.moduli, moduli.size());
    card_.wait();
    std::vector<EncryptedRsaKey> keys(count);
    std::vector<PageRun> runs;
    for (size_t i = 0; i < count; ++i) {
      const ByteView modulus = ByteView(moduli).subspan(i * 2 * prime_size_, 2 * prime_size_);
      keys[i] = {.public_key = {{modulus.begin(), modulus.end()}}, .private_page = Bytes(kPageSize)};
      runs.push_back({.key = &page_key_,
                      .page_count = 1,
                      .stored = keys[i].private_page.data(),
                      .plain = pages() + i * kPageDataSize});
    }
    Bytes ivs(count * kPageIvSize);
    fill_from_kernel(ivs);
    cipher_.encrypt(runs, ivs);
    std::vector<PageState> states(count);
    cipher_.decrypt(runs, states);
    if (std::ranges::any_of(states, [](PageState state) { return state != PageState::intact; })) throw pairwise_error();
    return keys;
  }

  // OpenSSL encrypts a message under each public key, and the GPU decrypts it. A verdict for each prime.
  Bytes check_pairwise(std::span<const EncryptedRsaKey> keys) {
    const size_t size = 2 * prime_size_;
    Bytes message(size);
    fill_from_kernel(MutableBytes(message).subspan(1));
    Bytes pairs(keys.size() * 2 * size);
    for (size_t i = 0; i < keys.size(); ++i) {
      std::ranges::copy(message, &pairs[i * 2 * size]);
      encrypt_with_openssl(keys[i].public_key.modulus, message, MutableBytes(pairs).subspan((2 * i + 1) * size, size));
    }
    card_.copy(memory_ + layout_.messages, pairs.data(), pairs.size());
    return run(KeygenStep::check, 2 * keys.size(), pages());
  }

  KeygenCard& card_;
  PageCipher& cipher_;
  const PageKey page_key_;
  const KeygenLayout layout_;
  const size_t prime_size_;
  uint8_t* const memory_;
};

std::array<uint32_t, kSievePrimes> list_sieve_primes() {
  constexpr size_t kLargest = 104729;
  std::vector<bool> composite(kLargest + 1);
  std::array<uint32_t, kSievePrimes> primes{};
  size_t count = 0;
  for (size_t number = 3; number <= kLargest; number += 2) {
    if (composite[number]) continue;
    primes.at(count++) = number;
    for (size_t multiple = number * number; multiple <= kLargest; multiple += 2 * number) composite[multiple] = true;
  }
  return primes;
}

}  // namespace

std::vector<EncryptedRsaKey> generate_rsa_keys(KeygenCard& card, PageCipher& cipher, size_t count,
                                               const Key256& private_page_key) {
  std::vector<EncryptedRsaKey> keys;
  if (count == 0) return keys;
  KeyMaker maker(card, cipher, count, private_page_key);
  for (unsigned empty_lots = 0; keys.size() < count;) {
    const size_t before = keys.size();
    maker.add_lot(count - before, keys);
    if (keys.size() == before && ++empty_lots == kMostEmptyLots) throw no_keys_error();
  }
  return keys;
}

std::span<const uint32_t, kSievePrimes> sieve_primes() {
  static const auto primes = list_sieve_primes();
  return primes;
}

}  // namespace gpucryptfs
