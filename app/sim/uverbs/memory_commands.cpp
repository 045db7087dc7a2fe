// SPDX-License-Identifier: BSD-3-Clause
// Commands on protection domains and memory regions.
#include <array>

#include "app/sim/uverbs/command.h"

namespace strider::sim::verbs {

void alloc_pd(Context& context, const Command& command) {
    write_to(command.core_reply, context.add(std::make_shared<ProtectionDomain>(context.device)));
    write_to(command.provider_reply, mlx5_ib_alloc_pd_resp{context.device.next_number++});
}

void dealloc_pd(Context& context, const Command& command) {
    context.release<ProtectionDomain>(read_as<ib_uverbs_dealloc_pd>(command.core).pd_handle,
                                      "a PD");
}

void reg_mr(Context& context, const Command& command) {
    const auto request = read_as<ib_uverbs_reg_mr>(command.core);
    const bool writable = (request.access_flags & IB_UVERBS_ACCESS_LOCAL_WRITE) != 0;
    if ((request.access_flags & IB_UVERBS_ACCESS_ON_DEMAND) != 0) throw Refusal{EOPNOTSUPP};
    if ((request.access_flags & IB_UVERBS_ACCESS_REMOTE_WRITE) != 0 && !writable)
        throw Refusal{EINVAL};
    if ((request.start ^ request.hca_va) % kUarPageBytes != 0) throw Refusal{EINVAL};
    auto region = std::make_shared<MemoryRegion>(
        context.device, context.find<ProtectionDomain>(request.pd_handle), request.start,
        request.length, request.hca_va, writable);
    const uint32_t key = region->key();
    const std::array handle_and_keys{context.add(std::move(region)), key, key};
    write_to(command.core_reply, handle_and_keys);
}

void dereg_mr(Context& context, const Command& command) {
    context.release<MemoryRegion>(read_as<ib_uverbs_dereg_mr>(command.core).mr_handle, "an MR");
}

}  // namespace strider::sim::verbs
