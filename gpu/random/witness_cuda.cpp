#include "gpu/random/card_generator.hpp"
#include "gpu/random/twin.hpp"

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
    if (split.first_instance != instances) return false;
    instances += split.instances;
    expected.resize(expected.size() + split.size);
    output_on_cpu(salt_, conditioned, split, MutableBytes(expected).last(split.size));
  }
  return std::ranges::equal(output, expected);
}

void WitnessedGenerator::enqueue(Stream& stream, uint8_t* samples) {
  noise_.enqueue(stream, samples);
  stream.copy(samples_.data(), samples, kRoundSize);
}

}  // namespace gpucryptfs::rng
