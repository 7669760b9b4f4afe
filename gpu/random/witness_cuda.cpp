#include "crypto/generator.hpp"
#include "gpu/random/card_generator.hpp"

namespace gpucryptfs::rng {

WitnessedGenerator::WitnessedGenerator(const Device& device, size_t shared_limit)
    : noise_(device), samples_(device, kRoundSize) {
  const auto draw_salt = [this](MutableBytes salt) {
    fill_from_kernel(salt);
    salt_.assign(salt.begin(), salt.end());
    splits_.clear();
  };
  generator_ = make_generator(device, {.noise = this,
                                       .draw_salt = draw_salt,
                                       .on_output = [this](const Split& split) { splits_.push_back(split); },
                                       .shared_limit = shared_limit});
}

bool WitnessedGenerator::confirms(ByteView output) const {
  const Bytes conditioned = condition_on_cpu({samples_.data(), kRoundSize});
  Bytes expected;
  uint32_t instances = 0;
  for (const Split& split : splits_) {
    if (split.first_instance != instances || split.size > output.size()) return false;
    instances += split.instances;
    // An instance at a time, to stay in the cache.
    for (uint32_t i = 0; i < split.instances; ++i) {
      expected.resize(std::min(split.share, split.size - i * split.share));
      output_on_cpu(salt_, conditioned, Split(expected.size(), 1, split.first_instance + i), expected);
      if (text_of(output.first(expected.size())) != text_of(expected)) return false;
      output = output.subspan(expected.size());
    }
  }
  return output.empty();
}

void WitnessedGenerator::enqueue(Stream& stream, uint8_t* samples) {
  noise_.enqueue(stream, samples);
  stream.copy(samples_.data(), samples, kRoundSize);
}

}  // namespace gpucryptfs::rng
