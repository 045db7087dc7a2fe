// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/ipoib/pins.h"

#include <rte_ether.h>

#include <sstream>

#include "drivers/net/strider/devargs.h"

namespace strider {
namespace {

Pin parse_pin(const std::string& text) {
    const size_t at = text.find('@');
    if (at == std::string::npos) {
        fail(EINVAL, "ib_pin needs IP@MAC or GROUP@LID, not \"%s\"", text.c_str());
    }
    const IpAddress address = IpAddress::parse(text.substr(0, at));
    const std::string target = text.substr(at + 1);
    if (address.is_multicast() || address == kIpv4Broadcast) {
        const std::string what = "the LID of " + address.text() + " in ib_pin";
        return {
            address,
            {kMulticastQpn, uint16_t(parse_number(what, target, {kFirstMulticastLid, 0xfffe}))}};
    }
    rte_ether_addr mac{};
    if (rte_ether_unformat_addr(target.c_str(), &mac) != 0 || !Peer::of(&mac)) {
        fail(EINVAL,
             "ib_pin needs a MAC address 02:QQ:QQ:QQ:LL:LL (QPN and LID) for %s, not \"%s\"",
             address.text().c_str(), target.c_str());
    }
    return {address, *Peer::of(&mac)};
}

}  // namespace

Pins Pins::parse(std::string text) {
    std::erase(text, ' ');
    if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
    Pins pins{};
    std::istringstream list(text);
    for (std::string item; std::getline(list, item, ',');) {
        const Pin pin = parse_pin(item);
        if (pins.find(pin.address) != nullptr) {
            fail(EINVAL, "ib_pin names %s twice", pin.address.text().c_str());
        }
        if (pins.count == pins.entries.size()) {
            fail(EINVAL, "ib_pin takes at most %u addresses", pins.count);
        }
        pins.entries[pins.count++] = pin;
    }
    return pins;
}

}  // namespace strider
