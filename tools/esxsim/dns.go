package main

import (
	"net/netip"
	"strings"

	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

func (s *networkSystem) UpdateDnsConfig(req *types.UpdateDnsConfig) soap.HasFault {
	asked := *req.Config.GetHostDnsConfig()
	if asked.Dhcp {
		if find(s.Vnic, func(nic types.HostVirtualNic) bool { return nic.Device == asked.VirtualNicDevice }) == nil {
			return refuse(invalid("config.virtualNicDevice"))
		}
		// With DHCP the other fields cannot be set.
		now := s.DnsConfig.GetHostDnsConfig()
		now.Dhcp, now.VirtualNicDevice = true, asked.VirtualNicDevice
		return answer(types.UpdateDnsConfigResponse{})
	}
	if asked.HostName == "" || strings.ContainsAny(asked.HostName, ". ") {
		return refuse(invalid("config.hostName"))
	}
	for _, address := range asked.Address {
		if _, err := netip.ParseAddr(address); err != nil {
			return refuse(invalid("config.address"))
		}
	}
	asked.VirtualNicDevice = ""
	s.DnsConfig = &asked
	name := strings.TrimSuffix(asked.HostName+"."+asked.DomainName, ".")
	s.host.system.Name, s.host.system.Summary.Config.Name = name, name
	return answer(types.UpdateDnsConfigResponse{})
}
