// SPDX-License-Identifier: BSD-3-Clause
// The switch in front of a VF passes only what the VF's netdev has asked for. This asks on behalf
// of the port, and takes back what it added once no copy of the object needs it.
#pragma once

#include <map>
#include <memory>

#include "common/netdev.h"
#include "drivers/net/strider/flow/filters.h"

namespace strider {

class NetdevFilters {
public:
    // Shares with this object whatever both need, and asks the kernel for the rest.
    NetdevFilters changed_to(const Filters& filters, const Netdev& netdev,
                             const char* port_name) const;

private:
    class Loan;

    std::map<MacAddress, std::shared_ptr<Loan>> addresses_;
    std::map<unsigned, std::shared_ptr<Loan>> flags_;
};

}  // namespace strider
