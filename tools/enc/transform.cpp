#include "tools/enc/transform.hpp"

#include "common/error.hpp"
#include "common/machine.hpp"
#include "crypto/message_cipher.hpp"
#include "tools/cli/progress.hpp"
#include "tools/enc/stages.hpp"

namespace gpucryptfs::enc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kSpareSlots = 8;
constexpr std::chrono::milliseconds kLongestGathering{100};

// Offsets count the cipher's bytes, after any header.
struct Chunk {
  std::unique_ptr<HostBuffer> memory;
  MutableBytes input;  // Both are the halves of `memory`.
  MutableBytes output;

  uint64_t offset = 0;  // Whole blocks.
  size_t size = 0;      // Whole blocks too, unless it ends the input.
  bool ends_input = false;
  AesIv block_before{};  // The input's, or the IV at its start.
  ByteView result;       // What is to be written.
};

class Transformer {
 public:
  Transformer(const Settings& settings, const Keying& keying, Engine& engine, Input& input, Output& output)
      : settings_(settings),
        keying_(keying),
        engine_(engine),
        input_(input),
        output_(output),
        direction_(settings.decrypting ? aes::Direction::decrypt : aes::Direction::encrypt),
        serial_(aes::is_serial(settings.cipher.mode, direction_)),
        padded_(settings.padded && settings.cipher.takes_whole_blocks()),
        range_end_(settings.offset + std::min(settings.length, Settings::kToTheEnd - settings.offset)),
        chunk_size_(placement::kEncChunkSize.on(serial_ ? Side::cpu : engine.side_for_large_work())),
        last_read_(keying.iv),
        last_encrypted_(keying.iv) {}

  void run() {
    Stages stages{.cipher = [this](size_t slot) { cipher(chunks_[slot]); },
                  .write = [this](size_t slot) { write(chunks_[slot]); },
                  .cipher_in_order = serial_,
                  .slots = chunks_.size(),
                  .threads = threads_};
    std::optional<uint64_t> total = input_.expected_size();
    if (input_.size()) {
      total = plan_file(stages);
    } else {
      stages.read = [this](uint64_t /*number*/, size_t slot) { return read_stream(prepared(slot)); };
    }
    if (!output_.is_terminal()) progress_.emplace(settings_.decrypting ? "decrypting" : "encrypting", total);
    run_stages(stages);
    output_.commit();
    input_.skip_rest();
  }

 private:
  // Returns the size of the result. What can be known to fail fails here, before anything is written.
  uint64_t plan_file(Stages& stages) {
    const uint64_t size = *input_.size();
    check_input_size(size);
    uint64_t result_end = size;
    if (padded_ && !settings_.decrypting) result_end = round_up(size + 1, kAesBlockSize);
    if (range_reaches_padding(size)) result_end -= padding_of_file(size);
    result_end = std::min(result_end, range_end_);
    const uint64_t result_size = result_end - std::min(result_end, settings_.offset);

    const uint64_t end = range_end_ < size ? std::min(size, round_up(range_end_, kAesBlockSize)) : size;
    const uint64_t start = std::min(settings_.offset, end) / kAesBlockSize * kAesBlockSize;
    // Encryption ends on a short chunk, even an empty one, so that the padding fits.
    const uint64_t room = std::max<uint64_t>(end - start + (settings_.decrypting ? 0 : 1), 1);
    chunk_size_ = std::min<uint64_t>(chunk_size_, round_up(room, kAesBlockSize));
    stages.chunks = divide_rounding_up(room, chunk_size_);
    stages.write_in_order = !output_.allow_any_order(keying_.header.size() + result_size);
    stages.read = [this, start, end, size, count = stages.chunks](uint64_t number, size_t slot) {
      Chunk& chunk = prepared(slot);
      chunk.offset = start + number * chunk_size_;
      chunk.size = std::min<uint64_t>(chunk_size_, end - chunk.offset);
      chunk.ends_input = number + 1 == count && end == size;
      chunk.block_before = block_before(chunk.offset);
      input_.read_at(chunk.offset, chunk.input.first(chunk.size));
      return ReadOutcome::more;
    };
    return result_size;
  }

