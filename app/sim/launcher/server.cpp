// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/launcher/server.h"

#include <sys/socket.h>

#include <list>

namespace strider::sim {

Server::Server(std::string path, Machine& machine)
    : path_(std::move(path)),
      machine_(machine),
      listener_(listen_for_requests(path_)),
      thread_([this] { accept_requests(); }) {}

Server::~Server() {
    unlink(path_.c_str());
    shutdown(listener_.get(), SHUT_RDWR);
}

void Server::accept_requests() {
    struct Client {
        UniqueFd socket;
        std::atomic<bool> served = false;
        std::jthread thread;
    };
    std::list<Client> clients;
    while (UniqueFd socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        clients.remove_if([](const Client& client) { return client.served.load(); });
        Client& client = clients.emplace_back();
        client.socket = std::move(socket);
        client.thread = std::jthread([this, &client](const std::stop_token& stop) {
            serve_request(client.socket.get(),
                          [&](const Request& request) { return machine_.run(request, stop); });
            client.served = true;
        });
    }
    for (Client& client : clients) {
        client.thread.request_stop();
        shutdown(client.socket.get(), SHUT_RD);
    }
}

}  // namespace strider::sim
