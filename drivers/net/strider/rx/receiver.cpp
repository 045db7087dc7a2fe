// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/rx/receiver.h"

#include "drivers/net/strider/flow/steering.h"
#include "drivers/net/strider/rx/interrupts.h"
#include "drivers/net/strider/rx/queue_control.h"

namespace strider {

Receiver::Receiver(Port& port) : port_(port) {
    check_rx_options(port.options(), port.capabilities());
}

Receiver::~Receiver() {
    Receiver::stop();
    for (size_t index = 0; index < queues_.size(); ++index) {
        if (is_set_up(index)) port_.data().rx_queues[index] = nullptr;
    }
    free_unused_stride_memory();
}

bool Receiver::is_set_up(uint16_t index) const {
    const rte_eth_dev_data& data = port_.data();
    return index < queues_.size() && queues_[index] && index < data.nb_rx_queues &&
           data.rx_queues != nullptr && data.rx_queues[index] != nullptr;
}

RxQueueControl& Receiver::queue(uint16_t index) const {
    if (!is_set_up(index)) fail(EINVAL, "Rx queue %u is not set up", index);
    return *queues_[index];
}

ibv_wq* Receiver::work_queue(uint16_t index) const {
    return index < queues_.size() && queues_[index] ? queues_[index]->wq() : nullptr;
}

ibv_qp* Receiver::underlay_qp(uint16_t index) const {
    return index < queues_.size() && queues_[index] ? queues_[index]->underlay_qp() : nullptr;
}

void Receiver::open(RxQueueControl& control, uint16_t index) const {
    control.open(interrupts_ ? &interrupts_->line(index) : nullptr);
    if (!control.is_deferred()) control.start();
}

void Receiver::start() {
    running_ = true;
    if (port_.data().dev_conf.intr_conf.rxq != 0 && port_.data().nb_rx_queues != 0) {
        interrupts_ = std::make_unique<RxInterrupts>(port_);
    }
    for (size_t index = 0; index < queues_.size(); ++index) {
        if (is_set_up(index)) open(*queues_[index], index);
    }
}

void Receiver::stop() noexcept {
    running_ = false;
    replaced_.clear();
    for (size_t index = 0; index < queues_.size(); ++index) {
        if (queues_[index]) queues_[index]->close();
        if (!is_set_up(index)) queues_[index].reset();
    }
    interrupts_.reset();
}

void Receiver::set_up_queue(uint16_t index, uint16_t descriptors, int socket,
                            const rte_eth_rxconf& settings, rte_mempool* pool) {
    RxRequest request{.descriptors = descriptors, .offloads = settings.offloads};
    if (pool != nullptr) request.segments.push_back({.mp = pool});
    for (uint16_t i = 0; pool == nullptr && i < settings.rx_nseg; ++i) {
        request.segments.push_back(settings.rx_seg[i].split);
    }
    auto fresh = std::make_unique<RxQueueControl>(port_, index, socket, std::move(request),
                                                  settings.rx_deferred_start != 0);
    if (index >= queues_.size()) queues_.resize(index + 1);
    if (running_) {
        replaced_.reserve(replaced_.size() + 1);
        open(*fresh, index);
        replaced_.push_back(std::exchange(queues_[index], std::move(fresh)));
        try {
            port_.steering().queues_changed();
        } catch (...) {
            queues_[index]->stop();
            throw;
        }
        replaced_.clear();
    } else {
        queues_[index] = std::move(fresh);
    }
    port_.data().rx_queues[index] = &queues_[index]->queue();
}

void Receiver::release_queue(uint16_t index) noexcept {
    if (index >= queues_.size() || !queues_[index]) return;
    if (running_) {
        queues_[index]->stop();
    } else {
        queues_[index].reset();
    }
}

void Receiver::check_mtu(uint16_t mtu) const {
    for (size_t index = 0; running_ && index < queues_.size(); ++index) {
        if (is_set_up(index)) check_frames_fit(queues_[index]->queue().layout, mtu);
    }
}

void Receiver::update_vlan_strip() {
    const bool strip = (port_.data().dev_conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_STRIP) != 0;
    for (const auto& control : queues_) {
        if (control) control->set_vlan_strip(strip, false);
    }
}

void Receiver::on_event(const ibv_async_event& event) {
    for (const auto& control : queues_) {
        if (control) control->on_event(event);
    }
}

void Receiver::tick() {
    if (port_.shared().removed) return;
    for (const auto& control : queues_) {
        if (!control) continue;
        control->repair_if_needed();
        control->wake_if_needed();
    }
}

}  // namespace strider