  [[nodiscard]] AesIv block_before(uint64_t offset) const {
    AesIv block = keying_.iv;
    const bool chained = settings_.cipher.mode == AesMode::cbc || settings_.cipher.mode == AesMode::cfb;
    if (chained && settings_.decrypting && offset > 0) input_.read_at(offset - kAesBlockSize, block);
    return block;
  }

  size_t padding_of_file(uint64_t size) {
    AesIv last{};
    Secret<kAesBlockSize> plain;
    input_.read_at(size - kAesBlockSize, last);
    apply(block_before(size - kAesBlockSize), last, plain.data());
    return padding_of(plain);
  }

  Chunk& prepared(size_t slot) {
    Chunk& chunk = chunks_[slot];
    if (!chunk.memory) {
      chunk.memory = engine_.allocate(2 * chunk_size_);
      chunk.input = chunk.memory->bytes().first(chunk_size_);
      chunk.output = chunk.memory->bytes().last(chunk_size_);
    }
    return chunk;
  }

  // A slow stream is passed on as far as it has come. Up to a block is always kept for the next chunk, so
  // the chunk that finds the end has the padding, or space for it.
  ReadOutcome read_stream(Chunk& chunk) {
    size_t size = held_size_;
    std::copy_n(held_.data(), size, chunk.input.data());
    std::optional<size_t> count;
    const Clock::time_point deadline = Clock::now() + kLongestGathering;
    do {
      count = input_.read_some(chunk.input.subspan(size));
      size += count.value_or(0);
    } while (count > 0 && size < chunk_size_ && Clock::now() < deadline);

    chunk.ends_input = count == 0;
    chunk.size = chunk.ends_input || size == 0 ? size : (size - 1) / kAesBlockSize * kAesBlockSize;
    held_size_ = size - chunk.size;
    std::copy_n(chunk.input.data() + chunk.size, held_size_, held_.data());
    if (chunk.size == 0 && !chunk.ends_input) return ReadOutcome::again;

    chunk.offset = stream_offset_;
    chunk.block_before = last_read_;
    stream_offset_ += chunk.size;
    if (chunk.ends_input) check_input_size(stream_offset_);
    if (chunk.ends_input || stream_offset_ >= range_end_) return ReadOutcome::last;
    std::copy_n(&chunk.input[chunk.size - kAesBlockSize], kAesBlockSize, last_read_.data());
    return ReadOutcome::more;
  }

  void cipher(Chunk& chunk) {
    size_t size = chunk.size;
    if (chunk.ends_input && padded_ && !settings_.decrypting) {
      const size_t padding = kAesBlockSize - size % kAesBlockSize;
      std::fill_n(&chunk.input[size], padding, static_cast<uint8_t>(padding));
      size += padding;
    }
    chunk.result = {};
    if (size == 0 || chunk.offset + size <= settings_.offset) return;

    AesIv iv = serial_ ? last_encrypted_ : chunk.block_before;
    if (settings_.cipher.mode == AesMode::ctr) iv = advance_counter(keying_.iv, chunk.offset / kAesBlockSize);
    apply(iv, chunk.input.first(size), chunk.output.data());
    if (serial_ && !chunk.ends_input) std::ranges::copy(last_block(chunk, size), last_encrypted_.begin());
    if (chunk.ends_input && range_reaches_padding(chunk.offset + size)) size -= padding_of(last_block(chunk, size));

    const uint64_t start = std::max(chunk.offset, settings_.offset);
    const uint64_t end = std::min(chunk.offset + size, range_end_);
    if (start < end) chunk.result = chunk.output.subspan(start - chunk.offset, end - start);
  }

  static ByteView last_block(const Chunk& chunk, size_t size) { return chunk.output.first(size).last(kAesBlockSize); }

