#include "gpu/aes/kernel_form.hpp"
#include "gpu/aes/message_kernels.hpp"
#include "gpu/aes/message_modes.hpp"

namespace gpucryptfs::aes {
namespace {

template <unsigned Tables>
__global__ void __launch_bounds__(kMostThreads, 1) forward_kernel(MessageBatch batch) {
  forward_modes<Tables>(batch);
}

template <unsigned Tables>
__global__ void __launch_bounds__(kMostThreads, 1) inverse_kernel(MessageBatch batch) {
  inverse_modes<Tables>(batch);
}

__global__ void __launch_bounds__(kMostThreads, 1) hash_kernel(MessageBatch batch) { hash_modes(batch); }

__global__ void __launch_bounds__(kChainThreads) serial_kernel(MessageBatch batch) { serial_modes(batch); }

}  // namespace

struct MessageKernels::Forms {
  KernelForm<MessageBatch> forward;
  KernelForm<MessageBatch> inverse;
  KernelForm<MessageBatch> hash;
};

MessageKernels::MessageKernels(const Device& device, size_t shared_limit)
    : forms_(std::make_shared<Forms>(
          Forms{{device,
                 shared_limit,
                 sizeof(RoundKeys),
                 {{forward_kernel<4>, 4 * kTableSize}, {forward_kernel<1>, kTableSize}}},
                {device,
                 shared_limit,
                 sizeof(RoundKeys),
                 {{inverse_kernel<4>, inverse_tables_size(4)}, {inverse_kernel<1>, inverse_tables_size(1)}}},
                {device, shared_limit, sizeof(RoundKeys), {{hash_kernel, kTableSize}}}})) {
  prepare_kernel(serial_kernel, kChainSharedBytes);
}

void MessageKernels::enqueue(Stream& stream, const MessageBatch& batch) const {
  if (is_serial(batch.operation)) return launch(serial_kernel, chain_shape(batch.job_count), stream, batch);
  const auto& form = uses_inverse(batch.operation)         ? forms_->inverse
                     : batch.operation == Operation::ghash ? forms_->hash
                                                           : forms_->forward;
  form.enqueue(stream, batch, batch.job_count);
}

}  // namespace gpucryptfs::aes
