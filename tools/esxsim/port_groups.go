package main

import (
	"slices"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

const trunkVlan = 4095

func (s *networkSystem) portGroup(name string) *types.HostPortGroup {
	return find(s.Portgroup, func(group types.HostPortGroup) bool { return group.Spec.Name == name })
}

func (s *networkSystem) kernelNic(portGroup string) *types.HostVirtualNic {
	return find(s.Vnic, func(nic types.HostVirtualNic) bool { return nic.Portgroup == portGroup })
}

func (s *networkSystem) isInUse(ctx *simulator.Context, portGroup string) bool {
	used := s.kernelNic(portGroup) != nil
	s.host.eachMachine(ctx, func(vm *simulator.VirtualMachine) {
		for _, card := range cardsOf(vm.Config) {
			used = used || portGroupOf(card) == portGroup
		}
	})
	return used
}

func (s *networkSystem) checkPortGroup(spec *types.HostPortGroupSpec, formerName string) types.BaseMethodFault {
	parent := s.virtualSwitch(spec.VswitchName)
	switch {
	case spec.Name == "":
		return invalid("portgrp.name")
	case spec.VlanId < 0 || spec.VlanId > trunkVlan:
		return invalid("portgrp.vlanId")
	case spec.Name != formerName && s.portGroup(spec.Name) != nil:
		return &types.AlreadyExists{Name: spec.Name}
	case parent == nil:
		return &types.NotFound{}
	case !ordersOnly(&spec.Policy, uplinks(&parent.Spec)):
		return invalid("portgrp.policy.nicTeaming.nicOrder")
	}
	return nil
}

func (s *networkSystem) AddPortGroup(ctx *simulator.Context, req *types.AddPortGroup) soap.HasFault {
	if fault := s.checkPortGroup(&req.Portgrp, ""); fault != nil {
		return refuse(fault)
	}
	s.Portgroup = append(s.Portgroup, types.HostPortGroup{Spec: req.Portgrp})
	s.derive(ctx)
	return answer(types.AddPortGroupResponse{})
}

func (s *networkSystem) UpdatePortGroup(ctx *simulator.Context, req *types.UpdatePortGroup) soap.HasFault {
	group := s.portGroup(req.PgName)
	if group == nil {
		return refuse(&types.NotFound{})
	}
	if fault := s.checkPortGroup(&req.Portgrp, req.PgName); fault != nil {
		return refuse(fault)
	}
	group.Spec = req.Portgrp
	if nic := s.kernelNic(req.PgName); nic != nil {
		nic.Portgroup, nic.Spec.Portgroup = group.Spec.Name, group.Spec.Name
		s.host.offerVirtualNics()
	}
	s.derive(ctx)
	return answer(types.UpdatePortGroupResponse{})
}

func (s *networkSystem) RemovePortGroup(ctx *simulator.Context, req *types.RemovePortGroup) soap.HasFault {
	if s.portGroup(req.PgName) == nil {
		return refuse(&types.NotFound{})
	}
	if s.isInUse(ctx, req.PgName) {
		return refuse(&types.ResourceInUse{Name: req.PgName})
	}
	s.Portgroup = slices.DeleteFunc(s.Portgroup, func(group types.HostPortGroup) bool { return group.Spec.Name == req.PgName })
	s.derive(ctx)
	return answer(types.RemovePortGroupResponse{})
}
