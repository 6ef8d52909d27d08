//! The allocations of all of the overlay network's IPPools. Performs no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::Ipv4Addr;

use bellows_shared::ip_pool::{IpAllocation, IpPool, IpPoolSpec};
use ipnet::Ipv4Net;
use kube::ResourceExt;

use super::ranges::{Ranges, parse_cidr};
use crate::cache::Key;

/// The VMs that need an address, with the address that each already uses.
pub type AddressUsers = HashMap<Key, Option<Ipv4Addr>>;
/// An address, and the length of its subnet's prefix.
pub type AssignedAddress = (Ipv4Addr, u8);

pub struct AllocationTable<'a> {
    ranges: &'a Ranges,
    pools: BTreeMap<Ipv4Net, TrackedPool>,
}

struct TrackedPool {
    ip_pool: IpPool,
    is_changed: bool,
}

impl<'a> AllocationTable<'a> {
    /// The pool of a range that is no longer configured allocates no more addresses, but its allocations are still
    /// tracked and released.
    pub fn new(ranges: &'a Ranges, stored_pools: Vec<IpPool>) -> Self {
        let empty_pools = ranges.entries.iter().map(|range| {
            let spec = IpPoolSpec { range: range.subnet.to_string(), allocations: BTreeMap::new() };
            IpPool::new(&ranges.format_pool_name(range.subnet), spec)
        });
        let pools = empty_pools.chain(stored_pools).filter_map(|ip_pool| {
            let subnet = parse_cidr(&ip_pool.spec.range)
                .ok()
                .filter(|subnet| ranges.format_pool_name(*subnet) == ip_pool.name_any())?;
            Some((subnet, TrackedPool { ip_pool, is_changed: false }))
        });
        // A stored pool must replace its empty default, which `collect` does not guarantee.
        let mut table = Self { ranges, pools: BTreeMap::new() };
        table.pools.extend(pools);
        table
    }

    fn list_allocations(&self) -> impl Iterator<Item = (AssignedAddress, &IpAllocation)> {
        self.pools.iter().flat_map(|(subnet, pool)| {
            pool.ip_pool.spec.allocations.iter().filter_map(|(offset, allocation)| {
                let ip = subnet.network().to_bits().checked_add(offset.parse().ok()?)?;
                Some(((ip.into(), subnet.prefix_len()), allocation))
            })
        })
    }

    /// Returns the VMs that have an allocation but are not among `address_users`.
    pub fn find_unused_allocations(&self, address_users: &AddressUsers) -> HashSet<Key> {
        self.list_allocations()
            .filter_map(|(_, allocation)| parse_holder(allocation))
            .filter(|key| !address_users.contains_key(key))
            .collect()
    }

    pub fn release_addresses(&mut self, vm_keys: &HashSet<Key>) {
        for TrackedPool { ip_pool, is_changed } in self.pools.values_mut() {
            let is_released = |_: &String, allocation: &mut IpAllocation| {
                parse_holder(allocation).is_some_and(|key| vm_keys.contains(&key))
            };
            *is_changed |= ip_pool.spec.allocations.extract_if(.., is_released).count() > 0;
        }
    }

    /// Records the addresses in use that no pool lists, as after the deletion of a pool, and then assigns one to each
    /// of `requesters`. A VM is absent from the result if no address is free.
    pub fn assign_addresses(
        &mut self,
        address_users: &AddressUsers,
        requesters: &[Key],
    ) -> HashMap<Key, AssignedAddress> {
        let mut used_addresses: HashSet<_> = self.list_allocations().map(|((ip, _), _)| ip).collect();
        for (key, ip) in address_users.iter().filter_map(|(key, ip)| Some((key, (*ip)?))) {
            if used_addresses.insert(ip)
                && let Some(&subnet) = self.pools.keys().find(|subnet| subnet.contains(&ip))
            {
                self.record_allocation(subnet, ip, key);
            }
        }

        let mut assigned_addresses: HashMap<_, _> = self
            .list_allocations()
            .filter_map(|(address, allocation)| Some((parse_holder(allocation)?, address)))
            .collect();
        let allocatable_addresses =
            self.ranges.entries.iter().flat_map(|range| range.list_addresses().map(|ip| (range.subnet, ip)));
        let mut free_addresses = allocatable_addresses.filter(|(_, ip)| used_addresses.insert(*ip));
        for key in requesters {
            if !assigned_addresses.contains_key(key)
                && let Some((subnet, ip)) = free_addresses.next()
            {
                self.record_allocation(subnet, ip, key);
                assigned_addresses.insert(key.clone(), (ip, subnet.prefix_len()));
            }
        }
        assigned_addresses
    }

    fn record_allocation(&mut self, subnet: Ipv4Net, ip: Ipv4Addr, Key { namespace, name }: &Key) {
        self.pools.entry(subnet).and_modify(|pool| {
            let offset = (ip.to_bits() - subnet.network().to_bits()).to_string();
            pool.ip_pool
                .spec
                .allocations
                .insert(offset, IpAllocation { id: format!("{namespace}/{name}"), podref: None });
            pool.is_changed = true;
        });
    }

    pub fn into_changed_pools(self) -> Vec<IpPool> {
        self.pools.into_values().filter(|pool| pool.is_changed).map(|pool| pool.ip_pool).collect()
    }
}

/// Returns `None` for an allocation that does not belong to a VM, which is never released.
fn parse_holder(allocation: &IpAllocation) -> Option<Key> {
    let (namespace, name) = allocation.id.split_once('/').filter(|_| allocation.podref.is_none())?;
    Some(Key { namespace: namespace.into(), name: name.into() })
}
