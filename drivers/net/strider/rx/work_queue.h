// SPDX-License-Identifier: BSD-3-Clause
// The Verbs objects of one receive queue: a WQ and its CQ. On InfiniBand the receive half of an
// underlay QP takes the place of the WQ.
#pragma once

#include "drivers/net/strider/port.h"
#include "drivers/net/strider/rx/layout.h"

namespace strider {

class WorkQueue {
public:
    // The WQ starts in the reset state, in which the NIC drops what is steered to it.
    WorkQueue(const Port& port, const RxLayout& layout, ibv_comp_channel* channel);

    ibv_wq* wq() const { return wq_.get(); }
    ibv_qp* underlay_qp() const { return underlay_qp_.get(); }
    ibv_cq* cq() const { return cq_.get(); }
    const mlx5dv_rwq& raw_wq() const { return raw_wq_; }
    const mlx5dv_cq& raw_cq() const { return raw_cq_; }

    // Starts at WQE 0 with nothing posted.
    void make_ready(bool strip_vlan);

    // Afterwards the NIC holds no WQE or buffer. `failed` says that it probably stopped by itself.
    bool reset(bool failed) noexcept;

    // A WQ that is not ready takes the setting from make_ready().
    void set_vlan_strip(bool strip);

    // Asks for one event on the channel, when there is a CQE past `consumed`.
    void arm(uint32_t consumed);
    void count_event();

private:
    void create_underlay_qp(const Port& port, const RxLayout& layout);
    int move_qp_to(ibv_qp_state state) noexcept;

    bool strips_vlan_;
    bool ready_ = false;
    uint32_t events_ = 0;
    CqHandle cq_;
    WqHandle wq_;
    QpHandle underlay_qp_;
    mlx5dv_cq raw_cq_{};
    mlx5dv_rwq raw_wq_{};
};

}  // namespace strider
