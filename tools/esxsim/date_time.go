package main

import (
	"time"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

type dateTimeSystem struct{ manager }

func addDateTime(h *host) {
	h.config().DateTimeInfo = &types.HostDateTimeInfo{
		TimeZone:  types.HostDateTimeSystemTimeZone{Key: "UTC", Name: "UTC", Description: "UTC"},
		NtpConfig: &types.HostNtpConfig{},
	}
	h.registry.Put(&dateTimeSystem{h.manager(h.system.ConfigManager.DateTimeSystem)})
}

func (s *dateTimeSystem) Get() mo.Reference {
	return &mo.HostDateTimeSystem{Self: s.Self, DateTimeInfo: *s.host.config().DateTimeInfo}
}

func (s *dateTimeSystem) UpdateDateTimeConfig(req *types.UpdateDateTimeConfig) soap.HasFault {
	if zone := req.Config.TimeZone; zone != "" && zone != "UTC" {
		return refuse(invalid("timeZone"))
	}
	if req.Config.NtpConfig != nil {
		s.host.config().DateTimeInfo.NtpConfig = req.Config.NtpConfig
	}
	return answer(types.UpdateDateTimeConfigResponse{})
}

func (s *dateTimeSystem) QueryDateTime(*types.QueryDateTime) soap.HasFault {
	return answer(types.QueryDateTimeResponse{Returnval: time.Now().UTC()})
}

func (s *dateTimeSystem) RefreshDateTimeSystem(*types.RefreshDateTimeSystem) soap.HasFault {
	return answer(types.RefreshDateTimeSystemResponse{})
}
