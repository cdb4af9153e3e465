package main

import (
	"cmp"
	"slices"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/simulator/esx"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

const defaultMtu, leastMtu, greatestMtu = 1500, 1280, 9000

func (s *networkSystem) virtualSwitch(name string) *types.HostVirtualSwitch {
	return find(s.Vswitch, func(each types.HostVirtualSwitch) bool { return each.Name == name })
}

func uplinks(spec *types.HostVirtualSwitchSpec) []string {
	if bond, ok := spec.Bridge.(*types.HostVirtualSwitchBondBridge); ok {
		return bond.NicDevice
	}
	return nil
}

func ordersOnly(policy *types.HostNetworkPolicy, uplinks []string) bool {
	if policy == nil || policy.NicTeaming == nil || policy.NicTeaming.NicOrder == nil {
		return true
	}
	order := policy.NicTeaming.NicOrder
	isStranger := func(nic string) bool { return !slices.Contains(uplinks, nic) }
	return !slices.ContainsFunc(slices.Concat(order.ActiveNic, order.StandbyNic), isStranger)
}

func (s *networkSystem) configureSwitch(target *types.HostVirtualSwitch, spec types.HostVirtualSwitchSpec) types.BaseMethodFault {
	wanted := uplinks(&spec)
	switch {
	case spec.Bridge != nil && len(wanted) == 0:
		return invalid("spec.bridge.nicDevice")
	case spec.Mtu != 0 && (spec.Mtu < leastMtu || spec.Mtu > greatestMtu):
		return invalid("spec.mtu")
	case !ordersOnly(spec.Policy, wanted):
		return invalid("spec.policy.nicTeaming.nicOrder")
	}
	for _, uplink := range wanted {
		if find(s.Pnic, func(nic types.PhysicalNic) bool { return nic.Device == uplink }) == nil {
			return invalid("spec.bridge.nicDevice")
		}
		for _, other := range s.Vswitch {
			if other.Name != target.Name && slices.Contains(uplinks(&other.Spec), uplink) {
				return &types.ResourceInUse{Name: uplink}
			}
		}
	}
	former := clone(target.Spec.Policy)
	if !slices.Equal(wanted, uplinks(&target.Spec)) {
		former.NicTeaming.NicOrder = &types.HostNicOrderPolicy{ActiveNic: wanted}
	}
	policy := inherit(cmp.Or(spec.Policy, &types.HostNetworkPolicy{}), former)
	target.Mtu = cmp.Or(spec.Mtu, target.Mtu)
	spec.Policy, spec.Mtu = &policy, target.Mtu
	target.Spec = spec
	return nil
}

func (s *networkSystem) AddVirtualSwitch(ctx *simulator.Context, req *types.AddVirtualSwitch) soap.HasFault {
	if s.virtualSwitch(req.VswitchName) != nil {
		return refuse(&types.AlreadyExists{Name: req.VswitchName})
	}
	factory := esx.HostConfigInfo.Network.Vswitch[0]
	added := *clone(&factory)
	added.Name = req.VswitchName
	added.Mtu = defaultMtu
	spec := cmp.Or(req.Spec, &types.HostVirtualSwitchSpec{NumPorts: factory.Spec.NumPorts})
	if fault := s.configureSwitch(&added, *spec); fault != nil {
		return refuse(fault)
	}
	s.Vswitch = append(s.Vswitch, added)
	s.derive(ctx)
	return answer(types.AddVirtualSwitchResponse{})
}

func (s *networkSystem) UpdateVirtualSwitch(ctx *simulator.Context, req *types.UpdateVirtualSwitch) soap.HasFault {
	target := s.virtualSwitch(req.VswitchName)
	if target == nil {
		return refuse(&types.NotFound{})
	}
	fault := s.configureSwitch(target, req.Spec)
	s.derive(ctx)
	return answerUnless(fault, types.UpdateVirtualSwitchResponse{})
}

// RemoveVirtualSwitch takes the switch's port groups with it, unless an adapter is on one of them.
func (s *networkSystem) RemoveVirtualSwitch(ctx *simulator.Context, req *types.RemoveVirtualSwitch) soap.HasFault {
	name := req.VswitchName
	if s.virtualSwitch(name) == nil {
		return refuse(&types.NotFound{})
	}
	belongs := func(group types.HostPortGroup) bool { return group.Spec.VswitchName == name }
	for _, group := range s.Portgroup {
		if belongs(group) && s.isInUse(ctx, group.Spec.Name) {
			return refuse(&types.ResourceInUse{Name: name})
		}
	}
	s.Portgroup = slices.DeleteFunc(s.Portgroup, belongs)
	s.Vswitch = slices.DeleteFunc(s.Vswitch, func(each types.HostVirtualSwitch) bool { return each.Name == name })
	s.derive(ctx)
	return answer(types.RemoveVirtualSwitchResponse{})
}
