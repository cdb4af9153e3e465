package main

import (
	"fmt"
	"net/netip"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type firewallSystem struct{ manager }

func addFirewall(h *host) {
	h.registry.Put(&firewallSystem{h.manager(h.system.ConfigManager.FirewallSystem)})
}

func (s *firewallSystem) Get() mo.Reference {
	return &mo.HostFirewallSystem{ExtensibleManagedObject: s.ExtensibleManagedObject, FirewallInfo: s.host.config().Firewall}
}

func (s *firewallSystem) change(key string, apply func(*types.HostFirewallRuleset)) types.BaseMethodFault {
	ruleset := find(s.host.config().Firewall.Ruleset, func(each types.HostFirewallRuleset) bool { return each.Key == key })
	if ruleset == nil {
		return &types.NotFound{}
	}
	apply(ruleset)
	return nil
}

func (s *firewallSystem) EnableRuleset(req *types.EnableRuleset) soap.HasFault {
	fault := s.change(req.Id, func(ruleset *types.HostFirewallRuleset) { ruleset.Enabled = true })
	return answerUnless(fault, types.EnableRulesetResponse{})
}

func (s *firewallSystem) DisableRuleset(req *types.DisableRuleset) soap.HasFault {
	fault := s.change(req.Id, func(ruleset *types.HostFirewallRuleset) { ruleset.Enabled = false })
	return answerUnless(fault, types.DisableRulesetResponse{})
}

func (s *firewallSystem) UpdateRuleset(req *types.UpdateRuleset) soap.HasFault {
	allowed := req.Spec.AllowedHosts
	for _, address := range allowed.IpAddress {
		if _, err := netip.ParseAddr(address); err != nil {
			return refuse(invalid("spec.allowedHosts.ipAddress"))
		}
	}
	for _, network := range allowed.IpNetwork {
		if _, err := netip.ParsePrefix(fmt.Sprintf("%s/%d", network.Network, network.PrefixLength)); err != nil {
			return refuse(invalid("spec.allowedHosts.ipNetwork"))
		}
	}
	fault := s.change(req.Id, func(ruleset *types.HostFirewallRuleset) { ruleset.AllowedHosts = &allowed })
	return answerUnless(fault, types.UpdateRulesetResponse{})
}

func (s *firewallSystem) RefreshFirewall(*types.RefreshFirewall) soap.HasFault {
	return answer(types.RefreshFirewallResponse{})
}
