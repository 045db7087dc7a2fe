// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/rx/interrupts.h"

#include <fcntl.h>
#include <rte_interrupts.h>

namespace strider {

static_assert(kMaxQueues <= RTE_MAX_RXTX_INTR_VEC_ID);

void RxInterrupts::FreeHandle::operator()(rte_intr_handle* handle) const noexcept {
    rte_intr_free_epoll_fd(handle);
    rte_intr_vec_list_free(handle);
    rte_intr_instance_free(handle);
}

RxInterrupts::RxInterrupts(Port& port)
    : port_(port), handle_(rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE)) {
    const uint16_t queues = port.data().nb_rx_queues;
    rte_intr_handle* handle = handle_.get();
    if (handle == nullptr || rte_intr_vec_list_alloc(handle, "strider", queues) != 0) {
        fail_to("set Rx interrupts up", ENOMEM);
    }
    rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT);
    for (uint16_t queue = 0; queue < queues; ++queue) {
        channels_.emplace_back(
            created(ibv_create_comp_channel(port.context()), "create a completion channel"));
        const int fd = channels_.back()->fd;
        check(fcntl(fd, F_SETFL, O_NONBLOCK), "make a completion channel non-blocking");
        rte_intr_vec_list_index_set(handle, queue, RTE_INTR_VEC_RXTX_OFFSET + queue);
        rte_intr_efds_index_set(handle, queue, fd);
    }
    rte_intr_nb_efd_set(handle, queues);
    port.dev().intr_handle = handle;
}

RxInterrupts::~RxInterrupts() {
    port_.dev().intr_handle = nullptr;
}

}  // namespace strider