  // With `auto`, the GPU is started only once the cipher has proved to be what keeps the threads busy.
  void apply(const AesIv& iv, ByteView input, uint8_t* output) {
    const AesMessage message{
        .mode = settings_.cipher.mode, .key = keying_.key, .iv = iv, .input = input, .output = output};
    if (engine_.gpu_running() || gpu_required_) {
      aes::transform(engine_.messages(), direction_, {&message, 1});
      return;
    }
    const Clock::time_point before = Clock::now();
    aes::transform(*cpu_, direction_, {&message, 1});
    const Clock::time_point now = Clock::now();
    const Clock::duration in_cipher(cipher_ticks_ += (now - before).count());
    if (now - start_ > placement::kTimeBeforeEncStarts && 2 * in_cipher / threads_ > now - start_)
      engine_.start_gpu_in_background();
  }

  void write(const Chunk& chunk) {
    if (chunk.offset == 0) output_.write(0, keying_.header);
    const uint64_t offset = std::max(chunk.offset, settings_.offset) - settings_.offset;
    output_.write(keying_.header.size() + offset, chunk.result);
    if (progress_) progress_->add(chunk.result.size());
  }

  void check_input_size(uint64_t size) const {
    if (!settings_.cipher.takes_whole_blocks() || (padded_ && !settings_.decrypting)) return;
    if (size % kAesBlockSize == 0 && (size > 0 || !padded_)) return;
    const std::string amount = std::to_string(size) + " bytes";
    if (!settings_.decrypting) {
      throw Error("-nopad needs whole blocks of 16 bytes, but " + input_.name() + " has " + amount +
                  "; leave out -nopad");
    }
    throw damage_error(input_.name() + " is cut short, or was encrypted in another mode: its " + amount +
                       " of data do not end with a whole block of 16; check the copy, the cipher and -a");
  }

  [[nodiscard]] bool range_reaches_padding(uint64_t input_size) const {
    return padded_ && settings_.decrypting && range_end_ > input_size - kAesBlockSize;
  }

  // PKCS #7. Which byte is wrong does not show in the time taken.
  [[nodiscard]] size_t padding_of(ByteView block) const {
    const unsigned padding = block.back();
    unsigned wrong = (padding - 1) / kAesBlockSize;
    for (unsigned i = 0; i < kAesBlockSize; ++i) {
      const unsigned within = (i - padding) >> 8U;  // Ones if i < padding.
      wrong |= within & (block[kAesBlockSize - 1 - i] ^ padding);
    }
    if (wrong == 0) return padding;
    throw Error("bad padding at the end of " + input_.name() +
                    ": the password or key is wrong, or the file is cut short " +
                    "or damaged; check too that the cipher, -pbkdf2, -iter and -md are those that made it",
                Failure::wrong_key);
  }

  const Settings& settings_;
  const Keying& keying_;
  Engine& engine_;
  Input& input_;
  Output& output_;
  const aes::Direction direction_;
  const bool serial_;
  const bool padded_;
  const uint64_t range_end_;
  const size_t threads_ = worker_count();
  size_t chunk_size_;
  std::vector<Chunk> chunks_{threads_ + kSpareSlots};
  std::optional<Progress> progress_;

  const bool gpu_required_ = engine_.report().choice == EngineChoice::gpu;
  const std::unique_ptr<MessageCipher> cpu_ = make_cpu_message_cipher();
  const Clock::time_point start_ = Clock::now();
  std::atomic<Clock::rep> cipher_ticks_ = 0;

  // These belong to the reading of a stream.
  uint64_t stream_offset_ = 0;
  Secret<kAesBlockSize> held_;
  size_t held_size_ = 0;
  AesIv last_read_;
  // And this to a serial cipher.
  AesIv last_encrypted_;
};

}  // namespace

void transform(const Settings& settings, const Keying& keying, Engine& engine, Input& input, Output& output) {
  Transformer(settings, keying, engine, input, output).run();
}

}  // namespace gpucryptfs::enc
