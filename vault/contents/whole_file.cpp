#include "vault/contents/whole_file.hpp"

#include "common/random.hpp"
#include "vault/contents/page_io.hpp"

namespace gpucryptfs {

ObjectData whole_file(const FileContext& context, std::span<const ByteView> parts, PlainOffset plain_size) {
  const auto write = [&context, parts, plain_size](const ByteSink& append) {
    const Layout& layout = context.layout;
    const FreshSecret fresh = context.keys.take_fresh_secret();
    const EpochPtr epoch = context.keys.hold_newest_epoch();
    const Header header{
        {kernel_random<FileId>()}, fresh.wrapped, 0, {.size = plain_size, .counter = Stamp(epoch->id, 1)}};
    Bytes stored_header(layout.header_size());
    encode_header(header, context.keys, stored_header);
    append(stored_header);

    const auto io = PageIo::make(context, nullptr, fresh.secret, header.identity.id);
    PageRange unwritten{kFirstPage, layout.page_after(plain_size)};
    PageBatch batch{{}, context.pipeline.buffer_for(unwritten.at_most(kBatchPages).count())};
    auto next_part = parts.begin();
    for (ByteView rest; !unwritten.empty(); unwritten.first = batch.pages.end) {
      const PageRange pages = batch.pages = unwritten.at_most(kBatchPages);
      MutableBytes room = batch.plain(layout, layout.plain_start(pages.first), layout.plain_start(pages.end));
      while (!room.empty() && (!rest.empty() || next_part != parts.end())) {
        if (rest.empty()) rest = *next_part++;
        const size_t count = std::min(room.size(), rest.size());
        std::copy_n(rest.data(), count, room.data());
        room = room.subspan(count);
        rest = rest.subspan(count);
      }
      std::ranges::fill(room, 0);
      PageWrite{io, pages, header.state.counter, plain_size}.encrypt(batch.buffer);
      append(ByteView(batch.buffer.stored, pages.count() * kPageSize).subspan(layout.prefix_size(pages.first)));
    }
  };
  return {context.layout.stored_size(plain_size).value(), write};
}

}  // namespace gpucryptfs
