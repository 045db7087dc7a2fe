// SPDX-License-Identifier: BSD-3-Clause
// The ethdev operations for addresses, modes, VLANs and RSS.
#include <algorithm>

#include "drivers/net/strider/flow/steering.h"
#include "drivers/net/strider/ops.h"
#include "drivers/net/strider/rx/receiver.h"

namespace strider {
namespace {

template <bool Filters::*Mode, bool On>
void set_mode(Port& port) {
    Filters filters = port.steering().filters();
    filters.*Mode = On;
    port.steering().set_filters(filters);
}

void add_address(Port& port, rte_ether_addr* address, uint32_t index, uint32_t /*pool*/) {
    if (port.capabilities().infiniband &&
        !rte_is_same_ether_addr(address, &port.data().mac_addrs[0]))
        fail(ENOTSUP, "an InfiniBand port has one MAC address, made from its QPN and LID");
    port.steering().set_address(index, *address);
}

void set_default_address(Port& port, rte_ether_addr* address) {
    add_address(port, address, 0, 0);
}

void remove_address(Port& port, uint32_t index) {
    port.steering().set_address(index, {});
}

void set_multicast_list(Port& port, rte_ether_addr* list, uint32_t count) {
    if (count > kMaxMulticastAddresses)
        fail(ENOSPC, "%u multicast addresses are more than the limit of %u", count,
             kMaxMulticastAddresses);
    if (list == nullptr && count != 0) fail(EINVAL, "the list of multicast addresses is null");
    std::set<MacAddress> addresses;
    for (const rte_ether_addr& address : std::span(list, count)) {
        if (!rte_is_multicast_ether_addr(&address))
            fail(EINVAL, RTE_ETHER_ADDR_PRT_FMT " is not a multicast address",
                 RTE_ETHER_ADDR_BYTES(&address));
        addresses.insert(mac_address_of(address));
    }
    port.steering().set_multicast_list(std::move(addresses));
}

void set_vlan_filter(Port& port, uint16_t id, int on) {
    Filters filters = port.steering().filters();
    filters.vlans[id] = on != 0;
    port.steering().set_filters(filters);
}

// DPDK has changed rxmode.offloads already, and changes it back if this fails.
void set_vlan_offloads(Port& port, int changed) {
    const Filters filters = port.steering().filters();
    port.steering().set_filters(filters);
    try {
        if ((changed & RTE_ETH_VLAN_STRIP_MASK) != 0) port.receiver().update_vlan_strip();
    } catch (...) {
        Filters before = filters;
        before.filter_vlans ^= (changed & RTE_ETH_VLAN_FILTER_MASK) != 0;
        port.steering().set_filters(before);
        throw;
    }
}

void update_hash(Port& port, rte_eth_rss_conf* conf) {
    RssSettings rss = port.shared().rss;
    read_rss_conf(*conf, rss);
    port.steering().set_rss(rss);
    port.data().dev_conf.rx_adv_conf.rss_conf.rss_hf = conf->rss_hf;
}

void query_hash(rte_eth_dev& dev, rte_eth_rss_conf* conf) {
    const RssSettings& rss = shared_of(dev).rss;
    if (conf->rss_key != nullptr) {
        if (conf->rss_key_len < rss.key.size())
            fail(EINVAL, "the RSS key needs room for 40 bytes, not %u", conf->rss_key_len);
        std::copy(rss.key.begin(), rss.key.end(), conf->rss_key);
    }
    conf->rss_key_len = rss.key.size();
    conf->rss_hf = rss.types;
}

// Calls visit(index, entry) for each entry of the caller's table that its masks select.
void visit_selected(rte_eth_rss_reta_entry64* groups, uint16_t size, const auto& visit) {
    for (uint16_t i = 0; i < size; ++i) {
        rte_eth_rss_reta_entry64& group = groups[i / RTE_ETH_RETA_GROUP_SIZE];
        const unsigned place = i % RTE_ETH_RETA_GROUP_SIZE;
        if ((group.mask >> place & 1) != 0) visit(i, group.reta[place]);
    }
}

// A smaller table is repeated, so that `hash % size` still picks the entry.
void update_table(Port& port, rte_eth_rss_reta_entry64* groups, uint16_t size) {
    RssSettings rss = port.shared().rss;
    if (size > rss.table_size || rss.table_size % size != 0)
        fail(EINVAL, "the RETA size must be a power of two up to %u, not %u", rss.table_size, size);
    visit_selected(groups, size, [&](size_t index, uint16_t queue) {
        for (; index < rss.table_size; index += size) rss.table[index] = queue;
    });
    port.steering().set_rss(rss);
}

void query_table(rte_eth_dev& dev, rte_eth_rss_reta_entry64* groups, uint16_t size) {
    const RssSettings& rss = shared_of(dev).rss;
    if (size > rss.table_size)
        fail(EINVAL, "the RETA has %u entries, not %u", rss.table_size, size);
    visit_selected(groups, size, [&](size_t index, uint16_t& queue) { queue = rss.table[index]; });
}

int get_flow_ops(rte_eth_dev* /*dev*/, const rte_flow_ops** ops) {
    *ops = &flow_ops();
    return 0;
}

}  // namespace

MacAddress mac_address_of(const rte_ether_addr& address) {
    return std::to_array(address.addr_bytes);
}

void read_rss_conf(const rte_eth_rss_conf& conf, RssSettings& rss) {
    if (RTE_ETH_RSS_LEVEL(conf.rss_hf) > 2)
        fail(EINVAL, "RSS can hash the outermost or the innermost headers, not both");
    rss.types = conf.rss_hf;
    if (conf.rss_key == nullptr || conf.rss_key_len == 0) return;
    if (conf.rss_key_len != rss.key.size())
        fail(EINVAL, "the RSS key must have 40 bytes, not %u", conf.rss_key_len);
    std::copy_n(conf.rss_key, rss.key.size(), rss.key.begin());
}

void add_steering_ops(eth_dev_ops& ops) {
    ops.promiscuous_enable = primary_op<set_mode<&Filters::promiscuous, true>>;
    ops.promiscuous_disable = primary_op<set_mode<&Filters::promiscuous, false>>;
    ops.allmulticast_enable = primary_op<set_mode<&Filters::all_multicast, true>>;
    ops.allmulticast_disable = primary_op<set_mode<&Filters::all_multicast, false>>;
    ops.mac_addr_add = primary_op<add_address>;
    ops.mac_addr_set = primary_op<set_default_address>;
    ops.mac_addr_remove = primary_void_op<remove_address>;
    ops.set_mc_addr_list = primary_op<set_multicast_list>;
    ops.vlan_filter_set = primary_op<set_vlan_filter>;
    ops.vlan_offload_set = primary_op<set_vlan_offloads>;
    ops.rss_hash_update = primary_op<update_hash>;
    ops.rss_hash_conf_get = shared_op<query_hash>;
    ops.reta_update = primary_op<update_table>;
    ops.reta_query = shared_op<query_table>;
    ops.flow_ops_get = get_flow_ops;
}

void describe_steering(const PortShared& shared, rte_eth_dev_info& info) {
    info.dev_capa |= RTE_ETH_DEV_CAPA_FLOW_RULE_KEEP;
    info.max_mac_addrs = shared.capabilities.infiniband ? 1 : kMaxMacAddresses;
    if (!shared.capabilities.infiniband) info.rx_offload_capa |= RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
    info.flow_type_rss_offloads = supported_rss_types(shared.capabilities);
    if (info.flow_type_rss_offloads == 0) return;
    info.rx_offload_capa |= RTE_ETH_RX_OFFLOAD_RSS_HASH;
    info.hash_key_size = shared.rss.key.size();
    info.reta_size = shared.rss.table_size;
}

}  // namespace strider
