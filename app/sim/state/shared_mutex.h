// SPDX-License-Identifier: BSD-3-Clause
// A mutex in shared memory, which a killed holder gives up.
#pragma once

#include <pthread.h>

#include <cerrno>

namespace strider::sim {

class SharedMutex {
public:
    SharedMutex() {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&mutex_, &attributes);
        pthread_mutexattr_destroy(&attributes);
    }
    SharedMutex(const SharedMutex&) = delete;
    SharedMutex& operator=(const SharedMutex&) = delete;

    void lock() { adopt(pthread_mutex_lock(&mutex_)); }
    bool try_lock() { return adopt(pthread_mutex_trylock(&mutex_)); }
    void unlock() { pthread_mutex_unlock(&mutex_); }

private:
    bool adopt(int result) {
        if (result == EOWNERDEAD) result = pthread_mutex_consistent(&mutex_);
        return result == 0;
    }

    pthread_mutex_t mutex_;
};

}  // namespace strider::sim
