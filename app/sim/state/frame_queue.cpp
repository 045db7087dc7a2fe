// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/state/frame_queue.h"

namespace strider::sim {

bool FrameQueue::push(Frame frame, FrameLabel label) {
    const Record record{label, frame.size()};
    const std::lock_guard writing(writer_);
    std::atomic<size_t>& used = used_[filling_];
    if (used + record.size() > kHalfBytes) return false;
    uint8_t* place = &halves_[filling_][used];
    std::memcpy(place, &record, sizeof record);
    std::copy(frame.begin(), frame.end(), place + sizeof record);
    used.store(used + record.size(), std::memory_order_release);
    return true;
}

const FrameQueue::Record* FrameQueue::front() {
    if (read_ >= used_[filling_ ^ 1]) {
        const std::lock_guard writing(writer_);
        used_[filling_ ^ 1] = 0;
        read_ = 0;
        if (used_[filling_] == 0) return nullptr;
        filling_ ^= 1;
    }
    return reinterpret_cast<const Record*>(&halves_[filling_ ^ 1][read_]);
}

void FrameQueue::pop(const Record& record) {
    read_ += record.size();
    if (read_ == used_[filling_ ^ 1]) used_[filling_ ^ 1] = 0;
}

}  // namespace strider::sim
