package main

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/simulator/esx"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

const (
	switchKey    = "key-vim.host.VirtualSwitch-"
	portGroupKey = "key-vim.host.PortGroup-"
	uplinkKey    = "key-vim.host.PhysicalNic-"
)

// networkSystem keeps the specs of switches and port groups, and derives all else from them.
type networkSystem struct {
	manager
	*types.HostNetworkInfo
}

func addNetwork(h *host) {
	s := &networkSystem{h.manager(h.system.ConfigManager.NetworkSystem), h.config().Network}
	for number := len(s.Pnic); number < 4; number++ {
		nic := clone(&s.Pnic[0])
		nic.Device = fmt.Sprintf("vmnic%d", number)
		nic.Key, nic.Mac = uplinkKey+nic.Device, fmt.Sprintf("00:0c:29:81:d9:%02x", number)
		s.Pnic = append(s.Pnic, *nic)
	}
	second := clone(&s.Vnic[0])
	second.Device, second.Key, second.Port = "vmk1", "key-vim.host.VirtualNic-vmk1", ""
	second.Portgroup, second.Spec.Portgroup, second.Spec.Mac = "VMkernel", "VMkernel", "00:50:56:60:00:01"
	second.Spec.Ip = &types.HostIpConfig{IpAddress: "192.0.2.11", SubnetMask: "255.255.255.0"}
	s.Vnic = append(s.Vnic, *second)
	s.Portgroup = append(s.Portgroup, types.HostPortGroup{
		Spec: types.HostPortGroupSpec{Name: second.Portgroup, VswitchName: "vSwitch0"},
	})
	s.DnsConfig.GetHostDnsConfig().Address = []string{"192.0.2.53"}
	s.derive(h.context())
	h.registry.Put(s)
}

func (s *networkSystem) Get() mo.Reference {
	config := &types.HostNetworkConfig{DnsConfig: s.DnsConfig, IpRouteConfig: s.IpRouteConfig}
	for _, each := range s.Vswitch {
		config.Vswitch = append(config.Vswitch, types.HostVirtualSwitchConfig{Name: each.Name, Spec: &each.Spec})
	}
	for _, each := range s.Portgroup {
		config.Portgroup = append(config.Portgroup, types.HostPortGroupConfig{Spec: &each.Spec})
	}
	return &mo.HostNetworkSystem{
		ExtensibleManagedObject: s.ExtensibleManagedObject,
		NetworkInfo:             s.HostNetworkInfo,
		NetworkConfig:           config,
		DnsConfig:               s.DnsConfig,
		IpRouteConfig:           s.IpRouteConfig,
	}
}

func (s *networkSystem) RefreshNetworkSystem(*types.RefreshNetworkSystem) soap.HasFault {
	return answer(types.RefreshNetworkSystemResponse{})
}

func (s *networkSystem) derive(ctx *simulator.Context) {
	for index := range s.Vswitch {
		each := &s.Vswitch[index]
		each.Key, each.Portgroup, each.Pnic = switchKey+each.Name, nil, nil
		for _, uplink := range uplinks(&each.Spec) {
			each.Pnic = append(each.Pnic, uplinkKey+uplink)
		}
	}
	for index := range s.Portgroup {
		group := &s.Portgroup[index]
		parent := s.virtualSwitch(group.Spec.VswitchName)
		group.Key, group.Vswitch = portGroupKey+group.Spec.Name, parent.Key
		group.ComputedPolicy = inherit(&group.Spec.Policy, parent.Spec.Policy)
		parent.Portgroup = append(parent.Portgroup, group.Key)
	}
	s.publishNetworks(ctx)
}

// publishNetworks makes a Network of each port group that is for VMs, which one with a VMkernel interface is not.
func (s *networkSystem) publishNetworks(ctx *simulator.Context) {
	system := s.host.system
	datacenter := ctx.Map.Get(esx.Datacenter.Self).(*simulator.Datacenter)
	folder := ctx.Map.Get(datacenter.NetworkFolder).(*simulator.Folder)
	var networks []types.ManagedObjectReference
	for _, group := range s.Portgroup {
		if name := group.Spec.Name; s.kernelNic(name) == nil {
			network := &mo.Network{Name: name, Host: []types.ManagedObjectReference{system.Self}}
			network.Self = types.ManagedObjectReference{Type: "Network", Value: "HaNetwork-" + name}
			network.ManagedEntity.Name = name
			network.Summary = &types.NetworkSummary{Network: &network.Self, Name: name, Accessible: true}
			networks = append(networks, ctx.Map.PutEntity(folder, network).Reference())
		}
	}
	for _, former := range system.Network {
		if !slices.Contains(networks, former) {
			ctx.Map.Remove(ctx, former)
		}
	}
	system.Network, datacenter.Network, folder.ChildEntity = networks, networks, networks
	ctx.Map.Get(*system.Parent).(*mo.ComputeResource).Network = networks
}

// inherit fills in from the parent what a policy leaves unset.
func inherit(own, parent *types.HostNetworkPolicy) types.HostNetworkPolicy {
	merged := clone(own)
	fillUnset(reflect.ValueOf(merged).Elem(), reflect.ValueOf(clone(parent)).Elem())
	return *merged
}

func fillUnset(own, parent reflect.Value) {
	for index := range own.NumField() {
		field, inherited := own.Field(index), parent.Field(index)
		// The order of the uplinks is overridden as a whole.
		isGroup := field.Kind() == reflect.Pointer && field.Type().Elem().Kind() == reflect.Struct &&
			field.Type() != reflect.TypeFor[*types.HostNicOrderPolicy]()
		if field.IsZero() {
			field.Set(inherited)
		} else if isGroup && !inherited.IsNil() {
			fillUnset(field.Elem(), inherited.Elem())
		}
	}
}
