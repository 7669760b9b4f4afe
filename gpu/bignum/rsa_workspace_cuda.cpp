#include "common/random.hpp"
#include "gpu/bignum/rsa_workspace.hpp"

namespace gpucryptfs {
namespace {

// Where things are in one round of up to `capacity` items. The modulus comes first. What lies before `residues` is
// in the same place in staging memory.
struct Layout {
  Layout(const RsaLauncher& launcher, const RsaBatch& batch, size_t capacity) {
    const size_t size = batch.key.size();
    const size_t private_items = batch.crt_values != nullptr ? capacity : 0;
    inputs = size;
    blinds = inputs + capacity * size;
    outputs = blinds + private_items * size / 2;
    outcomes = outputs + capacity * size;
    residues = round_up(outcomes + capacity, 128);
    tables = residues + private_items * size;
    end = tables + round_up(private_items * launcher.threads_per_item, kRsaBlockSize) * launcher.table_bytes_per_thread;
  }

  size_t inputs, blinds, outputs, outcomes, residues, tables, end;
};

// Part of a batch, on its way through one half of the staging memory.
struct Round {
  size_t first = 0;
  size_t count = 0;
  uint8_t* staging = nullptr;
};

void fill(const Round& round, const Layout& layout, const RsaBatch& batch) {
  const size_t size = batch.key.size();
  std::ranges::copy(batch.key.modulus, round.staging);
  std::ranges::copy(batch.inputs.subspan(round.first * size, round.count * size), round.staging + layout.inputs);
  if (batch.crt_values != nullptr) fill_from_kernel({round.staging + layout.blinds, round.count * size / 2});
}

void queue(const Round& round, const Layout& layout, const RsaBatch& batch, const RsaLauncher& launcher, uint8_t* card,
           Stream& stream) {
  const RsaJob job{.count = static_cast<uint32_t>(round.count),
                   .modulus = card,
                   .inputs = card + layout.inputs,
                   .outputs = card + layout.outputs,
                   .outcomes = reinterpret_cast<RsaOutcome*>(card + layout.outcomes),
                   .crt_values = batch.crt_values,
                   .blinds = card + layout.blinds,
                   .residues = card + layout.residues,
                   .tables = reinterpret_cast<uint32_t*>(card + layout.tables)};
  stream.copy(card, round.staging, layout.outputs);
  launcher.launch(stream, job);
  stream.copy(round.staging + layout.outputs, job.outputs, layout.outcomes + round.count - layout.outputs);
}

void deliver(const Round& round, const Layout& layout, const RsaBatch& batch) {
  const size_t size = batch.key.size();
  std::copy_n(round.staging + layout.outputs, round.count * size, batch.outputs.subspan(round.first * size).begin());
  std::copy_n(reinterpret_cast<const RsaOutcome*>(round.staging + layout.outcomes), round.count,
              batch.outcomes.subspan(round.first).begin());
}

}  // namespace

size_t RsaWorkspace::items_per_round(const RsaLauncher& launcher, const RsaBatch& batch) const {
  // Every item takes the same time, so a round is best when each multiprocessor has as many blocks as it can run at
  // once. The public operation is too short for that to matter.
  const size_t items_per_block = kRsaBlockSize / launcher.threads_per_item;
  const size_t one_block_each = device_.multiprocessors() * items_per_block;
  size_t items = batch.crt_values != nullptr ? one_block_each * launcher.resident_blocks : staging_bytes();
  for (items = std::min(items, batch.outcomes.size()); items > 0;) {
    const Layout layout(launcher, batch, items);
    if (layout.end <= device_bytes_ && layout.residues <= staging_bytes()) return items;
    const size_t step = items > one_block_each ? one_block_each : 1;
    items = (items - 1) / step * step;
  }
  throw std::logic_error("an RSA workspace has no room for one item");
}

void RsaWorkspace::run(const RsaLauncher& launcher, const RsaBatch& batch) {
  const size_t count = batch.outcomes.size();
  if (count == 0) return;
  const size_t capacity = items_per_round(launcher, batch);
  const Layout layout(launcher, batch, capacity);

  const std::scoped_lock lock(mutex_);
  device_.make_current();
  if (!resources_) resources_.emplace(device_, device_bytes_, staging_bytes());
  auto& [card, staging, stream] = *resources_;
  try {
    Round running{.staging = staging.data() + layout.residues};
    for (Round next{.staging = staging.data()}; next.first < count;) {
      next.count = std::min(capacity, count - next.first);
      fill(next, layout, batch);
      if (running.count != 0) stream.wait();
      queue(next, layout, batch, launcher, card.data(), stream);
      deliver(running, layout, batch);
      std::swap(running, next);
      next.first = running.first + running.count;
    }
    stream.zero(card.data(), layout.end);
    stream.wait();
    deliver(running, layout, batch);
  } catch (...) {
    resources_.reset();  // Which waits for the card, and wipes.
    throw;
  }
  wipe({staging.data(), (count > capacity ? 2 : 1) * layout.residues});
}

}  // namespace gpucryptfs
