#include "vault/contents/contents.hpp"

#include <unordered_map>

#include "common/log.hpp"
#include "vault/contents/open_file.hpp"

namespace gpucryptfs {

struct Contents::Parts {
  Parts(Engine& engine, KeySet& keys, Descriptor marker_directory, const ContentsOptions& options)
      : marker_lifetime(options.marker_lifetime),
        markers(keys, std::move(marker_directory), options.strict),
        pipeline(engine, options.buffer_memory),
        housekeeper(options.flush_interval, [this] { return keep_house(); }),
        context{engine,   keys,        Layout(header_size(keys)), markers,
                pipeline, housekeeper, options.writable,          options.secures_room} {}

  // The file stays in `files` for as long as it lives.
  std::shared_ptr<OpenFile> add_file(std::unique_ptr<StoredFile> store, std::string label) {
    std::shared_ptr<OpenFile> file(new OpenFile(context, std::move(store), std::move(label)), [this](OpenFile* closed) {
      const std::unique_ptr<OpenFile> owned(closed);
      const std::lock_guard lock(files_mutex);
      files.erase(closed);
    });
    const std::lock_guard lock(files_mutex);
    files.emplace(file.get(), file);
    return file;
  }

  std::vector<std::shared_ptr<OpenFile>> open_files() {
    std::vector<std::shared_ptr<OpenFile>> open;
    const std::lock_guard lock(files_mutex);
    open.reserve(files.size());
    for (const auto& [address, file] : files) {
      if (std::shared_ptr<OpenFile> alive = file.lock()) open.push_back(std::move(alive));
    }
    return open;
  }

  // Returns whether all went well.
  bool flush_files() {
    bool flushed = true;
    for (const std::shared_ptr<OpenFile>& file : open_files()) flushed &= file->flush_or_log();
    return flushed;
  }

  // Returns whether there will be more to do.
  bool keep_house() noexcept {
    bool holds_read_ahead = false;
    try {
      for (const std::shared_ptr<OpenFile>& file : open_files()) holds_read_ahead |= file->forget_idle_readers();
      const bool is_writing = markers.was_held_since_last_call();
      flush_files();
      if (markers.age() >= marker_lifetime) {
        markers.retire(is_writing ? Markers::Successor::fresh : Markers::Successor::none, [this] { flush_files(); });
      }
    } catch (const std::exception& error) {
      log_error(error.what());
    }
    return holds_read_ahead || markers.age().has_value();
  }

  const std::chrono::milliseconds marker_lifetime;
  Markers markers;
  Pipeline pipeline;
  Housekeeper housekeeper;
  const FileContext context;

  std::mutex files_mutex;  // Guards `files`, and is held around nothing else.
  std::unordered_map<const OpenFile*, std::weak_ptr<OpenFile>> files;
};

Contents::Contents(Engine& engine, KeySet& keys, Descriptor marker_directory, const ContentsOptions& options)
    : parts_(std::make_unique<Parts>(engine, keys, std::move(marker_directory), options)) {
  // A killed writer's last changes may be in the page cache only, and ours are about to rely on them.
  if (options.writable && left_marker_count() > 0) parts_->markers.sync_store();
}

Contents::~Contents() {
  try {
    close();
  } catch (const std::exception& error) {
    log_error(error.what());
  }
}

uint64_t Contents::plain_size(uint64_t stored_size) const {
  return parts_->context.layout.plain_size(StoredOffset(stored_size)).value();
}

std::unique_ptr<File> Contents::open(std::unique_ptr<StoredFile> store, std::string label) {
  std::shared_ptr<OpenFile> file = parts_->add_file(std::move(store), std::move(label));
  file->load();
  return std::make_unique<File>(std::move(file));
}

std::shared_ptr<void> Contents::begin_change() {
  if (!parts_->context.writable) throw os_error("cannot change the vault", EROFS);
  const Markers::Hold marker = parts_->markers.hold();
  parts_->housekeeper.schedule();
  return {marker, parts_.get()};
}

std::unique_ptr<File> Contents::create(std::unique_ptr<StoredFile> store, std::string label) {
  std::shared_ptr<OpenFile> file = parts_->add_file(std::move(store), std::move(label));
  file->create();
  return std::make_unique<File>(std::move(file));
}

void Contents::unwrap_ahead(size_t count, const std::function<std::unique_ptr<StoredFile>(size_t index)>& open) {
  KeySet& keys = parts_->context.keys;
  std::vector<WrappedSecret> secrets;
  Bytes stored(header_size(keys));
  for (size_t index = 0; index < count; ++index) {
    try {
      if (open(index)->read(StoredOffset(0), stored) == stored.size())
        secrets.push_back(decode_header(stored, keys, "").secret);
    } catch (const Error&) {
      continue;  // Opening the file will report it.
    }
  }
  keys.unwrap_ahead(secrets);
}

size_t Contents::left_marker_count() const { return parts_->markers.left_count(); }

const FileContext& Contents::context() const { return parts_->context; }

void Contents::close() {
  parts_->housekeeper.stop();
  bool flushed = true;
  parts_->markers.retire(Markers::Successor::none, [&] { flushed = parts_->flush_files(); });
  if (!flushed) throw Error("some changes could not be written to the vault; the log names the files");
}

}  // namespace gpucryptfs
